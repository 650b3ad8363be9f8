// Draws the tree of moves. Time runs to the right, and each branch has a row of its own.

import { element, shape } from "./dom.js";
import { precise } from "./format.js";

const COLUMN = 74;
const ROW = 44;
const NODE_WIDTH = 60;
const NODE_HEIGHT = 32;

// The nodes from a reset down to this one.
export function pathTo(nodes, number) {
  const path = [];
  for (let at = number; at !== null; at = nodes[at].parent) path.push(nodes[at]);
  return path.reverse();
}

// Gives each node's {column, row}. A first child stays in its parent's row.
function layOut(nodes) {
  const children = nodes.map(() => []);
  const roots = [];
  for (const node of nodes) (node.parent === null ? roots : children[node.parent]).push(node.number);
  const places = [];
  let rows = 0;
  // Depth first, so that the rows of a branch's own branches lie right below it and no lines cross.
  const waiting = roots.toReversed();
  while (waiting.length) {
    const number = waiting.pop();
    const { parent } = nodes[number];
    const continuesRow = parent !== null && children[parent][0] === number;
    places[number] = {
      column: parent === null ? 0 : places[parent].column + 1,
      row: continuesRow ? places[parent].row : rows++,
    };
    waiting.push(...children[number].toReversed());
  }
  return { places, children, rows };
}

function lineBetween(from, to) {
  const [left, top] = [from.column * COLUMN + NODE_WIDTH / 2, from.row * ROW + NODE_HEIGHT / 2];
  return `M${left} ${top}V${to.row * ROW + NODE_HEIGHT / 2}H${to.column * COLUMN}`;
}

function describe(node, column) {
  if (node.parent === null) return node.label;
  const rewards = node.rewards.map(([, reward]) => precise(reward)).join(" and ");
  return [`step ${column}: ${node.label}`, rewards && `reward ${rewards}`, node.ending].filter(Boolean).join(", ");
}

export class Tree {
  // `choose` is called with the number of a node that the user picks.
  constructor(container, choose) {
    this.container = container;
    this.choose = choose;
    this.nodes = null;
    container.addEventListener("keydown", (event) => this.moveFocus(event));
  }

  draw(nodes, current) {
    if (nodes !== this.nodes) {
      this.nodes = nodes;
      this.buttons = [];
      this.lines = shape("path");
      this.container.replaceChildren(shape("svg", { "aria-hidden": "true" }, this.lines));
    }
    const hadFocus = this.container.contains(document.activeElement);
    this.layout = layOut(nodes);
    const { places, rows } = this.layout;
    for (const node of nodes.slice(this.buttons.length)) this.addButton(node, places[node.number].column);

    const onPath = new Set(pathTo(nodes, current));
    for (const node of nodes) {
      const button = this.buttons[node.number];
      button.style.left = `${places[node.number].column * COLUMN}px`;
      button.style.top = `${places[node.number].row * ROW}px`;
      button.classList.toggle("on-path", onPath.has(node));
      button.setAttribute("aria-current", node.number === current);
      // The tree is one stop for Tab. The arrow keys move inside it.
      button.tabIndex = node.number === current ? 0 : -1;
    }
    const moves = nodes.filter((node) => node.parent !== null);
    this.lines.setAttribute("d", moves.map((node) => lineBetween(places[node.parent], places[node.number])).join(""));
    this.container.style.width = `${(Math.max(...places.map((place) => place.column)) + 1) * COLUMN}px`;
    this.container.style.height = `${rows * ROW}px`;
    this.reveal(this.buttons[current]);
    if (hadFocus) this.buttons[current].focus({ preventScroll: true });
  }

  addButton(node, column) {
    const description = describe(node, column);
    const pick = (event) => {
      this.choose(node.number);
      // After a click, the arrow keys should play again. They stay in the tree for someone who tabbed there.
      if (event.detail > 0) event.currentTarget.blur();
    };
    const attributes = { type: "button", title: description, "aria-label": description, click: pick };
    const button = element("button", attributes, node.parent === null ? node.label.split(",")[0] : node.label);
    button.classList.toggle("paid", node.rewards.some(([, reward]) => reward > 0));
    button.classList.toggle("ended", Boolean(node.ending));
    this.buttons.push(button);
    this.container.append(button);
  }

  // Scrolls the tree alone. scrollIntoView would also move the page away from the picture.
  reveal(button) {
    const box = this.container.parentElement;
    const within = (value, low, high) => Math.min(Math.max(value, low), high);
    box.scrollLeft = within(box.scrollLeft, button.offsetLeft + COLUMN - box.clientWidth, button.offsetLeft);
    box.scrollTop = within(box.scrollTop, button.offsetTop + ROW - box.clientHeight, button.offsetTop);
  }

  moveFocus(event) {
    const from = this.buttons.indexOf(event.target);
    if (from < 0 || !event.key.startsWith("Arrow") || event.altKey) return;
    event.preventDefault();
    const targets = {
      ArrowLeft: this.nodes[from].parent,
      ArrowRight: this.layout.children[from][0],
      ArrowUp: this.nearestInRow(from, -1),
      ArrowDown: this.nearestInRow(from, 1),
    };
    this.buttons[targets[event.key]]?.focus();
  }

  nearestInRow(from, offset) {
    const { places } = this.layout;
    const distance = (node) => Math.abs(places[node.number].column - places[from].column);
    const inRow = this.nodes.filter((node) => places[node.number].row === places[from].row + offset);
    return inRow.sort((a, b) => distance(a) - distance(b))[0]?.number;
  }
}
