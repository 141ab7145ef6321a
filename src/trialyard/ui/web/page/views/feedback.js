// Giving feedback on a move, and finding the ticks that have some.

import { attempt, post } from "../api.js";
import { field, fill, h, number, refill } from "../dom.js";
import { moveText } from "./tick.js";

export function feedbackForm(id, onGiven) {
  const move = h("select", { required: true });
  const value = h("input", { type: "number", step: "any", required: true, value: 1 });
  const confidence = h("input", { type: "number", step: "any", min: 0, required: true, value: 1 });
  const [comment, sender] = [h("input"), h("input", { placeholder: "spectator" })];
  const result = h("div", { role: "status" });
  const onsubmit = attempt(result, async () => {
    const [[tick, to], name] = [JSON.parse(move.value), move.selectedOptions[0].text];
    await post("feedback", { id, tick, to, value: value.value, confidence: confidence.value, comment: comment.value, sender: sender.value });
    fill(result, h("p.muted", `Recorded for ${name}.`));
    comment.value = "";
    await onGiven();
  });
  const form = h("form.stack", { onsubmit }, field("Move", move), h("div.row", field("Value", value), field("Confidence", confidence)), field("Comment", comment), field("Your name", sender), h("button.primary", "Record"), result);
  const element = h("details.card", h("summary", "Give feedback on a move"), form);

  // While the form is open, a live game's new moves are added to it, and the chosen one stays chosen.
  function show(tick, hasMoved) {
    const made = Object.entries(tick.attempts).flatMap(([name, attempts]) => attempts.filter((one) => one.is_made).map((one) => ({ ...one, name })));
    const options = new Map(made.sort((a, b) => b.tick - a.tick).map((one) => [JSON.stringify([one.tick, one.name]), `${one.name} at tick ${number(one.tick)}: ${moveText(one).slice(0, 60)}`]));
    const chosen = element.open && !hasMoved && move.selectedOptions[0];
    if (chosen) options.set(chosen.value, chosen.text);
    refill(move, [...options], (all) => all.map(([key, text]) => h("option", { value: key }, text)));
    move.value = chosen?.value ?? options.keys().next().value;
    element.hidden = !options.size;
  }
  return { element, show };
}

export function feedbackMarks({ ticks, more }, go) {
  const mark = (tick) => h("button", { onclick: () => go(tick), "data-key": `feedback ${tick}` }, number(tick));
  return ticks.length > 0 && h("div.row.marks", { role: "group", "aria-label": "Ticks with feedback" }, h("small", "Feedback at tick"), ticks.map(mark), more > 0 && h("small", `and ${number(more)} more`));
}
