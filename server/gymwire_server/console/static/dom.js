// Builds the page's elements. Text only ever becomes text nodes, so nothing from an environment is read as HTML.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      node.addEventListener(name, value);
    } else if (value !== false && value !== null && value !== undefined) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  node.append(...children.filter((child) => child !== null));
  return node;
}

// An attribute whose value is a function is a listener for the event of that name.
export function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function shape(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Writing the same text again would undo the reader's selection, and make a screen reader repeat it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Gives `container` one child for each item, in order. A child whose key is still there is kept, and with it
// the keyboard focus and any open <details>.
export function syncChildren(container, items, keyOf, create, update = () => {}) {
  const keys = items.map((item) => String(keyOf(item)));
  const wanted = new Set(keys);
  const kept = new Map();
  for (const child of [...container.children]) {
    if (wanted.has(child.dataset.key) && !kept.has(child.dataset.key)) kept.set(child.dataset.key, child);
    else child.remove();
  }
  let next = container.firstElementChild;
  items.forEach((item, index) => {
    const child = kept.get(keys[index]) ?? create(item);
    child.dataset.key = keys[index];
    if (child === next) next = next.nextElementSibling;
    else container.insertBefore(child, next);
    update(child, item);
  });
}
