// The Pools screen: servers, workers, pools and errors.

import { byId, element, setText, syncChildren } from "./dom.js";
import { clock, rough, whole } from "./format.js";
import { choosePool, isChosen, refreshPool } from "./pool.js";

const MAX_POOL_ROWS = 200;

// A row whose cells take their alignment from the table's headings.
function emptyRow(body) {
  const headings = [...body.parentElement.tHead.rows[0].cells];
  return element("tr", {}, ...headings.map((heading) => element("td", { class: heading.className })));
}

function setCells(row, texts, first = 0) {
  texts.forEach((text, index) => setText(row.cells[first + index], text));
}

function showServers(servers, nameOf) {
  const body = byId("servers");
  syncChildren(body, servers, (server) => server.id, () => emptyRow(body), (row, server) => {
    const numbers = [server.used_slots, server.free_slots, server.steps_per_second].map(whole);
    setCells(row, [nameOf(server), server.state, server.version ?? "–", ...numbers]);
    row.cells[1].className = `state ${server.state}`;
  });
}

function showWorkers(servers, nameOf) {
  const body = byId("workers");
  const workers = servers.flatMap((server) => server.workers.map((worker) => ({ ...worker, server })));
  setText(byId("worker-count"), String(workers.length));
  const keyOf = (worker) => `${worker.server.id}/${worker.number}`;
  syncChildren(body, workers, keyOf, () => emptyRow(body), (row, worker) => {
    const memory = worker.memory_bytes === null ? "–" : `${whole(worker.memory_bytes / 2 ** 20)} MiB`;
    const cpu = worker.cores === null ? "–" : `${whole(100 * worker.cores)}%`;
    const pools = worker.pools.slice(0, 6).join(" ") + (worker.pools.length > 6 ? " …" : "");
    setCells(row, [nameOf(worker.server), String(worker.number), whole(worker.slots), memory, cpu, pools]);
  });
}

function noteOnPools(overview, count) {
  if (count > MAX_POOL_ROWS) return `These are the ${MAX_POOL_ROWS} busiest of ${whole(count)} pools.`;
  if (count) return "";
  if (!overview.embedded) return "There are no pools.";
  return `There are no pools. To watch a program's pools here, run it with GYMWIRE_ADDRESS=${overview.servers[0].address}`;
}

function showPools(overview, nameOf) {
  const body = byId("pools");
  const pools = overview.servers.flatMap((server) => server.pools.map((pool) => ({ ...pool, server })));
  // Rows keep their order, so that none moves away from under the pointer.
  const busiest = new Set(pools.toSorted((a, b) => b.steps_per_second - a.steps_per_second).slice(0, MAX_POOL_ROWS));
  const listed = pools.filter((pool) => busiest.has(pool)).sort((a, b) => a.closed - b.closed);
  setText(byId("no-pools"), noteOnPools(overview, pools.length));
  const closed = pools.filter((pool) => pool.closed).length;
  setText(byId("pool-count"), pools.length ? `${whole(pools.length - closed)} open, ${closed} closed` : "");
  byId("pools-table").hidden = !pools.length;

  const create = (pool) => {
    const row = emptyRow(body);
    row.cells[0].append(element("button", { type: "button", class: "link" }, pool.label));
    row.addEventListener("click", () => {
      choosePool(pool.server.id, pool);
      for (const button of body.querySelectorAll("button")) {
        button.setAttribute("aria-pressed", row.contains(button));
      }
    });
    return row;
  };
  syncChildren(body, listed, (pool) => `${pool.server.id}/${pool.label}`, create, (row, pool) => {
    const rate = pool.closed ? "closed" : whole(pool.steps_per_second);
    const counts = [pool.errors, pool.episodes, pool.slots].map(whole);
    setCells(row, [pool.environment, rate, rough(pool.mean_return), ...counts, nameOf(pool.server)], 1);
    row.cells[4].classList.toggle("problem", pool.errors > 0);
    row.classList.toggle("quiet", pool.closed || pool.server.state === "lost");
    row.querySelector("button").setAttribute("aria-pressed", isChosen(pool.server.id, pool.label));
  });
}

function showErrors(errors) {
  byId("no-errors").hidden = errors.length > 0;
  syncChildren(byId("errors"), errors.toReversed(), (error) => error.key, (error) => {
    const slot = error.slot === null ? "" : `, slot ${error.slot}`;
    const place = `${clock(error.time)} ${error.environment}, pool ${error.pool}${slot}`;
    const summary = element(
      "summary",
      {},
      element("span", { class: "problem" }, `${error.type}: ${error.text.split("\n")[0].slice(0, 200)}`),
      element("span", { class: "quiet" }, ` ${place}`),
    );
    return element("details", {}, summary, element("pre", {}, error.traceback || error.text));
  });
}

export async function showOverview(overview) {
  const nameOf = (server) => (overview.embedded ? "embedded" : server.address);
  showServers(overview.servers, nameOf);
  showWorkers(overview.servers, nameOf);
  showPools(overview, nameOf);
  showErrors(overview.errors);
  await refreshPool();
}
