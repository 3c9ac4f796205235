// The page around the graph, and the fetching that keeps it current.

const LIVE_REFRESH_MS = 1500;
const IDLE_REFRESH_MS = 10000;
const SHORTEST_BOTTLENECK_SECONDS = 0.05;
const ENDED_TASK_STATES = ["success", "failed", "skipped", "upstream_failed", "removed"];

const viewport = new Viewport();
const total = (components, figure) => components.reduce((sum, component) => sum + component[figure], 0);

// Adds what follows from the counts and from the task's own state.
function interpret(snapshot, task) {
  const { components } = snapshot;
  const isLive = task?.try_number === snapshot.try && ["queued", "running"].includes(task?.state);
  if (task && snapshot.state === "running" && !isLive) {
    snapshot.state = "stopped";
    snapshot.error = "The task ended before its flow did. These are the last counts that it reported.";
    for (const each of components) if (["running", "waiting"].includes(each.state)) each.state = "stopped";
  }
  if (isLive && task.start_date) snapshot.seconds ??= Math.max(0, task.now - Date.parse(task.start_date)) / 1000;
  const slowest = components.reduce((most, each) => (each.seconds > most.seconds ? each : most));
  if (slowest.seconds >= SHORTEST_BOTTLENECK_SECONDS) {
    slowest.share = Math.round((100 * slowest.seconds) / total(components, "seconds"));
  }
  for (const each of components) {
    if (each.state === "failed") each.error = snapshot.error?.replace(`${each.name} failed: `, "");
    each.showPublished = "published" in each && ["failed", "cancelled"].includes(snapshot.state);
  }
}

function summary({ state, seconds, components }) {
  const figure = (value, what) => element("span", "", element("b", "", value), ` ${what}`);
  if (!state) return [figure(`${components.length}`, "components")];
  const rows = (kind) => formatCount(total(components.filter((each) => each.kind === kind), "rows_out"));
  const [rejected, spilled] = [total(components, "rejected"), total(components, "spilled")];
  return [
    stateBadge(state),
    seconds !== undefined && figure(formatSeconds(seconds), ""),
    figure(rows("source"), "read"),
    figure(rows("destination"), "written"),
    rejected && figure(formatCount(rejected), "rejected"),
    spilled && figure(formatBytes(spilled), "spilled"),
  ].filter(Boolean);
}

function notice(className, text, place = -1) {
  const made = element(place < 0 ? "div" : "button", `notice ${className}`, text);
  if (place >= 0) made.dataset.place = place;
  return made;
}

function* notices(snapshot, task) {
  const { components, error } = snapshot;
  if (task && task.try_number !== snapshot.try) {
    yield notice("", `This is try ${snapshot.try}. Try ${task.try_number} has not started a flow.`);
  }
  if (error) {
    const failed = components.findIndex((each) => each.state === "failed");
    yield notice("error", `${error.replace(/\.?$/, ".")} The task's log has more.`, failed);
  }
  for (const [place, each] of components.entries()) {
    if (each.state === "waiting") yield notice("lacks", `${each.name} is waiting for ${each.lacks?.join(", ")}`, place);
    if (each.share) yield notice("bottleneck", `Bottleneck: ${each.name}, with ${each.share}% of the work`, place);
  }
}

function table({ state, components }) {
  const columns = [
    ["Component", "", (each) => element("b", "", each.name, each.share && element("span", "bottleneck", "bottleneck"))],
    ["Type", "", (each) => each.type],
    ["Class", "", (each) => each.kind],
    ["State", "", (each) => stateBadge(each.state)],
    ["Rows in", "number", (each) => each.kind !== "source" && formatCount(each.rows_in)],
    ["Rows out", "number", (each) => formatCount(each.rows_out)],
    ["Rejected", "number", (each) => each.rejected && formatCount(each.rejected)],
    ["Spilled", "number", (each) => each.spilled && formatBytes(each.spilled)],
    ["Time", "number", (each) => formatSeconds(each.seconds)],
  ].slice(0, state ? undefined : 3);
  const heads = columns.map(([title, className]) => element("th", className, title));
  const cells = (each) => columns.map(([, className, value]) => element("td", className, value(each)));
  return element("table", "", ...[heads, ...components.map(cells)].map((row) => element("tr", "", ...row)));
}

function show(snapshot, task) {
  interpret(snapshot, task);
  document.body.classList.add("drawn");
  fill(byId("summary"), summary(snapshot));
  fill(byId("notices"), [...notices(snapshot, task)]);
  fill(byId("table"), [table(snapshot)]);
  const drawn = (each) => JSON.stringify([each?.components, each?.links]);
  if (drawn(snapshot) !== drawn(viewport.snapshot)) viewport.draw(snapshot);
}

function showTable(shown) {
  byId("show-table").ariaPressed = shown;
  byId("table").hidden = !shown;
  byId("viewport").hidden = byId("zoom").hidden = shown;
  if (!shown) viewport.draw(viewport.snapshot);
}

// The answer, with the server's time, or nothing where there is none yet.
async function fetchJson(address) {
  const url = new URL(address, location);
  // Airflow's page names the pass of a loop in its own query.
  for (const [key, value] of new URLSearchParams(parent.location.search)) {
    if (key.startsWith("region_")) url.searchParams.set(key, value);
  }
  const response = await fetch(url);
  if (response.status === 404) return undefined;
  if (!response.ok) throw new Error(`Airflow answered ${response.status}`);
  return { ...(await response.json()), now: Date.parse(response.headers.get("Date")) || Date.now() };
}

function whyEmpty(state) {
  if (ENDED_TASK_STATES.includes(state)) return "No flow is on record for this task. See its log.";
  if (["deferred", "up_for_reschedule"].includes(state)) return "This task waits for its signals before it starts its flow.";
  return "This task has not started its flow yet.";
}

async function follow(urls) {
  let ended = false;
  try {
    // The task first: once it has ended, the snapshot that is read next is its last.
    const task = await fetchJson(urls.task);
    const snapshot = (await fetchJson(urls.snapshot))?.value;
    ended = ENDED_TASK_STATES.includes(task?.state);
    if (snapshot?.components) {
      show(snapshot, task);
    } else {
      document.body.classList.remove("drawn");
      fill(byId("notices"), [notice("", whyEmpty(task?.state))]);
    }
  } catch (error) {
    fill(byId("notices"), [notice("error", `This page is not being updated: ${error.message}.`)]);
  }
  setTimeout(() => requestAnimationFrame(() => follow(urls)), ended ? IDLE_REFRESH_MS : LIVE_REFRESH_MS);
}

function followTheme(root) {
  const copy = () => (document.documentElement.style.colorScheme = getComputedStyle(root).colorScheme);
  if (root === document.documentElement) return;
  new MutationObserver(copy).observe(root, { attributes: true });
  copy();
}

byId("show-table").onclick = () => showTable(byId("table").hidden);
byId("full-screen").onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
byId("notices").onclick = ({ target }) => {
  if (target.dataset.place === undefined) return;
  showTable(false);
  viewport.reveal(target.dataset.place);
};

const data = JSON.parse(byId("data").textContent);
if (data.urls) {
  followTheme(parent.document.documentElement);
  follow(data.urls);
} else {
  show(data.snapshot);
}
