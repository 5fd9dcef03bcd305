// The graph's dimensions, in pixels. Names wrap instead of being cut, so all cards get the height of the tallest.
const horizontalCard = { minWidth: 144, maxWidth: 280, widthPerCharacter: 4.5, columnGap: 28, rowGap: 12 };
const verticalCard = { minOneLineWidth: 760, rowGap: 8, trackPitch: 14, maxGutterFraction: 0.25 };

// buildGraph gives each stage a depth and a track. A track is a path through the graph: a stage's first output
// continues its track and each other output starts a new one, so no edge passes through a stage. The nodes are
// returned in a topological order that keeps each branch together.
function buildGraph(stages) {
  const nodesByName = new Map(), edges = [], nodes = [];
  for (const [index, stage] of stages.entries()) {
    const inputs = (stage.inputs ?? []).map((name) => nodesByName.get(name)).filter(Boolean);
    const node = { stage, index, outputs: [], pendingInputCount: inputs.length, depth: Math.max(-1, ...inputs.map((input) => input.depth)) + 1 };
    for (const from of inputs) {
      edges.push({ from, to: node });
      from.outputs.push(edges.at(-1));
    }
    nodesByName.set(stage.name, node);
  }
  let trackCount = 0;
  function visitNode(node, track) {
    node.track = Math.min(node.track ?? track, track);
    if (--node.pendingInputCount > 0) return;
    nodes.push(node);
    for (const [i, edge] of node.outputs.entries()) {
      edge.track = i === 0 ? node.track : trackCount++;
      visitNode(edge.to, edge.track);
    }
  }
  for (const node of nodesByName.values()) if (node.depth === 0) visitNode(node, trackCount++);
  return { nodes, edges, trackCount };
}

// layOutHorizontally uses a column for each depth and a row for each track; a track with no stage has no height.
// It returns undefined if the columns do not fit, or if a name would need more than about two lines.
function layOutHorizontally({ nodes, trackCount }, availableWidth, measureHeight) {
  const { minWidth, maxWidth, widthPerCharacter, columnGap, rowGap } = horizontalCard;
  const columnCount = Math.max(0, ...nodes.map((node) => node.depth)) + 1;
  const width = Math.min(maxWidth, Math.floor((availableWidth + columnGap) / columnCount - columnGap));
  if (width < Math.max(minWidth, ...nodes.map(({ stage }) => stage.name.length * widthPerCharacter))) return undefined;
  const height = measureHeight("horizontal", width);
  const stageTracks = new Set(nodes.map((node) => node.track)), rowTops = [0];
  for (let track = 0; track < trackCount; track++) rowTops.push(rowTops[track] + (stageTracks.has(track) ? height : 0) + rowGap);
  const getLeft = (node) => node.depth * (width + columnGap), getMiddle = (track) => (rowTops[track] + rowTops[track + 1] - rowGap) / 2;
  const formatBend = (x, fromTrack, toTrack) =>
    `C${x + columnGap / 2},${getMiddle(fromTrack)} ${x + columnGap / 2},${getMiddle(toTrack)} ${x + columnGap},${getMiddle(toTrack)}`;
  return {
    height: rowTops.at(-1) - rowGap + 2,
    getBox: (node) => ({ left: getLeft(node), top: getMiddle(node.track) - height / 2, width, height }),
    formatPath({ from, to, track }) {
      const startX = getLeft(from) + width, endX = getLeft(to) - columnGap, start = `M${startX},${getMiddle(from.track)}`;
      if (startX === endX) return start + formatBend(startX, from.track, to.track);
      return `${start}${formatBend(startX, from.track, track)}H${endX}${formatBend(endX, track, to.track)}`;
    },
  };
}

// layOutVertically uses a row for each stage and draws the tracks in a gutter, so it fits any width.
function layOutVertically({ nodes, trackCount }, availableWidth, measureHeight) {
  const { minOneLineWidth, rowGap, trackPitch, maxGutterFraction } = verticalCard;
  const pitch = Math.min(trackPitch, (availableWidth * maxGutterFraction) / trackCount), left = Math.ceil(pitch * (trackCount - 1)) + 20;
  const height = measureHeight(availableWidth >= minOneLineWidth ? "vertical one-line" : "vertical", availableWidth - left);
  const rowIndexes = new Map(nodes.map((node, i) => [node, i]));
  const getX = (track) => 6 + track * pitch, getY = (node) => rowIndexes.get(node) * (height + rowGap) + height / 2;
  const bendHeight = (height + rowGap) / 2;
  const formatBend = (y, fromTrack, toTrack) =>
    `C${getX(fromTrack)},${y + bendHeight / 2} ${getX(toTrack)},${y + bendHeight / 2} ${getX(toTrack)},${y + bendHeight}`;
  return {
    height: nodes.length * (height + rowGap) - rowGap,
    getBox: (node) => ({ left, top: getY(node) - height / 2, width: availableWidth - left, height }),
    getMarker: (node) => ({ cx: getX(node.track), cy: getY(node), r: 4.5 }),
    formatPath: ({ from, to, track }) =>
      `M${getX(from.track)},${getY(from)}${formatBend(getY(from), from.track, track)}V${getY(to) - bendHeight}${formatBend(getY(to) - bendHeight, track, to.track)}`,
  };
}

function listStageFacts(stage) {
  const counters = stage.counters ?? {}, workerLimit = stage.worker_limit || stage.workers;
  if (isSource(stage)) {
    return [
      counters.backlog_visible !== undefined && !(counters.backlog_age_ms > maxBacklogAge) && `${formatCount(counters.backlog_visible)} in backlog`,
      stage.held && `${formatCount(stage.held)} held`,
    ];
  }
  return [
    `${stage.busy}/${workerLimit} busy`,
    stage.waiting + stage.holding && `${formatCount(stage.waiting + stage.holding)} queued`,
    stage.suspended && `${formatCount(stage.suspended)} suspended`,
  ];
}

function createStageCard({ stage, rate, condition }, hasLoad) {
  const name = escapeControls(stage.name), loadBar = createElement("div");
  loadBar.style.width = `${hasLoad ? 100 * stage.load : 0}%`;
  const card = createElement("article", `stage ${condition?.severity ?? ""}`,
    createElement("h4", "", name),
    createElement("p", "kind", condition ? createElement("span", "badge", condition.kind) : escapeControls(stage.kind)),
    createElement("p", "rate", createElement("b", "", formatRate(rate)),
      hasLoad && !stage.stalled_for_ns && stage.in > 0 && stage.latency_ns > 0 && createElement("span", "", formatDuration(stage.latency_ns / 1e6))),
    createElement("p", "facts", listStageFacts(stage).filter(Boolean).join(" · ")),
    !isSource(stage) && createElement("div", "load", loadBar));
  card.title = `${name}: ${formatExact(stage.in)} in, ${formatExact(stage.out)} out, ${formatExact(stage.failed)} failed`;
  return card;
}

function renderGraph(container, history) {
  const { pipeline } = history.at(-1), graph = buildGraph(listStages(pipeline)), hasLoad = hasCurrentLoad(history);
  for (const node of graph.nodes) {
    const field = node.stage.in > 0 ? "in" : "out"; // a source reads no items
    node.rate = computeRate(history, (pipeline) => listStages(pipeline)[node.index]?.[field] ?? 0);
    node.condition = listProblems(pipeline).find(({ stage }) => stage === node.stage.name);
    if (hasLoad && node.stage.name === pipeline.bottleneck) node.condition ??= { kind: "bottleneck", severity: "info" };
    node.card = createStageCard(node, hasLoad);
  }
  const cards = graph.nodes.map((node) => node.card);
  container.replaceChildren(...cards);
  function measureHeight(className, width) {
    container.className = `graph ${className}`;
    for (const card of cards) card.style.width = `${width}px`;
    return Math.max(0, ...cards.map((card) => card.offsetHeight));
  }
  const layout = layOutHorizontally(graph, container.clientWidth, measureHeight) ?? layOutVertically(graph, container.clientWidth, measureHeight);
  for (const node of graph.nodes) {
    for (const [property, value] of Object.entries(layout.getBox(node))) node.card.style[property] = `${value}px`;
  }
  // Active edges are drawn last, so that they are visible where edges overlap.
  const isActive = ({ from, to }) => from.rate > 0 && to.rate > 0;
  const paths = graph.edges.toSorted((a, b) => isActive(a) - isActive(b))
    .map((edge) => createSVGElement("path", { d: layout.formatPath(edge), class: isActive(edge) ? "active" : "" }));
  const markers = layout.getMarker
    ? graph.nodes.map((node) => createSVGElement("circle", { ...layout.getMarker(node), class: node.condition?.severity ?? "" }))
    : [];
  container.style.height = `${Math.max(0, layout.height)}px`;
  container.prepend(createSVGElement("svg", { "aria-hidden": "true" }, ...paths, ...markers));
}
