// A square grid of buttons, for a board that has too many to tab through: it is one tab stop, and arrow keys move in it.

import { h } from "./dom.js";

const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

// Returns the element, and each button by its name, such as "e4". Without `choose` it can only be looked at.
export function grid(columns, rows, choose) {
  const button = (name) => h("button", { "data-key": name, tabindex: -1, onclick: () => choose?.(name) });
  const lines = rows.map((row) => columns.map((column) => button(column + row)));
  const all = lines.flat();
  function onkeydown(event) {
    if (!(event.key in STEPS)) return;
    const [place, [down, right]] = [all.indexOf(event.target), STEPS[event.key]];
    lines[Math.floor(place / columns.length) + down]?.[(place % columns.length) + right]?.focus();
    event.preventDefault();
  }
  const onfocusin = ({ target }) => all.forEach((one) => (one.tabIndex = one === target ? 0 : -1));
  if (choose) lines.at(-1)[0].tabIndex = 0;
  const label = (text) => h("small", { "aria-hidden": true }, text);
  const attributes = { role: "group", "aria-label": "Board", style: { "--size": columns.length }, ...(choose && { onkeydown, onfocusin }) };
  const element = h("div.grid", attributes, lines.map((line, index) => [label(rows[index]), line]), label(""), columns.map(label));
  return { element, buttons: new Map(all.map((one) => [one.dataset.key, one])) };
}
