// The game on the Play screen: its picture, actions, score and tree.

import { chosenMove, drawActors, numberForKey, soleChoice } from "./actors.js";
import { ask, askForFile } from "./api.js";
import { show } from "./displays.js";
import { byId, element, setText } from "./dom.js";
import { precise } from "./format.js";
import { IllegalMove, run } from "./tasks.js";
import { Tree, pathTo } from "./tree.js";

// A picture that is narrower than this many pixels is enlarged.
const SMALL_PICTURE = 400;

// What the console said of the game, with its `nodes`, the `current` node's number and that node's `view`.
let game = null;
let discount = byId("discount").valueAsNumber;
const tree = new Tree(byId("tree"), (node) => run(() => request("show", { node })));

export const currentGame = () => game;

export function leaveGame() {
  game = null;
  byId("game").hidden = true;
}

export async function enterGame(summary) {
  game = { ...summary, nodes: [] };
  setText(byId("game-title"), game.title);
  byId("values-option").hidden = !game.is_maze;
  byId("show-values").checked = false;
  byId("seat-option").hidden = !game.has_agents;
  byId("seat-only").checked = game.has_secrets;
  byId("reset-seed").value = "";
  byId("actors").replaceChildren();
  await request("show", { node: game.last_node });
}

async function request(name, fields) {
  const reply = await ask(name, { game: game.game, known: game.nodes.length, ...fields });
  game.nodes.push(...reply.nodes);
  game.current = reply.node;
  game.view = reply.view;
  await draw();
}

const currentNode = () => game.nodes[game.current];

// The picture of a game would show a seat what it is not meant to know.
const showsOnlySeats = () => byId("seat-only").checked && !currentNode().ending;

async function draw() {
  const { view } = game;
  const { ending } = currentNode();
  const frame = showsOnlySeats() ? null : view.frame;
  byId("frame").replaceChildren(await pictureOf(frame));
  byId("game").hidden = false;
  setText(byId("ending"), ending && `The episode has ${ending}. Reset, or go back to an earlier move.`);
  drawActors(byId("actors"), view.actors, {
    keys: game.keys,
    isOver: Boolean(ending),
    hasPicture: frame !== null && frame.kind !== "problem",
    act: (number) => run(() => act(number)),
  });
  byId("step").hidden = soleChoice(view.actors) !== null;
  byId("step").setAttribute("aria-disabled", Boolean(ending));
  byId("back").setAttribute("aria-disabled", currentNode().parent === null);
  setText(byId("no-snapshot"), view.no_snapshot && `This state cannot be saved or returned to: ${view.no_snapshot}`);
  drawFacts();
  tree.draw(game.nodes, game.current);
}

async function pictureOf(frame) {
  let shown = frame;
  if (byId("show-values").checked) {
    try {
      shown = await ask("maze_values", { game: game.game, node: game.current, discount });
    } catch (error) {
      shown = { kind: "problem", text: error.message };
    }
  }
  if (!shown) return "";
  const content = show(shown, `A picture of ${game.title}`);
  const image = content.querySelector("img");
  if (image) {
    // A picture has no size until it is decoded, which would make the buttons below it jump.
    await image.decode();
    if (image.naturalWidth < SMALL_PICTURE) image.classList.add("pixels");
  }
  return content;
}

// Infinities and NaN arrive as Python writes them.
const asNumber = (reward) => (typeof reward === "string" ? Number(reward.replace("inf", "Infinity")) : reward);

function drawFacts() {
  const moves = pathTo(game.nodes, game.current).slice(1);
  const returns = new Map();
  moves.forEach((node, time) => {
    for (const [agent, reward] of node.rewards) {
      returns.set(agent, (returns.get(agent) ?? 0) + discount ** time * asNumber(reward));
    }
  });
  if (!returns.size) returns.set("", 0);
  const lastRewards = new Map(currentNode().rewards);
  const facts = [...(showsOnlySeats() ? [] : game.view.attributes), ["steps", String(moves.length)]];
  for (const [agent, total] of returns) {
    const owner = agent && `${agent}: `;
    facts.push([`${owner}last reward`, precise(lastRewards.get(agent))], [`${owner}discounted return`, precise(total)]);
  }
  byId("facts").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

// Keys that are held down run past the end of an episode, and should not raise an error there.
async function makeMove(move) {
  if (!currentNode().ending) await request("move", { node: game.current, move });
}

async function act(number) {
  const option = soleChoice(game.view.actors)?.options.find((each) => each.value === number);
  if (!option || currentNode().ending) return;
  if (!option.legal) throw new IllegalMove(`The action ${option.name} is not legal here.`);
  await makeMove([[number]]);
}

async function goBack() {
  const { parent } = currentNode();
  if (parent !== null) await request("show", { node: parent });
}

const reset = () => request("reset", { seed: byId("reset-seed").value });

async function save() {
  const file = await askForFile("save", { game: game.game, node: game.current });
  const steps = pathTo(game.nodes, game.current).length - 1;
  const name = `${game.title.replace(/[^\w.-]+/g, "-")}-step-${steps}.snapshot`;
  const link = element("a", { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

function changeDiscount() {
  const value = byId("discount").valueAsNumber;
  const isValid = value >= 0 && value <= 1;
  byId("discount-problem").hidden = isValid;
  if (isValid) {
    discount = value;
    run(draw);
  }
}

let waitingKeys = 0;

function pressKey(event) {
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  if (!game?.view || byId("play-screen").hidden || isTyping || isShortcut || event.defaultPrevented) return;
  const key = event.key.toLowerCase();
  const choice = soleChoice(game.view.actors);
  const number = choice ? numberForKey(event.key, game.keys, choice) : undefined;
  let task;
  if (key === "r") task = reset;
  else if (key === "b") task = goBack;
  else if (number !== undefined) task = () => act(number);
  else return;
  event.preventDefault();
  // A key that is held down repeats faster than a slow environment steps, and would play on after its release.
  if (event.repeat && waitingKeys > 0) return;
  waitingKeys += 1;
  run(task).then(() => (waitingKeys -= 1));
}

document.addEventListener("keydown", pressKey);
byId("step").addEventListener("click", () => run(() => makeMove(chosenMove(byId("actors")))));
byId("back").addEventListener("click", () => run(goBack));
byId("reset").addEventListener("click", () => run(reset));
byId("reset-seed").addEventListener("keydown", (event) => event.key === "Enter" && run(reset));
byId("save").addEventListener("click", () => run(save));
byId("discount").addEventListener("input", changeDiscount);
byId("discount").addEventListener("keydown", (event) => {
  // The keys make moves again once the field has lost the focus.
  if (event.key === "Enter" || event.key === "Escape") event.target.blur();
});
byId("show-values").addEventListener("change", () => run(draw));
byId("seat-only").addEventListener("change", () => run(draw));
