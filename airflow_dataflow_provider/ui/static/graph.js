// Draws components as cards and links as lines, where dagre puts them.

const ARROW = 7;

function card(component) {
  const { name, type, kind, state = "", rejected, spilled, lacks, error, share, published } = component;
  const note = (className, text) => element("div", `note ${className}`, text);
  const made = element(
    "div",
    `card ${state}`,
    element("div", "name", name),
    element("div", "kind", type, element("span", kind.replace(" ", "-"), kind)),
    state && element("div", "figures", stateBadge(state), formatSeconds(component.seconds)),
    share && note("bottleneck", `Bottleneck, ${share}%`),
    rejected && note("rejected", `${formatCount(rejected)} rejected`),
    spilled && note("spilled", `${formatBytes(spilled)} spilled`),
    lacks && note("lacks", `Lacks ${lacks.join(", ")}`),
    error && note("error", error),
    component.showPublished && note("plain", published ? "Published" : "Not published"),
  );
  made.classList.toggle("slowest", Boolean(share));
  if (state) made.title = `${formatCount(component.rows_in)} rows in, ${formatCount(component.rows_out)} rows out`;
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

const edgesOf = (snapshot) => [...snapshot.links, ...snapshot.waits.map((wait) => ({ ...wait, isWait: true }))];

// Labels are measured in steps, so that the graph holds still while their counts grow.
function sizeOf(node, step = 1) {
  return { width: Math.ceil(node.offsetWidth / step) * step, height: node.offsetHeight };
}

function layOut(edges, across) {
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir: across ? "LR" : "TB", nodesep: 16, edgesep: 12, ranksep: 26, marginx: 16, marginy: 16 });
  [...byId("cards").children].forEach((node, place) => graph.setNode(`${place}`, sizeOf(node)));
  edges.forEach((edge, place) => {
    const size = sizeOf(byId("labels").children[place], 24);
    const isMain = edge.output === "output" && edge.input === "input";
    graph.setEdge(`${edge.from}`, `${edge.to}`, { ...size, labelpos: "c", weight: isMain ? 3 : 1 }, `${place}`);
  });
  dagre.layout(graph);
  return graph;
}

function moveTo(node, { x, y }) {
  node.style.left = `${Math.round(x - node.offsetWidth / 2)}px`;
  node.style.top = `${Math.round(y - node.offsetHeight / 2)}px`;
}

// A curve that leaves and enters the cards square on, through the bends that dagre chose.
function route(from, to, bends, across) {
  const [along, aside, length, breadth] = across ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
  const side = (box, sign, towards) => {
    const reach = box[breadth] / 2 - 12;
    const offset = Math.max(-reach, Math.min(reach, (towards[aside] - box[aside]) / 5));
    return { [along]: box[along] + (sign * box[length]) / 2, [aside]: box[aside] + offset };
  };
  const at = (forward, sideways) => (across ? `${forward} ${sideways}` : `${sideways} ${forward}`);
  const tip = side(to, -1, bends.at(-1));
  const base = tip[along] - ARROW;
  const points = [side(from, 1, bends[0]), ...bends, { ...tip, [along]: base }];
  const curves = points.slice(1).map((point, place) => {
    const middle = (points[place][along] + point[along]) / 2;
    return `C ${at(middle, points[place][aside])} ${at(middle, point[aside])} ${point.x} ${point.y}`;
  });
  return {
    line: `M ${points[0].x} ${points[0].y} ${curves.join(" ")}`,
    head: `M ${tip.x} ${tip.y} L ${at(base, tip[aside] - 4)} L ${at(base, tip[aside] + 4)} Z`,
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
  const paths = edges.flatMap((edge, place) => {
    const laid = graph.edge(`${edge.from}`, `${edge.to}`, `${place}`);
    const bends = laid.points.slice(1, -1);
    moveTo(byId("labels").children[place], laid.x === undefined ? bends[0] : laid);
    const { line, head } = route(graph.node(`${edge.from}`), graph.node(`${edge.to}`), bends, across);
    const style = lineStyle(edge, snapshot.components[edge.from]);
    return [svgPath(`line ${style}`, line), svgPath(`head ${style}`, head)];
  });
  fill(byId("lines"), paths);
  return graph.graph();
}
