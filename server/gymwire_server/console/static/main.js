// Switches between the screens, and asks the console once a second how the servers are.

import { Refusal, ask } from "./api.js";
import { byId, setText } from "./dom.js";
import { listEnvironments, openPlayScreen } from "./play.js";
import { showOverview } from "./pools.js";

const INTERVAL_MS = 1000;

function showProblems(problems) {
  setText(byId("connection"), problems.join("\n"));
  byId("connection").hidden = !problems.length;
}

function problemOf(server) {
  if (server.state === "denied") return `The server at ${server.address} refuses the console: ${server.problem}`;
  const what = server.state === "lost" ? "Lost the server" : "No server answers";
  return `${what} at ${server.address}. The console keeps trying. (${server.problem})`;
}

async function refresh() {
  try {
    const overview = await ask("overview");
    showProblems(overview.servers.filter((server) => server.problem).map(problemOf));
    if (!byId("pools-screen").hidden) await showOverview(overview);
    else if (overview.servers.some((server) => server.state === "serving")) listEnvironments();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    showProblems([error.message]);
  }
}

function showScreen() {
  const shown = location.hash === "#play" ? "play" : "pools";
  for (const name of ["pools", "play"]) {
    byId(`${name}-screen`).hidden = name !== shown;
    byId(`${name}-link`).setAttribute("aria-current", name === shown ? "page" : "false");
  }
  if (shown === "play") openPlayScreen();
  refresh();
}

async function keepRefreshing() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(keepRefreshing, INTERVAL_MS);
  }
}

window.addEventListener("hashchange", showScreen);
showScreen();
setTimeout(keepRefreshing, INTERVAL_MS);
