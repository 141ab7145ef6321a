// A seat in a task with tools: its conversation so far, a box for a message, and a form for each tool.

import { attempt } from "../api.js";
import { field, h } from "../dom.js";
import { build } from "../form.js";
import { textBox } from "../inputs.js";
import { conversation } from "../talk.js";

export function transcript({ conversation: lines, seat, seats }) {
  const other = seats.find((name) => name !== seat) ?? "task";
  const sender = ({ kind, tool }) => ({ heard: other, result: `result of ${tool}`, error: `error of ${tool}` })[kind] ?? seat;
  return h("div.chat", conversation(lines.map((line) => ({ sender: sender(line), content: line.text })), seat));
}

// `send` takes a reply's `action`, or a `tool` and its `arguments`.
export function replies({ tool_forms: tools, seats }, send, trouble) {
  const text = textBox({ required: true });
  const label = seats.length > 1 ? "Your message" : "Your final answer";
  const message = h("form.stack", { onsubmit: attempt(trouble, () => send({ action: text.value })) }, field(label, text), h("button.primary", "Send"));
  function toolForm({ name, description, form }) {
    const inputs = build(form, "");
    const onsubmit = attempt(trouble, () => send({ tool: name, arguments: inputs.read() }));
    return h("details", { name: "tool" }, h("summary", h("code", name)), h("form.stack", { onsubmit }, h("small.prose", description), inputs.element, h("button", `Call ${name}`)));
  }
  return h("div.stack", message, tools.length > 0 && h("fieldset.stack", h("legend", "Tools"), tools.map(toolForm)));
}
