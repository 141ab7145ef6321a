// The plot of returns, and intervals drawn as bars.

import { h, number } from "./dom.js";

export const colour = (index) => `var(--series-${index % 5})`;

export function returnsPlot({ ticks, returns }, actors, present, onPick) {
  const series = Object.entries(returns);
  const colourOf = (name) => colour(actors.findIndex((actor) => actor.name === name));
  const values = series.flatMap(([, totals]) => totals);
  const low = values.reduce((a, b) => Math.min(a, b), 0);
  const high = values.reduce((a, b) => Math.max(a, b), low ? 0 : Math.max(...values.slice(-1), 0) || 1);
  const last = ticks.at(-1) || 1;
  const x = (tick) => (tick / last) * 100;
  const y = (value) => 96 - ((value - low) / (high - low)) * 92;
  const steps = (totals) => totals.map((total, index) => `${index ? "H" : "M"}${x(ticks[index])}${index ? "V" : ","}${y(total)}`).join("");
  const onclick = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    onPick(Math.round(((event.clientX - box.left) / box.width) * last));
  };
  return h(
    "figure.plot",
    h("div.scale", h("span", number(high, 2)), h("span", number(low, 2))),
    h(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": "Returns by tick", onclick },
      h("line.zero", { x1: 0, x2: 100, y1: y(0), y2: y(0) }),
      h("line.cursor", { x1: x(present), x2: x(present), y1: 0, y2: 100 }),
      series.map(([name, totals], index) => h("path", { d: steps(totals), style: { stroke: colourOf(name), "stroke-dasharray": index % 2 ? "6 3" : "none" } })),
    ),
    h("figcaption", series.map(([name, totals]) => h("span.key", { style: { "--colour": colourOf(name) } }, `${name} ${number(totals.at(-1))}`))),
  );
}

// `scale` is the range that all the bars of a table share, and `mark` a line to compare with.
export function interval(value, bounds, [low, high], mark, digits) {
  if (value === null || !bounds) return "–";
  const at = (one) => `${((one - low) / (high - low || 1)) * 100}%`;
  return h(
    "div.interval",
    h("span", h("b", number(value, digits)), h("small", ` (${number(bounds[0], digits)} to ${number(bounds[1], digits)})`)),
    h(
      "svg",
      { "aria-hidden": true },
      h("line.zero", { x1: 0, x2: "100%", y1: 8, y2: 8 }),
      h("line.zero", { x1: at(mark), x2: at(mark), y1: 0, y2: 16 }),
      h("line.range", { x1: at(bounds[0]), x2: at(bounds[1]), y1: 8, y2: 8 }),
      h("circle", { cx: at(value), cy: 8, r: 4 }),
    ),
  );
}
