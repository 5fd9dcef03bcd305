// A pipeline's history is an array of samples, oldest first: { pipeline, time, serverTime }, in milliseconds. It gives the
// rates and the sparklines. The verdict, the problems and the trends come from the server.

const rateSampleCount = 5;
const minLoadHistory = 2500; // until then, load and latency cover the time since some earlier reader's snapshot
const maxBacklogAge = 30e3; // an older backlog is shown as outdated
const severityOrder = ["critical", "warning", "neutral", "good"];

const listStages = (pipeline) => pipeline.stages ?? [];
const listProblems = (pipeline) => pipeline.health.problems ?? [];
const isSource = (stage) => !stage.inputs?.length;
const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
const findMax = (values) => Math.max(...values);
const sumField = (stages, field) => sumValues(stages.map((stage) => stage[field] ?? 0));
const listBrokerSources = (pipeline) => listStages(pipeline).filter((stage) => isSource(stage) && stage.counters);
const hasCurrentLoad = (history) => history.at(-1).time - history[0].time >= minLoadHistory;

// combineCounters returns undefined if no source has the counter.
function combineCounters(pipeline, name, combine = sumValues) {
  const values = listBrokerSources(pipeline).map((stage) => stage.counters[name]).filter((value) => value !== undefined);
  return values.length ? combine(values) : undefined;
}

const getBacklogAge = (pipeline) => combineCounters(pipeline, "backlog_age_ms", findMax) ?? 0;
const getBacklog = (pipeline) => (getBacklogAge(pipeline) > maxBacklogAge ? undefined : combineCounters(pipeline, "backlog_visible"));
const getOldestAge = (pipeline) => combineCounters(pipeline, "oldest_age_ms", findMax);

// computeRate returns the increase of getTotal(pipeline) per second over the last samples, or undefined if there is one.
function computeRate(history, getTotal) {
  const first = history.at(-rateSampleCount) ?? history[0], last = history.at(-1);
  if (first === last) return undefined;
  return (Math.max(0, getTotal(last.pipeline) - getTotal(first.pipeline)) * 1e3) / (last.time - first.time);
}

const listPoints = (history, getValue) =>
  history.map(({ time, pipeline }) => ({ time, value: getValue(pipeline) })).filter(({ value }) => value !== undefined);
