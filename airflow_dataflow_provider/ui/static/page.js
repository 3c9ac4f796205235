// The page around the graph.

// The task's state that goes with each end of a flow.
const TASK_STATE_AFTER = { done: "success", failed: "failed", cancelled: "failed", stopped: "failed", skipped: "skipped" };

const viewport = new Viewport();
const spell = (taskState) => taskState?.replaceAll("_", " ") ?? "waiting to be scheduled";

function identity(task, tryNumber) {
  if (!task) return [];
  const fact = (what, value) => element("span", "", `${what} `, element("b", "", value));
  const name = task.map_index < 0 ? task.task_id : `${task.task_id} [${task.rendered_map_index ?? task.map_index}]`;
  return [fact("Task", name), fact("Run", task.dag_run_id), tryNumber && fact("Try", `${tryNumber}`)].filter(Boolean);
}

function summary({ state, seconds, components, hasCounts }) {
  const figure = (value, what) => element("span", "", element("b", "", value), ` ${what}`);
  if (!state) return [figure(`${components.length}`, "components")];
  if (!hasCounts) return [stateBadge(state), element("span", "", "The flow has not started: no row was read or written.")];
  const spilled = total(components, "spilled");
  return [
    stateBadge(state),
    seconds !== undefined && figure(formatSeconds(seconds), ""),
    ...totals(components).map(([what, count]) => figure(formatCount(count), what)),
    spilled && figure(formatBytes(spilled), "spilled"),
  ].filter(Boolean);
}

function notice(className, text, place = -1) {
  const made = element(place < 0 ? "div" : "button", `notice ${className}`, text);
  if (place >= 0) made.dataset.place = place;
  return made;
}

function* notices(snapshot, task) {
  const { components, error, state, signals, refusal } = snapshot;
  if (task && !snapshot.isLatest) {
    yield notice("", `This is an earlier try. The task is now ${spell(task.state)}, and has not started its flow again.`);
  } else if (ENDED_TASK_STATES.includes(task?.state) && task.state !== TASK_STATE_AFTER[state]) {
    yield notice("bottleneck", `The flow's state is ${state}, but the task's is ${spell(task.state)}.`);
  }
  if (error) {
    const failed = components.findIndex((each) => each.state === "failed");
    yield notice("error", `${error.replace(/\.?$/, ".")} The task's log has more.`, failed);
  }
  if (state === "skipped") yield notice("", `The task was skipped${refusal ? `: ${refusal}` : ". Its log says why"}.`);
  const isListed = (name) => signals.some((signal) => signal.name === name);
  for (const [place, each] of components.entries()) {
    if (each.state === "waiting" && !each.lacks?.every(isListed)) {
      yield notice("lacks", `${each.name} is waiting for ${each.lacks?.join(", ")}`, place);
    }
    if (each.share) yield notice("bottleneck", `Bottleneck: ${each.name}, with ${each.share}% of the work`, place);
  }
}

function show(snapshot, task) {
  interpret(snapshot, task);
  document.body.classList.add("drawn");
  fill(byId("identity"), identity(task, snapshot.try));
  fill(byId("summary"), summary(snapshot));
  fill(byId("notices"), [...notices(snapshot, task)]);
  fill(byId("signals"), snapshot.signals.length ? [signalTable(snapshot, task?.now)] : []);
  fill(byId("table"), [componentTable(snapshot)]);
  const drawn = (each) => JSON.stringify([each?.components, each?.links]);
  if (drawn(snapshot) !== drawn(viewport.snapshot)) viewport.draw(snapshot);
}

function whyNoFlow(state) {
  if (state === "skipped") return "This task was skipped before it started a flow.";
  if (ENDED_TASK_STATES.includes(state)) return "No flow is on record for this task. See its log.";
  return "This task has not started its flow yet.";
}

function showNoFlow(task) {
  document.body.classList.remove("drawn");
  fill(byId("identity"), identity(task, task?.try_number));
  fill(byId("notices"), [notice("", whyNoFlow(task?.state))]);
}

function showTable(shown) {
  byId("show-table").ariaPressed = shown;
  byId("table").hidden = !shown;
  byId("viewport").hidden = byId("zoom").hidden = shown;
  if (!shown) viewport.draw(viewport.snapshot);
}

byId("show-table").onclick = () => showTable(byId("table").hidden);
byId("full-screen").onclick = () =>
  document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen();
byId("notices").onclick = ({ target }) => {
  if (target.dataset.place === undefined) return;
  showTable(false);
  viewport.reveal(target.dataset.place);
};
