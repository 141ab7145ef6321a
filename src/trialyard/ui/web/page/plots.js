// The plots of returns, reviews and ratings, and intervals drawn as bars.

import { h, number } from "./dom.js";

export const colour = (index) => `var(--series-${index % 9})`;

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

// Each move is a stroke from the seat's prospect before it to that after it, on a band that is the latter's interval.
export function reviewPlot({ moves, costliest, by_return: byReturn }, onPick) {
  const values = moves.flatMap(({ before, after }) => [before.value, after.value, ...(after.interval ?? [])]);
  const [least, most] = byReturn ? [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))] : [0, 1];
  const [low, high] = least < most ? [least, most] : [least - 1, most + 1];
  const x = (place, share) => `${((place + share) / moves.length) * 100}%`;
  const y = (value) => `${96 - ((value - low) / (high - low)) * 92}%`;
  const drawn = ({ tick, move, before, after }, place) =>
    h(
      "g",
      { class: tick === costliest?.tick ? "costliest" : "", onclick: () => onPick(tick) },
      h("title", `Tick ${tick}, ${move}: from ${number(before.value, 2)} to ${number(after.value, 2)}`),
      h("rect", { x: x(place, 0), width: x(0, 1), y: 0, height: "100%" }),
      after.interval && h("line.range", { x1: x(place, 0.75), x2: x(place, 0.75), y1: y(after.interval[0]), y2: y(after.interval[1]) }),
      place > 0 && h("line.between", { x1: x(place, -0.25), x2: x(place, 0.25), y1: y(moves[place - 1].after.value), y2: y(before.value) }),
      h("line", { x1: x(place, 0.25), x2: x(place, 0.75), y1: y(before.value), y2: y(after.value) }),
      h("circle", { cx: x(place, 0.75), cy: y(after.value), r: 3 }),
    );
  return h(
    "figure.plot.review",
    h("div.scale", h("span", number(high, 2)), h("span", number(low, 2))),
    h("svg", { role: "img", "aria-label": "The seat's prospects by move" }, moves.map(drawn)),
    h("div.axis", h("span", `tick ${moves[0].tick}`), h("span", `tick ${moves.at(-1).tick}`)),
  );
}

// `series` has each name's versions in order. `others` are agents with no versions, which are drawn as level lines.
export function ratingsPlot(series, others) {
  const points = series.flatMap(([, versions]) => versions);
  const values = [...points.flatMap((one) => one.rating_interval), ...others.map((one) => one.rating)];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const [first, last] = [Math.min(...points.map((one) => one.version)), Math.max(...points.map((one) => one.version))];
  const x = (one) => `${2 + ((one.version - first) / (last - first || 1)) * 96}%`;
  const y = (value) => `${98 - ((value - low) / (high - low || 1)) * 96}%`;
  const key = (text, index) => h("span.key", { style: { "--colour": colour(index) } }, text);
  const drawn = (one, before, index) =>
    h(
      "g",
      { style: { stroke: colour(index), fill: colour(index) } },
      h("title", `${one.label}: ${number(one.rating, 0)} (${one.rating_interval.map((end) => number(end, 0)).join(" to ")})`),
      h("line", { x1: x(one), x2: x(one), y1: y(one.rating_interval[0]), y2: y(one.rating_interval[1]), opacity: 0.4 }),
      before && h("line", { x1: x(before), x2: x(one), y1: y(before.rating), y2: y(one.rating) }),
      h("circle", { cx: x(one), cy: y(one.rating), r: 3 }),
    );
  const level = (one, index) => h("line", { x1: 0, x2: "100%", y1: y(one.rating), y2: y(one.rating), style: { stroke: colour(series.length + index), "stroke-dasharray": "6 3" } });
  return h(
    "figure.plot.ratings",
    h("div.scale", h("span", number(high, 0)), h("span", number(low, 0))),
    h("svg", { role: "img", "aria-label": "Ratings by version" }, others.map(level), series.flatMap(([, versions], index) => versions.map((one, place) => drawn(one, versions[place - 1], index)))),
    h("div.axis", h("span", `version ${first}`), h("span", `version ${last}`)),
    h("figcaption", [...series.map(([name]) => name), ...others.map((one) => one.label)].map(key)),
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
