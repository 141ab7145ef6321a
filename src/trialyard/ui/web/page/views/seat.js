// One person's seat in a trial.

import { attempt, get, keepUp, post } from "../api.js";
import { drawBoard, loadBoards } from "../board.js";
import { field, fill, h, link, number, problem, refill } from "../dom.js";
import { build } from "../form.js";
import { gestureOver } from "../gestures.js";
import { textBox } from "../inputs.js";
import { rulesText } from "../rules.js";
import * as saved from "../saved.js";
import { conversation } from "../talk.js";
import { replies, transcript } from "./chat.js";
import { whyItEnded } from "./common.js";

const VERDICTS = { win: "You won", draw: "A draw", loss: "You lost" };

export async function seat(root, { key }, signal) {
  const path = `seats/${encodeURIComponent(key)}`;
  let [state] = await Promise.all([get(path, {}, signal), loadBoards(), gestureOver()]);
  let [deadline, answered, explained] = [null, null, null];
  const [title, headline, clock, board, moves, trouble, rules, exits] = ["div.title", "div.headline", "span.clock", "div", "div", "div", "div", "div.row"].map((tag) => h(tag));
  const talk = messages(path);
  const giveUp = attempt(trouble, () => confirm("Give up this game?") && post(path, { forfeit: true }));
  const send = attempt(trouble, async (body) => {
    await post(path, body);
    answered = body.tick;
  });
  const answer = (body) => answered === state.tick || send({ tick: state.tick, ...body });
  const act = (action) => answer({ action });
  headline.role = "status";
  fill(root, title, h("div.columns", h("section.card.stack", h("div.turn", headline, clock), board, moves, trouble), h("aside.stack", rules, talk.element, exits)));

  const showClock = () => fill(clock, deadline && `${countdown(deadline - performance.now())} left`);
  const timer = setInterval(showClock, 250);
  signal.addEventListener("abort", () => clearInterval(timer));

  function draw() {
    deadline = state.seconds_left && performance.now() + state.seconds_left * 1000;
    showClock();
    document.title = `${state.asked ? "Your turn · " : ""}${state.seat} · Trialyard`;
    fill(title, h("h1", state.environment), h("span.muted", `You are ${state.seat} · return ${number(state.return)}`));
    headline.dataset.tone = state.end ? (state.end.outcome ?? "plain") : state.asked ? "live" : "plain";
    fill(headline, h("h2", heading(state)), state.end && h("p", whyItEnded(state.end)));
    if ("observation" in state) drawTurn();
    else fill(board, !state.end && !state.has_left && h("p.loading", "You will see the game at your first turn."));
    refill(rules, state.rules, () => state.rules && h("details.card", { open: state.rules.length < 700 }, h("summary", "Rules"), rulesText(state.rules)));
    refill(exits, [state.end, state.finished, state.has_left], () => waysOut(state, giveUp));
    talk.show(state);
  }

  function drawTurn() {
    const [legal, names] = ["value", "text"].map((part) => state.legal?.map((one) => one[part]) ?? null);
    const drawn = drawBoard({ ...state, legal, names, playing: true, act: state.asked ? act : null });
    const played = !drawn.isOwn && state.action !== null && h("p.muted", "You played ", h("code", state.action_text), ".");
    const isChat = state.conversation && !drawn.isOwn;
    refill(board, [state.tick, state.asked, state.action], () => (isChat ? transcript(state) : [drawn.element, played]));
    refill(moves, [state.tick, state.asked, drawn.isOwn], () => state.asked && !drawn.isOwn && (isChat ? replies(state, answer, trouble) : choices(state, act, trouble)));
    if (!state.asked) return;
    const first = "textarea, input, select, button:not([aria-disabled=true], [tabindex='-1']), button[tabindex='0']";
    if (document.activeElement.matches("body, main")) (moves.querySelector(first) ?? board.querySelector(first))?.focus({ preventScroll: true });
    if (state.rejection && explained !== state.tick) {
      explained = state.tick;
      fill(trouble, problem(`Your last move was rejected: ${state.rejection}`));
      trouble.scrollIntoView({ block: "nearest" });
    }
  }

  // Whoever may open the trial may also know what went wrong with another participant.
  async function addDetail() {
    if (!state.end || state.end.detail || state.end.outcome || !saved.isHost()) return;
    const whole = await get("trial", { id: state.trial }, signal).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
    state.end = whole?.end ?? state.end;
  }

  await addDetail();
  draw();
  await keepUp(signal, async () => {
    const fresh = await get(path, { after: state.version }, signal);
    if (fresh.version === state.version) return 0;
    if (fresh.asked && fresh.tick !== state.tick) await gestureOver();
    state = fresh;
    await addDetail();
    draw();
    return 0;
  });
}

function heading(state) {
  if (state.end) return VERDICTS[state.end.outcome] ?? "The trial is over";
  if (state.has_left) return "You have left";
  if (state.asked) return "Your turn";
  if (!state.seats) return "Waiting for the game to begin";
  if (state.finished) return "You are out of the game";
  const others = state.seats.filter((name) => name !== state.seat);
  return others.length > 1 ? "Waiting for the others" : `Waiting for ${others[0] ?? "the game"}`;
}

function countdown(milliseconds) {
  const seconds = Math.max(0, Math.ceil(milliseconds / 1000));
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

function choices(state, act, trouble) {
  if (state.legal?.length) {
    return h("div.row.moves", { role: "group", "aria-label": "Legal actions" }, state.legal.map((one) => h("button", { onclick: () => act(one.value), "data-key": one.text }, one.text)));
  }
  const hasFields = ["message", "object"].includes(state.action_form.root.kind);
  const form = build(state.action_form, hasFields ? "" : "your move", state.rejected_action ?? undefined);
  const named = state.action_names.map((name) => h("button", { onclick: () => act(name), "data-key": name }, name));
  return h("div.stack", h("div.row.moves", named), h("form.stack", { onsubmit: attempt(trouble, () => act(form.read())) }, form.element, h("button.primary", "Send")));
}

function messages(path) {
  const [log, trouble, to, text] = [h("div"), h("div"), h("select"), textBox({ required: true })];
  const onsubmit = attempt(trouble, async () => {
    await post(path, { say: text.value, to: to.value });
    text.value = "";
  });
  const form = h("form.stack", { onsubmit }, h("div.row", field("Message", text), field("To", to)), h("button", "Send message"), trouble);
  const element = h("details.card", { hidden: true }, h("summary", "Messages"), h("div.stack", log, form));
  function show({ seat, log: lines, others = [], end, tool_forms: isChat }) {
    form.hidden = Boolean(end || isChat) || !others.length;
    element.hidden = !lines.length && form.hidden;
    refill(to, others, () => [h("option", { value: "*" }, "everyone"), others.map((name) => h("option", name))]);
    refill(log, lines, () => lines.length > 0 && (element.open = true) && conversation(lines, seat));
  }
  return { element, show };
}

function waysOut(state, giveUp) {
  if (!state.end) return !state.finished && !state.has_left && h("button", { onclick: giveUp, "data-key": "forfeit" }, "Give up");
  const setup = saved.setupOf(state.trial); // a fork's has its parent's id
  const again = setup?.id ? link("trial", { id: setup.id, tick: setup.tick, again: state.trial }) : link("start", setup ? { again: state.trial } : { game: state.environment });
  return saved.isHost() && [h("a.button.primary", { href: again }, "Play again"), h("a.button", { href: link("trial", { id: state.trial }) }, "Replay")];
}
