// What each acting agent sees, and the buttons, lists or number fields for its action.

import { show } from "./displays.js";
import { element } from "./dom.js";

const ARROWS = { left: "←", up: "↑", down: "↓", right: "→" };
const LETTERS = { a: "left", w: "up", s: "down", d: "right" };
// Reset and Back, which an environment cannot take over.
const COMMAND_KEYS = ["r", "b"];

// The only choice of this turn, if there is just one. A single button or key then makes the whole move.
export function soleChoice(actors) {
  const choices = actors.flatMap((actor) => actor.choices);
  return choices.length === 1 && choices[0].has_buttons ? choices[0] : null;
}

// Gives the action that a key stands for, or undefined. `keys` is the environment's `play_keys`.
export function numberForKey(key, keys, choice) {
  const lower = key.toLowerCase();
  if (COMMAND_KEYS.includes(lower)) return undefined;
  const direction = key.startsWith("Arrow") ? lower.slice("arrow".length) : LETTERS[lower];
  for (const name of [key, lower, direction]) {
    if (Object.hasOwn(keys, name)) return keys[name];
  }
  return /^[0-9]$/.test(key) ? choice.low + Number(key) : undefined;
}

function keyHint(button, keys, choice) {
  const isKey = (name) => Object.hasOwn(ARROWS, name) || (name.length === 1 && !COMMAND_KEYS.includes(name.toLowerCase()));
  const name = Object.keys(keys).find((key) => keys[key] === button.value && isKey(key));
  if (name === " ") return "space";
  if (name) return Object.hasOwn(ARROWS, name) ? ARROWS[name] : name;
  const digit = String(button.value - choice.low);
  return digit.length === 1 && digit !== button.name ? digit : null;
}

function buttonsFor(choice, keys, isOver, act) {
  return choice.options.map((button) => {
    const hint = keyHint(button, keys, choice);
    // A disabled button would drop the keyboard focus.
    const attributes = {
      type: "button",
      class: "action",
      "data-focus": `action ${button.value}`,
      "aria-disabled": String(isOver || !button.legal),
      click: () => act(button.value),
    };
    return element("button", attributes, button.name, hint && element("kbd", { "aria-hidden": "true" }, hint));
  });
}

function fieldFor(choice, name) {
  const shared = { "aria-label": name, "data-focus": name };
  if (!choice.options) {
    return element("input", { ...shared, type: "number", min: choice.low, max: choice.high, value: choice.low });
  }
  const legal = choice.options.filter((option) => option.legal);
  return element("select", shared, ...legal.map(({ value, name: text }) => element("option", { value }, text)));
}

function observationOf(actor, isMain, wasOpen) {
  const title = actor.name ? `What ${actor.name} observes` : "Observation";
  const content = show(actor.observation, title);
  if (isMain) return content;
  return element("details", { open: wasOpen }, element("summary", { "data-focus": title }, title), content);
}

// `act` is called with the number of a pressed button. Observations are folded away if there is a picture.
export function drawActors(container, actors, { keys, isOver, hasPicture, act }) {
  const focused = container.contains(document.activeElement) ? document.activeElement.dataset.focus : null;
  const wasOpen = Boolean(container.querySelector("details[open]"));
  const earlier = new Map(fieldsIn(container).map((field) => [field.dataset.focus, field.value]));
  const sole = soleChoice(actors);

  const panels = actors.map((actor) => {
    const fieldName = (index) => `${actor.name} action${actor.choices.length > 1 ? ` ${index}` : ""}`.trim();
    const controls = sole
      ? buttonsFor(sole, keys, isOver, act)
      : actor.choices.map((choice, index) => fieldFor(choice, fieldName(index)));
    return element(
      "div",
      { class: "actor" },
      actor.name ? element("h3", {}, isOver ? actor.name : `${actor.name} to act`) : null,
      observationOf(actor, !hasPicture, wasOpen),
      element("div", { class: "row", role: "group", "aria-label": `${actor.name} actions`.trim() }, ...controls),
    );
  });
  container.replaceChildren(...panels);

  for (const field of fieldsIn(container)) {
    const first = field.value;
    field.value = earlier.get(field.dataset.focus) ?? first;
    // A list has no value if the earlier one is no longer legal.
    if (field.value === "") field.value = first;
  }
  if (focused) {
    const focusable = [...container.querySelectorAll("[data-focus]")];
    const same = focusable.find((node) => node.dataset.focus === focused);
    (same ?? container.querySelector("button, select, input"))?.focus({ preventScroll: true });
  }
}

function fieldsIn(container) {
  return [...container.querySelectorAll("select, input")];
}

// For each actor, the numbers in its fields.
export function chosenMove(container) {
  return [...container.children].map((panel) =>
    fieldsIn(panel).map((field) => (field.value === "" ? null : Number(field.value))),
  );
}
