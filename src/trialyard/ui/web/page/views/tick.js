// What each actor last saw and did at one tick, and what has been said.

import { badge, brief, code, fill, h, number, problem, refill } from "../dom.js";
import { colour } from "../plots.js";
import { rulesText } from "../rules.js";
import { conversation } from "../talk.js";
import { whyItEnded } from "./common.js";

const opened = new Set(); // panels stay open from tick to tick
const panel = (key, title, ...children) =>
  h("details", { open: opened.has(key), ontoggle: (event) => opened[event.target.open ? "add" : "delete"](key) }, h("summary", { "data-key": key }, title), children);

export const moveText = (attempt) => attempt.action_text || ("action" in attempt ? brief(attempt.action) : "no action");

// Each part is drawn again only when it changes, so that a long reply can be read while the game goes on.
export function actorCard(index) {
  const [title, moves, rest] = ["div.turn", "div.stack", "div.stack"].map((tag) => h(tag));
  const element = h("section.card.stack.actor", title, moves, rest);
  function show(info, tick) {
    const actor = info.actors[index];
    const { name } = actor;
    const attempts = tick.attempts[name];
    const isUnanswered = tick.asked.includes(name) && !attempts.some((one) => one.tick === tick.tick && ("action" in one || one.is_absent));
    const state = isUnanswered && !info.end && tick.tick === info.last_tick ? badge("to move", "live") : actor.outcome && badge(actor.outcome);
    element.dataset.actor = name;
    fill(title, h("h2.key", { style: { "--colour": colour(index) } }, name, h("span.muted", ` ${[actor.label, actor.team, actor.role].filter(Boolean).join(" · ")}`)), h("span.row", !actor.observer && h("small", `return ${number(tick.returns[name])}`), state));
    refill(moves, attempts, () => attempts.map((one, place) => attemptOf(`${name} ${place}`, one)));
    const own = (list) => (list ?? []).filter((one) => one.actor === name);
    const hasAnswered = attempts.at(-1)?.tick === tick.tick;
    const [reward, feedback] = hasAnswered ? [0, []] : [tick.rewards[name], own(tick.feedback)];
    const view = tick.views[name];
    const gaveNone = isUnanswered && Boolean(info.end);
    const [openCalls, errors] = [tick.open_calls, tick.standard_errors].map((bySeat) => Object.hasOwn(bySeat, name) && bySeat[name]);
    refill(rest, [gaveNone, reward, feedback, tick.dropped?.[name], own(tick.other_notes), openCalls, errors, view?.tick], () => [
      gaveNone && h("p.muted", "It was asked at this tick, and gave no action."),
      Boolean(reward) && h("p", `A reward of ${number(reward)} at this tick.`),
      tick.dropped?.[name] && problem(`The trial went on without it. ${whyItEnded(tick.dropped[name])}`),
      calls(`${name} open`, openCalls),
      errors && [h("h3", "Standard error"), code(errors)],
      own(tick.other_notes).map((one) => note(name, one.note)),
      feedback.flatMap((one) => one.sources).map(opinion),
      view && panel(`observation ${name}`, `Observation at tick ${number(view.tick)}`, code(view.observation)),
    ]);
  }
  return { element, show };
}

function attemptOf(key, attempt) {
  const unreadable = (one, place) => h("div.stack.attempt", calls(`${key} ${place}`, one.calls), one.note?.requests?.length ? note(`${key} ${place}`, one.note) : code(one.text), problem(`Unreadable: ${one.reason}`));
  const facts = [` at tick ${number(attempt.tick)}`, attempt.reward !== null && ` · reward ${number(attempt.reward)}`, Array.isArray(attempt.reward_vector) && ` (${attempt.reward_vector.flat(Infinity).map((one) => number(one)).join(", ")})`, attempt.seconds > 0.05 && ` · ${number(attempt.seconds, 2)} s`];
  const move = ("action" in attempt || attempt.is_absent) && h("p.move", h("code", { title: "action" in attempt && brief(attempt.action) }, moveText(attempt)), h("small", facts));
  return [
    attempt.unreadable.map(unreadable),
    h(
      "div.stack.attempt",
      move,
      attempt.is_absent && h("p.muted", "It gave no action in time."),
      attempt.failure ? problem(`It failed: ${attempt.failure}`) : attempt.final && h("p.muted", "It ended the conversation."),
      attempt.rejection && problem(`Rejected: ${attempt.rejection}`),
      calls(key, attempt.calls),
      "note" in attempt && note(key, attempt.note),
      attempt.feedback.map(opinion),
    ),
  ];
}

const opinion = ({ sender, value, confidence, comment }) =>
  h("p.feedback", h("b", `${sender} gave ${number(value)}`), confidence !== 1 && ` with confidence ${number(confidence)}`, comment && `: ${comment}`);

const part = (one) => (one?.image_url?.url?.startsWith?.("data:image/png;base64,") ? h("img", { src: one.image_url.url, alt: "The picture in the prompt" }) : code(one?.text ?? one));

function note(key, given) {
  if (!Array.isArray(given?.requests)) return [h("h3", "Note"), code(given)];
  return given.requests.map((request, index) => exchange(`${key} ${index}`, request));
}

// The calls that an agent has sent through the gateway, each with the tries that failed.
function calls(key, notes) {
  return (notes || []).map(({ model, requests, failed_requests: failed = [] }, place) => {
    const tries = [...failed, ...requests];
    const total = (name) => tries.reduce((sum, one) => sum + (Number(one[name]) || 0), 0);
    const facts = [
      total("input_tokens") && `${number(total("input_tokens"))} tokens in and ${number(total("output_tokens"))} out`,
      total("cost") && `cost ${number(total("cost"), 6)}`,
      total("seconds") > 0.05 && `${number(total("seconds"), 2)} s`,
      total("cache_hit") && "from the cache",
      total("cut_short") && "cut off by the token cap",
    ];
    const shown = tries.map((one, index) => [one.error && problem(`Failed: ${one.error}`), exchange(`${key} call ${place} ${index}`, one)]);
    return h("div.stack.call", h("p", "Asked ", h("code", brief(model)), h("small", facts.filter(Boolean).map((fact) => ` · ${fact}`))), shown);
  });
}

function exchange(key, request) {
  const message = (one) => [h("h3", `${one?.role}`), Array.isArray(one?.content) ? one.content.map(part) : code(typeof one?.content === "string" && !one.tool_calls ? one.content : one)];
  return [
    request?.reasoning && [h("h3", "Reasoning"), code(request.reasoning)],
    request?.reply && [h("h3", "Reply"), code(request.reply)],
    request?.tool_calls?.length > 0 && [h("h3", "Tool calls"), code(request.tool_calls)],
    panel(`prompt ${key}`, request?.input_tokens ? `Prompt (${number(request.input_tokens)} tokens)` : "Prompt", [request?.prompt ?? []].flat().map(message)),
  ];
}

export function talk(lines, earlier, go) {
  const more = earlier !== null && h("button", { onclick: () => go(earlier) }, `Go to the earlier talk, at tick ${number(earlier)}`);
  return lines.length > 0 && h("section.card.stack", h("h2", "Conversation"), more, conversation(lines));
}

export const refusals = (texts) => texts.map((text) => problem(`Refused: ${text}`));
export const rules = (drawn) => drawn && h("div.card", panel("rules", "Rules", rulesText(drawn)));
