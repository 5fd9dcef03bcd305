const baseURL = location.origin + location.pathname.replace(/\/?$/, "/");
const pollInterval = 1000;
const requestTimeout = 5000;
const maxSampleGap = 10e3;
const maxSampleCount = 180;
const severityOrder = ["critical", "warning", "neutral", "good"];

let samples = []; // { pipelines, time, serverTime }, oldest first
const views = []; // one for each pipeline

// createView returns the elements that persist between renders, so that the details keep their state and focus.
function createView() {
  const [summary, graph, details] = ["summary", "graph", "details"].map((className) => createElement("div", className));
  const disclosure = createElement("details", "", createElement("summary", "", "Settings and counters"), details);
  const section = createElement("section", "", summary, graph, disclosure);
  disclosure.addEventListener("toggle", renderPage);
  document.querySelector("main").append(section);
  return { section, summary, graph, disclosure, details };
}

function renderPipeline(view, history) {
  const sample = history.at(-1), { pipeline } = sample;
  const problems = listProblems(sample), trend = computeBacklogTrend(history), status = assessPipeline(pipeline, problems, trend);
  view.section.className = status.severity;
  view.section.style.order = status.severity === "critical" ? -1 : 0;
  view.summary.replaceChildren(createStatusHeader(pipeline, status), createProblemList(pipeline, problems), createTiles(history, trend));
  renderGraph(view.graph, history);
  view.details.replaceChildren(...(view.disclosure.open ? listStages(pipeline).map((stage) => createStageDetails(stage, sample.serverTime)) : []));
  return { ...status, name: pipeline.name };
}

function renderPage() {
  if (!samples.length) return;
  const { pipelines } = samples.at(-1);
  for (const view of views.splice(pipelines.length)) view.section.remove();
  const statuses = pipelines.map((_, i) =>
    renderPipeline((views[i] ??= createView()), samples.map(({ pipelines, ...times }) => ({ pipeline: pipelines[i], ...times }))));
  const [worst] = statuses.sort((a, b) => severityOrder.indexOf(a.severity) - severityOrder.indexOf(b.severity));
  document.title = worst ? `${worst.label} · ${escapeControls(worst.name)} · Sluice` : "Sluice";
}

async function fetchSample() {
  const response = await fetch(baseURL + "snapshot.json", { signal: AbortSignal.timeout(requestTimeout) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  // An error's age is taken from the server's clock, because the browser's may differ.
  return { pipelines: await response.json(), time: performance.now(), serverTime: Date.parse(response.headers.get("Date")) || Date.now() };
}

// isContinuation is false after a gap in the samples, and after a restart, which resets the totals.
function isContinuation(previous, next) {
  if (next.time - previous.time > maxSampleGap) return false;
  const countItems = (pipeline) => sumField(listStages(pipeline), "out");
  return previous.pipelines.length === next.pipelines.length && previous.pipelines.every((pipeline, i) => countItems(pipeline) <= countItems(next.pipelines[i]));
}

async function pollSnapshots() {
  const connection = document.getElementById("connection");
  try {
    // A hidden tab does not poll, so that a forgotten one causes no requests to the broker.
    if (!document.hidden || !samples.length) {
      const sample = await fetchSample();
      samples = samples.length && isContinuation(samples.at(-1), sample) ? [...samples.slice(1 - maxSampleCount), sample] : [sample];
      const hasSelection = getSelection().type === "Range"; // rendering would clear it
      document.body.className = hasSelection ? "frozen" : "";
      connection.textContent = hasSelection ? "not updated while text is selected" : "live";
      if (!hasSelection) renderPage();
    }
  } catch (error) {
    const age = samples.length ? ` The data below is from ${formatAge(Math.max(2e3, performance.now() - samples.at(-1).time))}.` : "";
    document.body.className = "stale";
    document.title = "No response · Sluice";
    connection.textContent = `The process does not respond (${error.message}).${age}`;
  }
  setTimeout(pollSnapshots, pollInterval);
}

document.querySelector("nav").append(...["snapshot.json", "stages.txt", "graph.mmd", "livez", "readyz"].map(
  (name) => Object.assign(createElement("a", "", name), { href: baseURL + name })));
addEventListener("resize", renderPage);
pollSnapshots();
