function createStatusHeader(pipeline, status) {
  return createElement("header", "",
    createElement("h2", "", escapeControls(pipeline.name)),
    createElement("p", "status", status.label),
    createElement("p", "explanation", status.summary));
}

function createProblemRow({ severity, label, text, stages, errorAge }) {
  const failedCount = sumField(stages, "failed"), heldCount = sumField(stages, "held");
  const facts = [
    errorAge !== undefined && formatAge(errorAge),
    failedCount && `${formatExact(failedCount)} failed`,
    heldCount && `${formatExact(heldCount)} held for retry`,
  ];
  return createElement("li", severity,
    createElement("span", "badge", label),
    createElement("b", "", stages.length ? formatStageNames(stages) : "Run"),
    createElement("span", "muted", facts.filter(Boolean).join(" · ")),
    createElement("code", "", escapeControls(text)));
}

function createProblemList(pipeline, problems) {
  const runErrors = pipeline.error ? [{ severity: "critical", label: "error", text: pipeline.error, stages: [] }] : [];
  return createElement("ul", "problems", ...[...runErrors, ...problems].map(createProblemRow));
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

function describeBacklog(history, trend) {
  const { pipeline } = history.at(-1), backlog = getBacklog(pipeline), inFlightCount = combineCounters(pipeline, "backlog_in_flight");
  const tile = { title: "Backlog", points: listPoints(history, getBacklog) };
  if (backlog === undefined) return { ...tile, value: "unknown", detail: "no source has reported it" };
  const annotations = { growing: "▲ growing", shrinking: "▼ shrinking", steady: "steady" };
  const details = [
    trend && trend.direction !== "steady" && `${trend.direction === "growing" ? "+" : "−"}${formatCount(trend.changePerMinute)} a minute`,
    inFlightCount !== undefined && `${formatCount(inFlightCount)} in flight`,
  ];
  return {
    ...tile,
    value: formatCount(backlog),
    annotation: annotations[trend?.direction] ?? "measuring trend…",
    detail: details.filter(Boolean).join(" · ") || "messages at the broker",
    severity: { growing: "warning", shrinking: "good" }[trend?.direction],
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

function createTiles(history, trend) {
  const { pipeline } = history.at(-1), stages = listStages(pipeline);
  const countIntake = (pipeline) => sumField(listStages(pipeline).filter(isSource), "out");
  const failures = describeRate("Failures", history, (pipeline) => sumField(listStages(pipeline), "failed"));
  const totals = [["failed", "failed"], ["dead_lettered", "dead-lettered"], ["discarded", "discarded"]]
    .filter(([field]) => sumField(stages, field)).map(([field, label]) => `${formatCount(sumField(stages, field))} ${label}`);
  const hasBroker = stages.some((stage) => isSource(stage) && stage.counters);
  return createElement("div", "tiles", ...[
    hasBroker && describeBacklog(history, trend),
    hasBroker && describeOldestAge(history),
    { ...describeRate("Intake", history, countIntake), detail: `${formatCount(countIntake(pipeline))} since the start` },
    { ...failures, detail: totals.join(" · ") || "none since the start", severity: failures.points.at(-1)?.value > 0 ? "critical" : "" },
  ].filter(Boolean).map(createTile));
}

function createDefinitionList(entries) {
  return entries.length && createElement("dl", "", ...entries.flatMap(([name, value]) => [
    createElement("dt", "", escapeControls(name).replaceAll("_", " ")),
    createElement("dd", "", typeof value === "number" ? formatExact(value) : escapeControls(value)),
  ]));
}

function createStageDetails(stage, serverTime) {
  const fields = ["in", "out", "failed", "released", "discarded", "dead_lettered", "waiting", "holding", "held", "workers", "worker_limit"];
  return createElement("div", "",
    createElement("h4", "", escapeControls(stage.name), stage.name !== stage.kind && createElement("span", "muted", escapeControls(stage.kind))),
    createDefinitionList(Object.entries(stage.settings ?? {})),
    createDefinitionList([...fields.filter((field) => stage[field]).map((field) => [field, stage[field]]), ...Object.entries(stage.counters ?? {})]),
    stage.last_error && createElement("p", "muted", `Last error, ${formatAge(serverTime - Date.parse(stage.last_error_at))}:`),
    stage.last_error && createElement("code", "", escapeControls(stage.last_error)));
}
