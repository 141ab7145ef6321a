// Builds elements. Strings only ever become text nodes, which is what keeps users' text from being markup.

const SVG = new Set(["svg", "g", "path", "line", "circle", "rect", "polyline", "text", "ellipse", "title"]);
const SHOWN_AT_EACH_END = 30000;

// h("button.primary", { onclick }, "Go"). The attributes may be left out.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  element.classList.add(...classes);
  fill(element, children);
  for (const [key, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || (value === false && !key.startsWith("aria-"))) continue;
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (key === "class") element.classList.add(...value.split(" ").filter(Boolean));
    else if (key === "value") element.value = value;
    else element.setAttribute(key, value === true && !key.startsWith("aria-") ? "" : value);
  }
  return element;
}

// Replaces what an element holds. The keyboard's focus stays with whatever has the same data-key.
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset?.key;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

// Like fill, but only when the data has changed, so that selections and open panels survive a poll.
export function refill(element, data, draw) {
  const drawn = JSON.stringify(data);
  if (element.drawn === drawn) return;
  element.drawn = drawn;
  fill(element, draw(data));
}

export const link = (page, query = {}) => `#/${page}?${search(query)}`.replace(/\?$/, "");
export const search = (query) =>
  new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)).toString();

export const number = (value, digits = 3) =>
  typeof value === "number" ? value.toLocaleString("en", { maximumFractionDigits: digits }) : (value ?? "–");
export const words = (name) => name.replaceAll("_", " ");
const spaced = (text) => text.replace(/"(?:[^"\\]|\\.)*"|[,:]/g, (found) => (found.length > 1 ? found : `${found} `));
export const brief = (value) => (typeof value === "string" ? value : spaced(JSON.stringify(value)));
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const badge = (text, tone = text) => h("span.badge", { "data-tone": tone }, words(text));
export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const empty = (title, ...advice) => h("div.empty", h("h2", title), h("p", advice));
// A quoted name at its start keeps its case.
export const problem = (text) => h("p.problem", { role: "alert", class: /^[a-z]/.test(text) ? "sentence" : "" }, text);
export const loading = () => h("p.loading", { role: "status" }, "Loading…");
export const select = (attributes, options) =>
  h("select", attributes, options.map((one) => h("option", { value: one[0] }, one[1])));

export function table(headings, rows) {
  const cells = (row) => row.map((cell, column) => h("td", { "data-label": headings[column] }, cell));
  return h(
    "table",
    h("thead", h("tr", headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", rows.map((row) => h("tr", cells(row)))),
  );
}

// Lists and mappings are indented only where they are too long for a line.
export function json(value, indent = "") {
  const line = JSON.stringify(value) ?? "null";
  if (line.length < 60 || typeof value !== "object") return brief(value && typeof value === "object" ? value : line);
  const isList = Array.isArray(value);
  if (isList && typeof value[0] !== "object") return brief(value);
  const rows = Object.entries(value).map(([key, one]) => `${indent}  ${isList ? "" : `${key}: `}${json(one, `${indent}  `)}`);
  return `${isList ? "[" : "{"}\n${rows.join(",\n")}\n${indent}${isList ? "]" : "}"}`;
}

// A very long text is slow to lay out, so its middle waits for a click. Its end stays, which is where a reply's move is.
export function code(value) {
  const text = typeof value === "string" ? value : json(value);
  if (text.length <= 3 * SHOWN_AT_EACH_END) return h("pre", { tabindex: 0 }, text);
  const rest = h("button", { onclick: () => (fill(element, text), element.focus({ preventScroll: true })) }, `Show ${number(text.length - 2 * SHOWN_AT_EACH_END)} more characters`);
  const element = h("pre", { tabindex: 0 }, text.slice(0, SHOWN_AT_EACH_END), "\n", rest, "\n", text.slice(-SHOWN_AT_EACH_END));
  return element;
}
