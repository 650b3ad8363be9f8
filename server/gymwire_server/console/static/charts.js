// Line charts over time, and bar plots of a vector.

import { element, shape } from "./dom.js";
import { clock, compact, rough } from "./format.js";

const WIDTH = 340;
const HEIGHT = 150;
const PLOT = { left: 46, right: WIDTH - 8, top: 10, bottom: HEIGHT - 22 };
const MAX_LABELLED_BARS = 8;
const LINE_HEIGHT = 14;

// Returns a function that maps low..high onto from..to.
function scale(low, high, from, to) {
  if (low === high) return () => (from + to) / 2;
  return (value) => from + ((value - low) / (high - low)) * (to - from);
}

function label(x, y, anchor, text, style = null) {
  return shape("text", { x, y, "text-anchor": anchor, class: style }, text);
}

function gridLines(levels, y) {
  return [...new Set(levels)].flatMap((level) => [
    shape("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(level), y2: y(level) }),
    label(PLOT.left - 6, y(level) + 4, "end", compact(level)),
  ]);
}

function canvas(description, ...parts) {
  const attributes = { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": description };
  return shape("svg", attributes, ...parts);
}

// Each point is [seconds since 1970, value].
export function drawLineChart(figure, title, allPoints, whenEmpty) {
  const points = allPoints.filter(([, value]) => Number.isFinite(value));
  const latest = allPoints.length ? rough(allPoints.at(-1)[1]) : "";
  const caption = element("figcaption", {}, `${title} `, element("strong", {}, latest));
  if (!points.length) {
    figure.replaceChildren(caption, canvas(whenEmpty, label(WIDTH / 2, HEIGHT / 2, "middle", whenEmpty)));
    return;
  }
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const [start, end] = [points[0][0], points.at(-1)[0]];
  const x = scale(start, end, PLOT.left, PLOT.right);
  const y = scale(low, high, PLOT.bottom, PLOT.top);
  const chart = canvas(
    `${title}: ${latest} at ${clock(end)}`,
    ...gridLines([low, (low + high) / 2, high], y),
    label(PLOT.left, HEIGHT - 4, "start", clock(start)),
    label(PLOT.right, HEIGHT - 4, "end", clock(end)),
    shape("polyline", { points: points.map(([time, value]) => `${x(time)},${y(value)}`).join(" ") }),
    shape("circle", { cx: x(end), cy: y(values.at(-1)), r: 3 }),
  );
  figure.replaceChildren(caption, chart);
}

// A value that is not finite is null, and gets no bar.
export function barPlot(values) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(0, ...finite), Math.max(0, ...finite)];
  const isLabelled = values.length <= MAX_LABELLED_BARS;
  const y = scale(low, high, PLOT.bottom - (isLabelled ? LINE_HEIGHT : 0), PLOT.top);
  const pitch = (PLOT.right - PLOT.left) / values.length;
  const parts = gridLines([low, high], y);
  values.forEach((value, index) => {
    const left = PLOT.left + index * pitch;
    if (value !== null) {
      const top = Math.min(y(0), y(value));
      const height = Math.max(Math.abs(y(value) - y(0)), 1);
      const tooltip = shape("title", {}, `[${index}] ${rough(value)}`);
      parts.push(shape("rect", { x: left + 0.1 * pitch, width: 0.8 * pitch, y: top, height }, tooltip));
    }
    if (isLabelled) {
      parts.push(label(left + pitch / 2, HEIGHT - 4 - LINE_HEIGHT, "middle", `[${index}]`));
      parts.push(label(left + pitch / 2, HEIGHT - 4, "middle", compact(value), "value"));
    }
  });
  if (!isLabelled) {
    parts.push(label(PLOT.left, HEIGHT - 4, "start", "[0]"));
    parts.push(label(PLOT.right, HEIGHT - 4, "end", `[${values.length - 1}]`));
  }
  return canvas(`A plot of ${values.length} numbers`, ...parts);
}
