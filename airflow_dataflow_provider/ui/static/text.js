// Elements and figures. Users' text enters the page only through `element`, as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// Leaves alone what has not changed, so that a selection or a tooltip survives a refresh.
function fill(parent, children) {
  const same = (child, place) => child.isEqualNode(parent.children[place]);
  if (children.length !== parent.children.length || !children.every(same)) parent.replaceChildren(...children);
}

const formatCount = (count) => count.toLocaleString("en-US");

function formatSeconds(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function formatBytes(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  for (; bytes >= 999.5 && units.length > 1; bytes /= 1000) units.shift();
  return `${Number(bytes.toPrecision(3))} ${units[0]}`;
}

// The time left is in whole minutes, so that the text holds still for long enough to be copied.
function formatDeadline(deadline, now) {
  const left = formatSeconds(60 * Math.ceil((deadline - now) / 60000)).replace(/ 0 (s|min)$/, "");
  const moment = new Date(deadline).toISOString().slice(0, 19).replace("T", " ");
  return `${moment} UTC${deadline > now ? `, in ${left}` : ""}`;
}

// A sign and a word, so that no state rests on colour alone.
const SIGNS = {
  running: "▶", waiting: "◷", ready: "◷", rescheduled: "◷", done: "✓", fired: "✓", skipped: "»",
  failed: "✕", refused: "✕", "timed out": "✕",
};
const stateClass = (state) => state.replace(" ", "-");
const stateBadge = (state) => element("span", `state ${stateClass(state)}`, `${SIGNS[state] ?? "■"}\uFE0E ${state}`);

const publication = ({ fate }) => (fate === "written" ? "Published" : fate[0].toUpperCase() + fate.slice(1));
const reasons = ({ rejected_by = [] }) =>
  rejected_by.map(([reason, rows]) => element("div", "reason", `${reason}:\u00A0${formatCount(rows)}`));
