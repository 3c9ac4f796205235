// Finds the task instance that Airflow's page names, and keeps this page current with it.

const LIVE_REFRESH_MS = 1500;
const IDLE_REFRESH_MS = 10000;
const ADDRESS_CHECK_MS = 100;

// From the address of the page around this one. A frame's own has its own history, which Back steps through alone.
function namedInstance() {
  const { pathname, search } = parent.location;
  const named = pathname.match(/\/dags\/([^/]+)\/runs\/([^/]+)\/tasks\/([^/]+)(?:\/mapped\/(\d+))?/) ?? [];
  const [, dag, run, task, mapIndex] = named;
  const loopPass = [...new URLSearchParams(search)].filter(([key]) => key.startsWith("region_"));
  return { dag, run, task, mapIndex, loopPass };
}

// The answer, with the server's time, or nothing where there is none yet.
async function fetchJson(path, query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`);
  if (response.status === 404) return undefined;
  if (!response.ok) throw new Error(`Airflow answered ${response.status}`);
  return { ...(await response.json()), now: Date.parse(response.headers.get("Date")) || Date.now() };
}

async function refresh({ api, key }, { dag, run, task: taskId, mapIndex, loopPass }) {
  const path = `${api}/dags/${dag}/dagRuns/${run}/taskInstances/${taskId}`;
  // The task first: once it has ended, the snapshot that is read next is its last.
  const task = await fetchJson(mapIndex ? `${path}/${mapIndex}` : path, loopPass);
  const stored = await fetchJson(`${path}/state-store/${key}`, [["map_index", mapIndex ?? -1], ...loopPass]);
  if (stored?.value?.components) show(stored.value, task);
  else showNoFlow(task);
  return task;
}

function follow(store) {
  const instance = namedInstance();
  const addressCheck = setInterval(() => {
    if (JSON.stringify(namedInstance()) === JSON.stringify(instance)) return;
    clearInterval(addressCheck);
    document.body.hidden = true;
    location.reload();
  }, ADDRESS_CHECK_MS);

  async function poll() {
    let ended = false;
    try {
      ended = ENDED_TASK_STATES.includes((await refresh(store, instance))?.state);
    } catch (error) {
      fill(byId("notices"), [notice("error", `This page is not being updated: ${error.message}.`)]);
    }
    setTimeout(() => requestAnimationFrame(poll), ended ? IDLE_REFRESH_MS : LIVE_REFRESH_MS);
  }
  poll();
}

function followTheme(root) {
  const copy = () => (document.documentElement.style.colorScheme = getComputedStyle(root).colorScheme);
  if (root === document.documentElement) return;
  new MutationObserver(copy).observe(root, { attributes: true });
  copy();
}

const data = JSON.parse(byId("data").textContent);
if (data.store) {
  followTheme(parent.document.documentElement);
  follow(data.store);
} else {
  show(data.snapshot);
}
