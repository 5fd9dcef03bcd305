const baseURL = location.origin + location.pathname.replace(/\/?$/, "/");
const pollInterval = 1000;
const requestTimeout = 5000;
const maxSampleGap = 10e3;
const maxSampleCount = 180;

let samples = []; // { pipelines, time, serverTime }, oldest first
let connectionError; // of the latest poll
let pollTimer; // undefined while a poll is in progress
const views = []; // one for each pipeline

// createView returns the elements that persist between renders, so that the details keep their state and focus.
function createView() {
  const [summary, graph, details] = ["summary", "graph", "details"].map((className) => createElement("div", className));
  const header = createElement("header", "", createElement("h2"), createElement("p", "status"), createElement("p", "explanation"));
  const disclosure = createElement("details", "", createElement("summary", "", "Settings and counters"), details);
  const section = createElement("section", "", header, summary, graph, disclosure);
  disclosure.addEventListener("toggle", renderPage);
  document.querySelector("main").append(section);
  return { section, header, summary, graph, disclosure, details };
}

// setText keeps a selection in element, unless the text changes.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function renderStatus(view, pipeline) {
  const { status, severity, summary } = connectionError ? { status: "unknown", severity: "neutral", summary: "" } : pipeline.health;
  view.section.className = severity;
  [pipeline.name, formatStatus(status), summary].forEach((text, i) => setText(view.header.children[i], escapeControls(text)));
}

function renderFigures(view, history) {
  const { pipeline, serverTime } = history.at(-1);
  view.section.style.order = Math.min(2, severityOrder.indexOf(pipeline.health.severity));
  view.summary.replaceChildren(createProblemList(pipeline), createTiles(history));
  renderGraph(view.graph, history);
  view.details.replaceChildren(...(view.disclosure.open ? listStages(pipeline).map((stage) => createStageDetails(stage, serverTime)) : []));
}

// describeWorstStatus returns what the window's title and the bar at the top show.
function describeWorstStatus(pipelines) {
  if (connectionError) return { severity: "critical", text: "No response" };
  const getRank = ({ health }) => severityOrder.indexOf(health.severity);
  const [worst, ...others] = pipelines.toSorted((a, b) => getRank(a) - getRank(b));
  if (!worst) return { severity: "neutral", text: "No pipelines" };
  const equalCount = others.filter(({ health }) => health.status === worst.health.status).length;
  return { severity: worst.health.severity, text: `${formatStatus(worst.health.status)} · ${escapeControls(worst.name)}${equalCount ? ` and ${equalCount} more` : ""}` };
}

function describeConnection(hasSelection) {
  if (!connectionError) return hasSelection ? "The figures are not updated while text is selected." : "live";
  const age = samples.length ? ` The figures are from ${formatAge(Math.max(2e3, performance.now() - samples.at(-1).time))}.` : "";
  return `The process does not respond (${connectionError.message}).${age}`;
}

function renderPage() {
  const pipelines = samples.at(-1)?.pipelines ?? [], worst = describeWorstStatus(pipelines);
  const hasSelection = getSelection().type === "Range"; // rendering the figures would clear it
  document.title = `${worst.text} · Sluice`;
  document.body.className = connectionError || hasSelection ? "outdated" : "";
  document.getElementById("bar").className = worst.severity;
  setText(document.getElementById("worst"), worst.text);
  setText(document.getElementById("connection"), describeConnection(hasSelection));
  for (const view of views.splice(pipelines.length)) view.section.remove();
  for (const [i, pipeline] of pipelines.entries()) {
    renderStatus((views[i] ??= createView()), pipeline);
    if (!hasSelection) renderFigures(views[i], samples.map(({ pipelines, ...times }) => ({ pipeline: pipelines[i], ...times })));
  }
}

async function fetchSample() {
  // A hidden tab keeps its title current, but causes no requests to the broker.
  const response = await fetch(`${baseURL}snapshot.json${document.hidden ? "?passive" : ""}`, { signal: AbortSignal.timeout(requestTimeout) });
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
  clearTimeout(pollTimer);
  pollTimer = undefined;
  try {
    const sample = await fetchSample();
    samples = samples.length && isContinuation(samples.at(-1), sample) ? [...samples.slice(1 - maxSampleCount), sample] : [sample];
    connectionError = undefined;
  } catch (error) {
    connectionError = error;
  }
  pollTimer = setTimeout(pollSnapshots, pollInterval);
  renderPage();
}

document.querySelector("nav").append(...["snapshot.json", "stages.txt", "graph.mmd", "livez", "readyz"].map(
  (name) => Object.assign(createElement("a", "", name), { href: baseURL + name })));
addEventListener("resize", () => samples.length && renderPage());
document.addEventListener("visibilitychange", () => pollTimer && pollSnapshots()); // a hidden tab's timers can be a minute late
pollSnapshots();
