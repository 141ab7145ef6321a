// The inputs of single values. One that is left alone gives back exactly what it was given, which a browser would not:
// it rewrites line ends, for one. Numbers are read as text, so that large integers stay exact.

import { brief, h, select, words } from "./dom.js";

// What is wrong with an entry, and where it is.
export class Mistake extends Error {
  constructor(element, message) {
    super(message);
    this.element = element;
  }
}

export function scalar(form, label, given) {
  const initial = given === undefined ? form.default : given;
  const { input, parse } = { enum: choice, boolean: flag, integer: number, number, string: text, json }[form.kind](form, initial);
  const state = () => (input.type === "checkbox" ? input.checked : input.value);
  const untouched = state();
  function read(path) {
    if (initial !== undefined && state() === untouched) return initial;
    return parse((problem) => {
      throw new Mistake(input, `${path || label || "the value"} ${problem}`);
    });
  }
  return { element: h("label.field", h("span", words(label || "value")), input, form.about && h("small", form.about)), read };
}

function choice({ values }, initial) {
  const all = initial === undefined || values.includes(initial) ? values : [...values, initial];
  const input = select({}, all.map((one) => [brief(one), brief(one)]));
  input.selectedIndex = Math.max(0, all.indexOf(initial));
  return { input, parse: () => all[input.selectedIndex] };
}

function flag(_form, initial) {
  const input = h("input", { type: "checkbox", checked: initial === true });
  return { input, parse: () => input.checked };
}

function number({ kind, min, max }, initial) {
  const [low, high] = [min ?? -Infinity, max ?? Infinity];
  const value = String(initial ?? Math.min(Math.max(0, low), high));
  // A phone's number pad has no minus sign.
  const input = h("input", { value, inputmode: low < 0 ? null : kind === "integer" ? "numeric" : "decimal", autocomplete: "off" });
  function parse(refuse) {
    const written = input.value.trim();
    if (kind === "integer" ? !/^[-+]?\d+$/.test(written) : !/^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|Infinity)$/i.test(written)) {
      refuse(`is a ${kind === "integer" ? "whole " : ""}number, not '${written}'`);
    }
    if (Number(written) < low) refuse(`is at least ${low}, not ${written}`);
    if (Number(written) > high) refuse(`is at most ${high}, not ${written}`);
    return written;
  }
  return { input, parse };
}

// Enter sends the form, and Shift+Enter begins a new line.
export function textBox(attributes) {
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) input.form.querySelector("button:not([type=button])").click();
  }
  const input = h("textarea", { rows: 1, onkeydown, ...attributes });
  return input;
}

function text({ example }, initial) {
  const input = textBox({ value: initial ?? "", placeholder: example });
  return { input, parse: () => input.value };
}

function json(_form, initial) {
  const input = h("textarea", { placeholder: "JSON", value: JSON.stringify(initial) });
  function parse(refuse) {
    try {
      return JSON.parse(input.value);
    } catch (error) {
      return refuse(`is written in JSON: ${error.message}`);
    }
  }
  return { input, parse };
}
