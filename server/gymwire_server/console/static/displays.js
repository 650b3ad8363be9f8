// Shows an observation or a rendering, as displays.py has described it.

import { barPlot } from "./charts.js";
import { element } from "./dom.js";

function captioned(content, caption) {
  return element("figure", {}, content, caption ? element("figcaption", { class: "quiet" }, caption) : null);
}

export function show(display, description, asText = false) {
  if (display.kind === "group") {
    const parts = display.parts.map((part) =>
      element("div", { class: "part" }, element("h4", {}, part.name), show(part, part.name, asText)),
    );
    return element("div", {}, ...parts);
  }
  if (display.kind === "problem") return element("p", { class: "quiet" }, display.text);
  if (display.kind === "text" || asText) return element("pre", {}, display.text);
  if (display.kind === "plot") return captioned(barPlot(display.values), display.caption);
  // An observation has few pixels, which should stay sharp when it is enlarged.
  const style = display.caption ? "picture pixels" : "picture";
  return captioned(element("img", { class: style, src: display.url, alt: description }), display.caption);
}
