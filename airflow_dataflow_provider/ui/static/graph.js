// Draws components as cards and links as lines, where dagre puts them.

const ARROW = 7;

function card(component) {
  const { name, type, kind, state = "", rejected, spilled, lacks, error, share } = component;
  const note = (className, ...content) => element("div", `note ${className}`, ...content);
  const hasCounts = "rows_out" in component;
  const made = element(
    "div",
    `card ${stateClass(state)}`,
    element("div", "name", name),
    element("div", "kind", type, element("span", kind.replace(" ", "-"), kind)),
    state && element("div", "figures", stateBadge(state), hasCounts && formatSeconds(component.seconds)),
    share && note("bottleneck", "Bottleneck"),
    rejected && note("rejected", `${formatCount(rejected)} rejected`, ...reasons(component)),
    spilled && note("spilled", `${formatBytes(spilled)} spilled`),
    lacks && note("lacks", `${state === "waiting" ? "Waiting for" : "Was waiting for"} ${lacks.join(", ")}`),
    error && note("error", error),
    "published" in component && note("plain", publication(component)),
  );
  made.classList.toggle("slowest", Boolean(share));
  if (hasCounts) made.title = `${formatCount(component.rows_in)} rows in, ${formatCount(component.rows_out)} rows out`;
  return made;
}

function label({ output, input, rows, isWait }) {
  const port = (name) => element("span", "port", name);
  if (isWait) return element("div", "label", port("releases"));
  return element(
    "div",
    `label ${output === "errors" ? "errors" : ""}`,
    output !== "output" && port(output),
    rows !== undefined && element("span", "rows", formatCount(rows)),
    input !== "input" && port(`to ${input}`),
  );
}

// The main way first, which puts it on top.
function edgesOf({ links, waits }) {
  const isDetour = ({ output }) => ["errors", "no_match"].includes(output);
  return [...links.toSorted((a, b) => isDetour(a) - isDetour(b)), ...waits.map((wait) => ({ ...wait, isWait: true }))];
}

// Labels are measured in steps, so that the graph holds still while their counts grow.
function sizeOf(node, step = 1) {
  return { width: Math.ceil(node.offsetWidth / step) * step, height: node.offsetHeight };
}

function layOut(edges, across) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir: across ? "LR" : "TB", nodesep: 16, edgesep: 12, ranksep: 44, marginx: 16, marginy: 16 });
  // In reverse, since dagre puts what it gets last on top.
  for (const [place, node] of [...byId("cards").childNodes.entries()].reverse()) {
    graph.setNode(`${place}`, sizeOf(node));
  }
  for (const [place, edge] of [...edges.entries()].reverse()) {
    const size = sizeOf(byId("labels").children[place], 16);
    const isMain = edge.output === "output" && edge.input === "input";
    graph.setEdge(`${edge.from}`, `${edge.to}`, { ...size, labelpos: "c", weight: isMain ? 3 : 1 }, `${place}`);
  }
  dagre.layout(graph);
  return graph;
}

function moveTo(node, { x, y }) {
  node.style.left = `${Math.round(x - node.offsetWidth / 2)}px`;
  node.style.top = `${Math.round(y - node.offsetHeight / 2)}px`;
}

// Lines run straight through each rank of cards or labels, and bend only in the gaps, where they cross no text.
function router(graph, across) {
  const [along, aside, length, breadth] = across ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
  const at = (forward, sideways) => (across ? `${forward} ${sideways}` : `${sideways} ${forward}`);
  const boxes = [...graph.nodes().map((key) => graph.node(key)), ...graph.edges().map((key) => graph.edge(key))];
  const depths = new Map();
  for (const box of boxes) depths.set(box[along], Math.max(box[length], depths.get(box[along]) ?? 0));
  const rankEdge = (point, sign) => point[along] + (sign * (depths.get(point[along]) ?? 0)) / 2;
  const port = (box, towards) => {
    const reach = box[breadth] / 2 - 12;
    return { ...box, [aside]: box[aside] + Math.max(-reach, Math.min(reach, (towards[aside] - box[aside]) / 5)) };
  };
  return (from, to, bends) => {
    const points = [port(from, bends[0]), ...bends, port(to, bends.at(-1))];
    const [tip, lane] = [to[along] - to[length] / 2, points.at(-1)[aside]];
    const curves = points.slice(1).map((point, place) => {
      const [start, end] = [rankEdge(points[place], 1), Math.min(rankEdge(point, -1), tip - ARROW)];
      const [before, after, middle] = [points[place][aside], point[aside], (start + end) / 2];
      return `L ${at(start, before)} C ${at(middle, before)} ${at(middle, after)} ${at(end, after)}`;
    });
    return {
      line: `M ${at(from[along], points[0][aside])} ${curves.join(" ")} L ${at(tip - ARROW, lane)}`,
      head: `M ${at(tip, lane)} L ${at(tip - ARROW, lane - 4)} L ${at(tip - ARROW, lane + 4)} Z`,
    };
  };
}

function svgPath(className, outline) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("class", className);
  path.setAttribute("d", outline);
  return path;
}

function lineStyle(edge, source) {
  if (edge.isWait) return "wait";
  const flowing = edge.rows && source.state === "running";
  return `${edge.output === "errors" ? "errors" : ""} ${flowing ? "flowing" : ""} ${edge.rows === 0 ? "empty" : ""}`;
}

// Returns the size of the drawing.
function drawGraph(snapshot, across) {
  const edges = edgesOf(snapshot);
  byId("cards").replaceChildren(...snapshot.components.map(card));
  byId("labels").replaceChildren(...edges.map(label));
  const graph = layOut(edges, across);
  [...byId("cards").children].forEach((node, place) => moveTo(node, graph.node(`${place}`)));
  const route = router(graph, across);
  const paths = edges.flatMap((edge, place) => {
    const laid = graph.edge(`${edge.from}`, `${edge.to}`, `${place}`);
    const bends = laid.points.slice(1, -1);
    moveTo(byId("labels").children[place], laid.x === undefined ? bends[0] : laid);
    const { line, head } = route(graph.node(`${edge.from}`), graph.node(`${edge.to}`), bends);
    const style = lineStyle(edge, snapshot.components[edge.from]);
    return [svgPath(`line ${style}`, line), svgPath(`head ${style}`, head)];
  });
  fill(byId("lines"), paths);
  return graph.graph();
}
