// The pool that is chosen on the Pools screen: its charts, one slot's observation, and its log.

import { Refusal, ask } from "./api.js";
import { drawLineChart } from "./charts.js";
import { show } from "./displays.js";
import { byId, element, setText, syncChildren } from "./dom.js";
import { clock, whole } from "./format.js";

let chosen = null;
let shownObservation = "";

export function isChosen(server, label) {
  return chosen?.server === server && chosen?.label === label;
}

export async function choosePool(server, pool) {
  chosen = { server, label: pool.label };
  byId("slot").value = pool.first_slot;
  await refreshPool();
  byId("pool-title").focus();
}

function noteOn(pool) {
  if (!pool.has_monitoring) return "This server is too old to report episodes, observations and logs.";
  if (pool.closed) return "This pool is closed.";
  return `${whole(pool.slots)} slots have taken ${whole(pool.steps)} steps and finished ${whole(pool.episodes)} episodes.`;
}

function showLog(lines) {
  const log = byId("log");
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
  byId("no-lines").hidden = lines.length > 0;
  log.hidden = !lines.length;
  syncChildren(log, lines, (line) => line.key, (line) => {
    const origin = [clock(line.time), line.slot === null ? "" : `slot ${line.slot}`, line.type || line.source];
    return element(
      "li",
      { class: line.source === "error" ? "problem" : null },
      element("span", { class: "quiet" }, `${origin.filter(Boolean).join(" ")}  `),
      line.text,
    );
  });
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

function showObservation(display) {
  const asText = byId("as-text").checked;
  // An idle pool's observation is left alone, so that its text can be selected.
  const wanted = JSON.stringify([display, asText]);
  if (wanted === shownObservation) return;
  shownObservation = wanted;
  byId("slot-observation").replaceChildren(show(display, "The slot's latest observation", asText));
}

function showPool(pool) {
  setText(byId("pool-title"), `Pool ${pool.label}: ${pool.environment}`);
  setText(byId("pool-note"), noteOn(pool));
  byId("slot").min = pool.first_slot;
  byId("slot").max = pool.first_slot + pool.slots - 1;
  byId("pool").hidden = false;
  drawLineChart(byId("return-chart"), "Episode return", pool.returns, "No episode has ended yet");
  drawLineChart(byId("length-chart"), "Episode length", pool.lengths, "No episode has ended yet");
  drawLineChart(byId("rate-chart"), "Steps a second", pool.rates, "Not measured yet");
  showLog(pool.lines);
}

let isPeeking = false;

// A slow or silent server must hold up neither the rest of the screen nor the browser's few connections.
async function refreshObservation() {
  if (isPeeking || !chosen) return;
  isPeeking = true;
  const [asked, slot] = [chosen, byId("slot").value];
  try {
    const display = await ask("observation", { ...asked, slot: Number(slot) });
    if (asked === chosen && slot === byId("slot").value) showObservation(display);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    showObservation({ kind: "problem", text: error.message });
  } finally {
    isPeeking = false;
  }
}

export async function refreshPool() {
  const asked = chosen;
  if (!asked) return;
  refreshObservation();
  try {
    const pool = await ask("pool", asked);
    if (asked === chosen) showPool(pool);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    setText(byId("pool-note"), error.message);
  }
}

byId("slot").addEventListener("input", refreshObservation);
byId("as-text").addEventListener("change", refreshObservation);
