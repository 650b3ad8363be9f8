// The Play screen: starts, loads, lists and closes games.

import { Refusal, ask, readAsBase64 } from "./api.js";
import { byId, element, setText, syncChildren } from "./dom.js";
import { currentGame, enterGame, leaveGame } from "./game.js";
import { run } from "./tasks.js";

const BUILT_INS = {
  "gymwire/GoRight-v0": "GoRight",
  "gymwire/DoubleGoRight-v0": "Double GoRight",
  "gymwire/TMaze-v0": "T-maze",
  "gymwire/GridMaze-v0": "GridMaze",
  "gymwire/SignalingTurns-v0": "Signaling game",
};
const BUILDING = "Building the environment. Its first snapshot can take several seconds…";

let hasEnvironments = false;
let hasOpened = false;

// Shows the game with this key, or the forms for a new game if there is none.
async function switchTo(key) {
  const games = await ask("games");
  const summary = games.find((each) => each.game === key);
  const create = (each) =>
    element("button", { type: "button", click: () => run(() => switchTo(each.game)) });
  syncChildren(byId("games"), games, (each) => each.game, create, (button, each) => {
    setText(button, `${games.indexOf(each) + 1}. ${each.title}`);
    button.setAttribute("aria-pressed", each === summary);
  });
  byId("game-bar").hidden = !games.length;
  byId("new-game").setAttribute("aria-pressed", !summary);
  byId("picker").hidden = Boolean(summary);
  leaveGame();
  sessionStorage.setItem("game", summary?.game ?? "");
  if (summary) {
    await enterGame(summary);
    byId("game-title").focus({ preventScroll: true });
  }
}

async function start() {
  const request = {
    id: byId("env-id").value,
    kind: byId("kind").value,
    seed: byId("start-seed").value,
    arguments: byId("arguments").value,
    wrappers: byId("wrappers").value,
  };
  const [mazeFile] = byId("maze-file").files;
  if (mazeFile) request.maze = await readAsBase64(mazeFile);
  const { game } = await ask("start", request);
  // These belong to one environment, and would be refused by the next.
  for (const id of ["kind", "arguments", "wrappers", "maze-file"]) byId(id).value = "";
  await switchTo(game);
}

async function load() {
  const [file] = byId("snapshot-file").files;
  const request = { name: file.name, slot: byId("snapshot-slot").valueAsNumber, file: await readAsBase64(file) };
  await switchTo((await ask("load", request)).game);
}

// A double click must not open two games.
function openOnce(task) {
  run(() => (currentGame() ? undefined : task()), BUILDING);
}

async function close() {
  if (!currentGame()) return;
  await ask("close", { game: currentGame().game });
  await switchTo(null);
  byId("env-id").focus();
}

function builtInButton(id) {
  const pick = () => {
    byId("env-id").value = id;
    openOnce(start);
  };
  return element("button", { type: "button", click: pick }, BUILT_INS[id]);
}

// Called while a server answers, until the list has come.
export async function listEnvironments() {
  if (hasEnvironments) return;
  hasEnvironments = true;
  try {
    const ids = Object.keys(await ask("environments"));
    byId("env-ids").replaceChildren(...ids.map((id) => element("option", { value: id })));
    byId("built-ins").replaceChildren(...Object.keys(BUILT_INS).filter((id) => ids.includes(id)).map(builtInButton));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    hasEnvironments = false;
  }
}

// A page that is loaded again goes on with the game that it showed.
export function openPlayScreen() {
  if (!hasOpened) run(() => switchTo(sessionStorage.getItem("game")));
  hasOpened = true;
}

for (const [id, task] of [["start-form", start], ["load-form", load]]) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    openOnce(task);
  });
}
byId("new-game").addEventListener("click", () => run(() => switchTo(null)));
byId("close-game").addEventListener("click", () => run(close));
