// Builds inputs from a JSON Schema. Each builder returns the element, and a function that reads its value.

import { fill, h, select, words } from "./dom.js";

export function build(schema, label, initial) {
  if (schema.properties) return object(schema, label, initial ?? {});
  if (schema.type === "object") return list(label, schema, () => pair(schema.additionalProperties), Object.fromEntries);
  if (schema.prefixItems) return fixed(schema.prefixItems, label);
  if (schema.type === "array" && schema.maxItems <= 64 && schema.minItems === schema.maxItems) {
    return fixed(Array(schema.maxItems).fill(schema.items), label);
  }
  if (schema.type === "array" && !schema.minItems) return list(label, schema, (one) => build(schema.items, schema.items.properties ? "" : "value", one), (all) => all, initial);
  return scalar(schema, label, initial);
}

const hint = (schema) => schema.description && h("small", schema.description);
const group = (label, ...children) => h(label ? "fieldset.stack" : "div.stack", label && h("legend", words(label)), children);

function scalar(schema, label, initial) {
  let input;
  let read = () => input.value; // as text, which the server reads by the field's type, so large integers stay exact
  if (schema.enum) {
    input = select({ value: initial }, schema.enum.map((name) => [name, name]));
  } else if (schema.type === "boolean") {
    input = h("input", { type: "checkbox", checked: initial === true });
    read = () => input.checked;
  } else if (schema.type === "integer" || schema.type === "number") {
    const { minimum: min, maximum: max } = schema;
    const value = initial ?? Math.min(Math.max(0, min ?? 0), max ?? Infinity);
    input = h("input", { type: "number", required: true, min, max, value, step: schema.type === "number" ? "any" : 1 });
  } else if (schema.type === "string") {
    input = h("input", { value: initial ?? "", maxlength: schema.maxLength });
  } else {
    input = h("textarea", { placeholder: "JSON", required: true, value: JSON.stringify(initial) });
    read = () => JSON.parse(input.value);
  }
  return { element: h("label.field", h("span", words(label || "value")), input, hint(schema)), read };
}

function object(schema, label, initial) {
  const names = Object.keys(schema.properties);
  const member = (name) => build(schema.properties[name], name, initial[name]);
  if (schema.minProperties) return oneOf(names, member, label);
  const parts = names.map((name) => {
    const isList = schema.properties[name].type === "array" || schema.properties[name].additionalProperties;
    return schema.required?.includes(name) || isList ? member(name) : optional(name, () => member(name), name in initial);
  });
  return {
    element: group(label, hint(schema), parts.map((part) => part.element)),
    read: () => Object.fromEntries(names.map((name, index) => [name, parts[index].read()])),
  };
}

function oneOf(names, member, label) {
  let part;
  const place = h("div");
  const show = () => fill(place, (part = member(choice.value)).element);
  const choice = select({ onchange: show }, names.map((name) => [name, words(name)]));
  show();
  return {
    element: group(label, h("label.field", h("span", "kind"), choice), place),
    read: () => ({ [choice.value]: part.read() }),
  };
}

function optional(name, make, isSet) {
  let part;
  const place = h("div");
  const show = () => fill(place, (part = box.checked ? make() : undefined)?.element);
  const box = h("input", { type: "checkbox", checked: isSet, onchange: show });
  show();
  return { element: h("div.stack", h("label.inline", box, `set ${words(name)}`), place), read: () => part?.read() };
}

function pair(schema) {
  const parts = [scalar({ type: "string" }, "key"), build(schema, "value")];
  return { element: h("div.row", parts.map((part) => part.element)), read: () => parts.map((part) => part.read()) };
}

function fixed(schemas, label) {
  const parts = schemas.map((schema, index) => build(schema, `${index}`));
  return { element: group(label, h("div.row", parts.map((part) => part.element))), read: () => parts.map((part) => part.read()) };
}

function list(label, schema, make, join, initial = []) {
  const parts = new Set();
  const rows = h("div.stack");
  const add = (value) => {
    const part = make(value);
    const onclick = () => (parts.delete(part), row.remove(), more.focus());
    const row = h("div.row.item", part.element, h("button.quiet", { type: "button", onclick }, "Remove"));
    parts.add(part);
    rows.append(row);
  };
  const more = h("button", { type: "button", onclick: () => add() }, `Add to ${words(label || "the list")}`);
  initial.forEach(add);
  return { element: group(label, hint(schema), rows, h("div", more)), read: () => join([...parts].map((part) => part.read())) };
}
