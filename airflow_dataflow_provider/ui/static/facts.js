// What follows from a snapshot's counts, and from the state that Airflow has for its task.

const SHORTEST_BOTTLENECK_SECONDS = 1;
const BOTTLENECK_LEAD = 2;
const ENDED_TASK_STATES = ["success", "failed", "skipped", "upstream_failed", "removed"];
const OPEN_STATES = ["running", "waiting"];

const total = (components, figure) => components.reduce((sum, component) => sum + component[figure], 0);

function interpret(snapshot, task) {
  snapshot.hasCounts = "rows_out" in snapshot.components[0];
  if (task) compareWithTask(snapshot, task);
  interpretSignals(snapshot);
  if (!snapshot.hasCounts) return;
  markSideBranches(snapshot);
  markBottleneck(snapshot.components);
  for (const each of snapshot.components) {
    if (each.state === "failed") each.error = snapshot.error?.replace(`${each.name} failed: `, "");
    if (each.kind === "destination") each.fate = fateOf(each, snapshot);
    // A destination has all its rows before it publishes them.
    if (each.state === "done" && each.published === false && !each.already_published) {
      each.state = snapshot.state === "running" ? "ready" : "stopped";
    }
  }
}

function compareWithTask(snapshot, task) {
  // A clear gives the task a new id at once, but a new try only if it runs again.
  snapshot.isLatest = task.try_number === snapshot.try && task.id === (snapshot.id ?? task.id);
  const isLive = snapshot.isLatest && ![...ENDED_TASK_STATES, "up_for_retry"].includes(task.state);
  if (OPEN_STATES.includes(snapshot.state) && !isLive) {
    snapshot.state = "stopped";
    snapshot.isCutShort = true;
    snapshot.error = snapshot.hasCounts
      ? "The task ended before its flow did. These are the last counts that it reported."
      : "The task ended during its wait.";
    for (const each of snapshot.components) if (OPEN_STATES.includes(each.state)) each.state = "stopped";
  }
  if (snapshot.state === "running" && task.start_date) {
    snapshot.seconds = Math.max(0, task.now - Date.parse(task.start_date)) / 1000;
  }
}

function interpretSignals(snapshot) {
  for (const signal of (snapshot.signals ??= [])) {
    if (signal.status === "waiting" && !OPEN_STATES.includes(snapshot.state)) signal.status = "not seen";
    if (signal.status === "refused") snapshot.refusal ??= `${signal.name} was refused`;
  }
  // A wait goes on watching a signal that has fired, in case it is withdrawn before the others come.
  const hasFired = (name) => snapshot.signals.some((signal) => signal.name === name && signal.status === "fired");
  for (const each of snapshot.components) {
    if (each.lacks && !each.lacks.every(hasFired)) each.lacks = each.lacks.filter((name) => !hasFired(name));
  }
  // Its own error may quote the value, so only its type was stored.
  if (snapshot.refusal && snapshot.state === "failed") snapshot.error = snapshot.refusal;
}

// What became of a destination's rows, in the words that follow their count.
function fateOf({ discards, published, already_published }, { state, isCutShort }) {
  if (discards) return "discarded";
  if (already_published) return "already published";
  if (published !== false) return "written";
  if (isCutShort) return "not published when last seen";
  return state === "running" ? "not yet published" : "not published";
}

// A source that only fills lookups, and a destination that only gets rejects, stay out of the main totals.
function markSideBranches({ components, links }) {
  const places = (kind) => new Set([...components.keys()].filter((place) => components[place].kind === kind));
  const [fed, feeding] = [places("source"), places("destination")];
  const mainLinks = links.filter(({ output }) => output !== "errors");
  // Links are listed after those that feed them, so one pass each way is enough.
  for (const { from, to } of mainLinks) if (fed.has(from)) fed.add(to);
  for (const { from, to, input } of mainLinks.toReversed()) if (feeding.has(to) && input !== "reference") feeding.add(from);
  for (const [place, each] of components.entries()) {
    each.isAside = each.kind === "source" ? !feeding.has(place) : !fed.has(place);
  }
}

function markBottleneck(components) {
  const [slowest, next] = components.toSorted((a, b) => b.seconds - a.seconds);
  if (next && slowest.seconds >= Math.max(SHORTEST_BOTTLENECK_SECONDS, BOTTLENECK_LEAD * next.seconds)) {
    slowest.share = Math.round((100 * slowest.seconds) / total(components, "seconds"));
  }
}

// The headline's row counts, by the words that follow them.
function totals(components) {
  const rows = new Map([["read", 0], ["in lookups", 0], ["written", 0]]);
  const add = (what, count) => rows.set(what, (rows.get(what) ?? 0) + count);
  for (const each of components) {
    if (each.kind === "source") add(each.isAside ? "in lookups" : "read", each.rows_out + each.rejected);
    if (each.fate && !each.isAside) add(each.fate, each.rows_out);
  }
  add("rejected", total(components, "rejected"));
  return [...rows].filter(([what, count]) => count || ["read", "written", "already published"].includes(what));
}
