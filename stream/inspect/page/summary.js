// createProblemRow shows problems that have the same kind and cause.
function createProblemRow(problems) {
  const [{ kind, severity, cause, detail }] = problems;
  return createElement("li", severity,
    createElement("span", "badge", kind),
    createElement("b", "", problems.map(({ stage }) => escapeControls(stage ?? "Run")).join(", ")),
    problems.length === 1 && createElement("span", "muted", detail),
    cause && createElement("code", "", formatCause(cause)));
}

function createProblemList(pipeline) {
  const groups = Map.groupBy(listProblems(pipeline), (problem) => (problem.cause ? `${problem.kind} ${problem.cause}` : problem));
  return createElement("ul", "problems", ...groups.values().map(createProblemRow));
}

// createSparkline draws points on an axis from zero, so that a small fluctuation does not look like a trend.
function createSparkline(points) {
  const chart = createSVGElement("svg", { viewBox: "0 0 100 30", preserveAspectRatio: "none", "aria-hidden": "true" });
  if (points.length < 2) return chart;
  const start = points[0].time, duration = points.at(-1).time - start, maxValue = Math.max(...points.map(({ value }) => value)) || 1;
  const line = points.map(({ time, value }) => `${((100 * (time - start)) / duration).toFixed(1)},${(29 - (27 * value) / maxValue).toFixed(1)}`).join(" ");
  chart.append(createSVGElement("polygon", { points: `0,30 ${line} 100,30` }), createSVGElement("polyline", { points: line }));
  return chart;
}

function createTile({ title, value, annotation, detail, points, severity = "" }) {
  return createElement("div", `tile ${severity}`,
    createElement("h3", "", title),
    createElement("p", "value", createElement("b", "", value), annotation && createElement("span", "", annotation)),
    createElement("p", "muted", detail),
    createSparkline(points));
}

function describeBacklog(history) {
  const { pipeline } = history.at(-1), backlog = getBacklog(pipeline), inFlightCount = combineCounters(pipeline, "backlog_in_flight");
  const tile = { title: "Backlog", points: listPoints(history, getBacklog) }, age = getBacklogAge(pipeline);
  if (backlog === undefined) {
    const lastBacklog = combineCounters(pipeline, "backlog_visible");
    return { ...tile, value: "unknown", detail: lastBacklog === undefined ? "the broker has not reported it" : `was ${formatCount(lastBacklog)}, ${formatAge(age)}` };
  }
  const sources = listBrokerSources(pipeline).filter(({ counters }) => "backlog_visible" in counters || "oldest_age_ms" in counters);
  const trend = ["growing", undefined, "shrinking", "steady"].find((trend) => sources.some((source) => source.trend === trend));
  const change = sumField(sources, "trend_per_minute"), delayedCount = combineCounters(pipeline, "backlog_delayed");
  const details = [
    change && `${change > 0 ? "+" : "−"}${formatCount(Math.round(Math.abs(change)))} a minute`,
    inFlightCount !== undefined && `${formatCount(inFlightCount)} in flight`,
    delayedCount && `${formatCount(delayedCount)} delayed`,
    `read ${formatAge(age)}`,
  ];
  return {
    ...tile,
    value: (sources.every(({ counters }) => "backlog_visible" in counters) ? "" : "≥ ") + formatCount(backlog),
    annotation: { growing: "▲ growing", shrinking: "▼ shrinking", steady: "steady" }[trend] ?? "trend unknown",
    detail: details.filter(Boolean).join(" · "),
    // A failing pipeline shrinks its backlog too, by suspending the messages.
    severity: { growing: "warning", shrinking: pipeline.health.severity === "good" ? "good" : "" }[trend],
  };
}

function describeOldestAge(history) {
  const { pipeline } = history.at(-1), age = getOldestAge(pipeline);
  const tile = { title: "Oldest message", points: listPoints(history, getOldestAge) };
  if (age === undefined) return { ...tile, value: "unknown", detail: "no source has reported it" };
  if (age > 0) return { ...tile, value: formatDuration(age), detail: "received here and unfinished" };
  // An age of zero says nothing about the messages that are still at the broker.
  const isQueueEmpty = getBacklog(pipeline) === 0 && !combineCounters(pipeline, "backlog_in_flight");
  return { ...tile, value: isQueueEmpty ? "none" : "unknown", detail: "this process holds no message" };
}

function describeRate(title, history, getTotal) {
  const points = history.slice(1).map(({ time }, i) => ({ time, value: computeRate(history.slice(0, i + 2), getTotal) }));
  return { title, value: formatRate(points.at(-1)?.value), points };
}

function createTiles(history) {
  const { pipeline } = history.at(-1), stages = listStages(pipeline);
  const countIntake = (pipeline) => sumField(listStages(pipeline).filter(isSource), "out");
  const failures = describeRate("Failures", history, (pipeline) => sumField(listStages(pipeline), "failed"));
  const totals = [["failed", "failed"], ["dead_lettered", "dead-lettered"], ["discarded", "discarded"]]
    .filter(([field]) => sumField(stages, field)).map(([field, label]) => `${formatCount(sumField(stages, field))} ${label}`);
  const hasBroker = listBrokerSources(pipeline).length > 0;
  return createElement("div", "tiles", ...[
    hasBroker && describeBacklog(history),
    hasBroker && describeOldestAge(history),
    { ...describeRate("Intake", history, countIntake), detail: `${formatCount(countIntake(pipeline))} since the start` },
    { ...failures, detail: totals.join(" · ") || "none since the start", severity: failures.points.at(-1)?.value > 0 ? "critical" : "" },
  ].filter(Boolean).map(createTile));
}

function createDefinitionList(entries) {
  return entries.length && createElement("dl", "", ...entries.flatMap(([name, value]) => [
    createElement("dt", "", escapeControls(name)),
    createElement("dd", "", typeof value === "number" ? formatExact(value) : escapeControls(value)),
  ]));
}

function createStageDetails(stage, serverTime) {
  const fields = ["in", "out", "failed", "released", "discarded", "dead_lettered", "waiting", "holding", "held", "suspended", "workers", "worker_limit"];
  return createElement("div", "",
    createElement("h4", "", escapeControls(stage.name), stage.name !== stage.kind && createElement("span", "muted", escapeControls(stage.kind))),
    createDefinitionList(Object.entries(stage.settings ?? {})),
    createDefinitionList([...fields.filter((field) => stage[field]).map((field) => [field, stage[field]]), ...Object.entries(stage.counters ?? {})]
      .map(([name, value]) => [name.replaceAll("_", " "), value])),
    createDefinitionList(Object.entries(stage.suspend_reasons ?? {}).map(([reason, count]) => [`suspended: ${reason}`, count])),
    createDefinitionList((stage.tenants ?? []).map(({ name, waiting }) => [`tenant ${name}`, `${formatExact(waiting)} waiting`])),
    ...["error", "discard"].filter((event) => stage[`last_${event}`]).flatMap((event) => [
      createElement("p", "muted", `Last ${event}, ${formatAge(serverTime - Date.parse(stage[`last_${event}_at`]))}:`),
      createElement("code", "", formatCause(stage[`last_${event}`])),
    ]));
}
