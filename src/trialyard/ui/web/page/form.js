// Builds inputs from a space's description, which web/forms.py writes.
// Each builder returns its element, and `read(path)`, which gives the value or throws an error that names the field.

import { brief, fill, h, select, words } from "./dom.js";
import { Mistake, scalar } from "./inputs.js";

// With no `initial`, each field starts as is usual for it.
export function build({ root, messages }, label, initial) {
  const { element, read } = part(root, label, initial, messages);
  return { element, read: () => read("") };
}

export const hasInputs = ({ root, messages }) => (messages[root.name] ?? root).fields?.length !== 0;

// `around` names the messages that it lies in.
function part(form, label, initial, messages, around = []) {
  const { name } = form;
  if (form.kind === "message") form = { ...messages[name], about: form.about || messages[name].about, isRepeat: around.includes(name) };
  const within = (inner, innerLabel, value) => part(inner, innerLabel, value, messages, name ? [...around, name] : around);
  return ({ object, list, map, tuple }[form.kind] ?? scalar)(form, label, initial, within);
}

const hint = (form) => form.about && h("small", form.about);
const group = (label, ...children) => h(label ? "fieldset.stack" : "div.stack", label && h("legend", words(label)), children);
const below = (path, name) => (path ? `${path}.${name}` : name);

function object(form, label, initial, within) {
  const given = (field) => (initial && Object.hasOwn(initial, field.name) && !(field.unset_as_null && initial[field.name] === null) ? initial[field.name] : undefined);
  const isSet = (field) => (initial ? given(field) !== undefined : field.usual && !form.isRepeat);
  const member = (field) => {
    const { element, read } = within(field.form, field.name, given(field));
    return { element, read: (path) => [[field.name, read(below(path, field.name))]] };
  };
  const parts = [...Map.groupBy(form.fields, (field) => field.oneof ?? field).values()].map((fields) => {
    // A new message opens its first member, unless it lies within itself, where that might never end.
    if (fields[0].oneof) return oneOf(fields, initial ? fields.find(isSet) : !form.isRepeat && fields[0], member);
    return fields[0].optional ? optional(fields[0], isSet(fields[0]), member) : member(fields[0]);
  });
  return {
    element: group(label, hint(form), parts.map((one) => one.element)),
    read: (path) => Object.fromEntries(parts.flatMap((one) => one.read(path))),
  };
}

// Members are built when they are first shown, since a message may hold itself. They keep their entries.
function switcher(member) {
  const [place, made] = [h("div"), new Map()];
  let shown;
  function show(field) {
    if (field && !made.has(field)) made.set(field, member(field));
    fill(place, (shown = made.get(field))?.element);
  }
  return { place, show, read: (path) => shown?.read(path) };
}

function oneOf(fields, chosen, member) {
  const { place, show, read } = switcher(member);
  const onchange = () => show(fields.find((field) => field.name === choice.value));
  const choice = select({ onchange, value: chosen?.name ?? "" }, [...fields.map(({ name }) => [name, words(name)]), ["", "(none)"]]);
  onchange();
  return { element: h("div.stack", h("label.field", h("span", words(fields[0].oneof)), choice), place), read: (path) => read(path) ?? [] };
}

function optional(field, isSet, member) {
  const { place, show, read } = switcher(member);
  const onchange = () => show(box.checked && field);
  const box = h("input", { type: "checkbox", checked: isSet, onchange });
  onchange();
  return {
    element: h("div.stack", h("label.inline", box, `set ${words(field.name)}`), place),
    read: (path) => read(path) ?? (field.unset_as_null ? [[field.name, null]] : []),
  };
}

function tuple(form, label, initial, within) {
  const parts = form.items.map((item, index) => within(item, `${index}`, initial?.[index]));
  return {
    element: group(label, hint(form), h("div.row", parts.map((one) => one.element))),
    read: (path) => parts.map((one, index) => one.read(`${path}[${index}]`)),
  };
}

function list(form, label, initial, within) {
  const isGroup = ["message", "object"].includes(form.item.kind);
  const { element, parts } = rows(form, label, initial ?? Array(Math.min(form.rows, 64)).fill(undefined), (value) => within(form.item, isGroup ? "" : "value", value));
  return { element, read: (path) => [...parts].map((one, index) => one.read(`${path}[${index}]`)) };
}

function map(form, label, initial, within) {
  const { element, parts } = rows(form, label, Object.entries(initial ?? {}), ([text, value] = []) => {
    const pair = { key: within(form.key, "key", form.key.kind === "boolean" ? text === "true" : text), value: within(form.value, "value", value) };
    return { element: h("div.row", pair.key.element, pair.value.element), ...pair };
  });
  function read(path) {
    const entries = new Map();
    for (const row of parts) {
      const written = row.key.read(`a key of ${path || "the map"}`);
      const key = String(form.key.kind === "integer" ? BigInt(written) : written);
      if (entries.has(key)) throw new Mistake(row.element, `${path || "the map"} has the key ${brief([key]).slice(1, -1)} twice`);
      entries.set(key, row.value.read(`${path}[${key}]`));
    }
    return Object.fromEntries(entries);
  }
  return { element, read };
}

function rows(form, label, initial, make) {
  const [parts, place] = [new Set(), h("div.stack")];
  function add(value) {
    const made = make(value);
    const onclick = () => (parts.delete(made), row.remove(), more.focus());
    const row = h("div.row.item", made.element, h("button.quiet", { type: "button", onclick }, "Remove"));
    parts.add(made);
    place.append(row);
    return row;
  }
  const more = h("button", { type: "button", onclick: () => add().querySelector("input, select, textarea, button").focus() }, `Add to ${words(label || "the list")}`);
  for (const value of initial) add(value);
  return { element: group(label, hint(form), place, h("div", more)), parts };
}
