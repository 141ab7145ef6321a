// What each actor saw and did at one tick.

import { attempt, post } from "../api.js";
import { badge, brief, code, field, fill, h, number, problem, select } from "../dom.js";
import { colour } from "../plots.js";
import { rulesText } from "../rules.js";
import { whyItEnded } from "./common.js";

const opened = new Set(); // panels stay open from tick to tick
const panel = (key, title, ...children) =>
  h("details", { open: opened.has(key), ontoggle: (event) => opened[event.target.open ? "add" : "delete"](key) }, h("summary", { "data-key": key }, title), children);

export function actorCard(actor, index, tick, present, isOver) {
  const { name } = actor;
  const of = (key) => tick[key]?.[name];
  const view = tick.views[name];
  const fact = (term, value) => [h("dt", term), h("dd", value)];
  const action = of("actions") === undefined ? (tick.asked.includes(name) ? (isOver ? "none" : "none yet") : "not asked") : [h("code", brief(of("actions"))), tick !== present && h("small", ` at tick ${tick.tick}`)];
  return h(
    "section.card.stack.actor",
    { "data-actor": name },
    h("div.turn", h("h2.key", { style: { "--colour": colour(index) } }, name, h("span.muted", ` ${[actor.label, actor.team, actor.role].filter(Boolean).join(" · ")}`)), actor.outcome && badge(actor.outcome)),
    !actor.observer && h("dl", fact("Action", action), fact("Reward", number(of("rewards"))), of("seconds") > 0.05 && fact("Took", `${number(of("seconds"), 2)} s`)),
    tick.absent?.includes(name) && h("p.muted", "It gave no action in time."),
    of("rejected") && problem(`Rejected: ${of("rejected")}`),
    of("dropped") && problem(`The trial went on without it. ${whyItEnded(of("dropped"))}`),
    (tick.unreadable ?? []).filter((one) => one.actor === name).map((one) => [problem(`Unreadable: ${one.reason}`), one.note?.requests ? note(name, one.note) : code(one.text)]),
    of("notes") !== undefined && note(name, of("notes")),
    (tick.other_notes ?? []).filter((one) => one.actor === name).map((one) => note(name, one.note)),
    (tick.feedback ?? []).filter((one) => one.actor === name).flatMap((one) => one.sources).map(opinion),
    view && panel(`observation ${name}`, view.tick === tick.tick ? "Observation" : `Observation, from tick ${view.tick}`, code(view.observation)),
  );
}

const opinion = ({ sender, value, confidence, comment }) =>
  h("p.feedback", h("b", `${sender} gave ${number(value)}`), confidence !== 1 && ` with confidence ${number(confidence)}`, comment && `: ${comment}`);

const part = (one) => (one?.image_url?.url?.startsWith?.("data:image/png;base64,") ? h("img", { src: one.image_url.url, alt: "The picture in the prompt" }) : code(one?.text ?? one));

function note(name, given) {
  if (!Array.isArray(given?.requests)) return [h("h3", "Note"), code(given)];
  const message = (one) => [h("h3", `${one?.role}`), Array.isArray(one?.content) ? one.content.map(part) : code(typeof one?.content === "string" && !one.tool_calls ? one.content : one)];
  return given.requests.map((request, index) => [
    request?.reasoning && [h("h3", "Reasoning"), code(request.reasoning)],
    request?.reply && [h("h3", "Reply"), code(request.reply)],
    request?.tool_calls?.length > 0 && [h("h3", "Tool calls"), code(request.tool_calls)],
    panel(`prompt ${name} ${index}`, request?.input_tokens ? `Prompt (${number(request.input_tokens)} tokens)` : "Prompt", [request?.prompt ?? []].flat().map(message)),
  ]);
}

export function events(tick) {
  const lines = [
    (tick.messages ?? []).map((one) => h("p", h("b", `${one.sender} to ${one.to}: `), brief(one.content))),
    (tick.refusals ?? []).map((text) => problem(`Refused: ${text}`)),
  ].flat();
  return [
    lines.length > 0 && h("section.card.stack", h("h2", "Messages"), lines),
    tick.rules && h("div.card", panel("rules", "Rules", rulesText(tick.rules))),
  ];
}

export function feedbackForm(info, { onOpen, presentTick, onGiven }) {
  const to = select({}, info.actors.map((actor) => [actor.name, actor.name]));
  const value = h("input", { type: "number", step: "any", required: true, value: 1 });
  const confidence = h("input", { type: "number", step: "any", min: 0, required: true, value: 1 });
  const [comment, sender] = [h("input"), h("input", { placeholder: "spectator" })];
  const result = h("div", { role: "status" });
  const onsubmit = attempt(result, async () => {
    const tick = presentTick();
    await post("feedback", { id: info.id, tick, to: to.value, value: value.value, confidence: confidence.value, comment: comment.value, sender: sender.value });
    fill(result, h("p.muted", `Recorded for tick ${tick}.`));
    comment.value = "";
    await onGiven();
  });
  return h(
    "details.card",
    { ontoggle: (event) => event.target.open && onOpen() },
    h("summary", "Give feedback on this tick"),
    h("form.stack", { onsubmit }, h("div.row", field("To", to), field("Value", value), field("Confidence", confidence)), field("Comment", comment), field("Your name", sender), h("button.primary", "Record"), result),
  );
}
