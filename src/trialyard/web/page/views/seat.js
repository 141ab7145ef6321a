import { attempt, get, keepUp, post } from "../api.js";
import { drawBoard, loadBoards } from "../board.js";
import { brief, fill, h, link, number, problem, refill } from "../dom.js";
import { build } from "../form.js";
import * as saved from "../saved.js";
import { whyItEnded } from "./common.js";

const VERDICTS = { win: "You won", draw: "A draw", loss: "You lost" };

export async function seat(root, { key }, signal) {
  const path = `seats/${encodeURIComponent(key)}`;
  let [state] = await Promise.all([get(path, {}, signal), loadBoards()]);
  let deadline = null;
  const [title, headline, clock, board, moves, trouble, about] = ["div.title", "div.headline", "span.clock", "div", "div", "div", "aside.stack"].map((tag) => h(tag));
  const send = attempt(trouble, (answer) => post(path, { tick: state.tick, ...answer }));
  const act = (action) => send({ action });
  let shownRejection = null;
  headline.role = "status";
  fill(root, title, h("div.columns", h("section.card.stack", h("div.turn", headline, clock), board, moves, trouble), about));

  const tick = () => fill(clock, deadline && `${countdown(deadline - performance.now())} left`);
  const timer = setInterval(tick, 250);
  signal.addEventListener("abort", () => clearInterval(timer));

  function draw() {
    deadline = state.seconds_left && performance.now() + state.seconds_left * 1000;
    tick();
    document.title = `${state.asked ? "Your turn · " : ""}${state.seat} · Trialyard`;
    fill(title, h("h1", state.environment), h("span.muted", `You are ${state.seat} · return ${number(state.return)}`));
    headline.dataset.tone = state.end ? (state.end.outcome ?? "plain") : state.asked ? "live" : "plain";
    fill(headline, h("h2", heading(state)), state.end && h("p", whyItEnded(state.end)));
    if ("observation" in state) {
      const legal = state.legal?.map((one) => one.value) ?? null;
      const drawn = drawBoard({ ...state, legal, act: state.asked ? act : null });
      const played = !drawn.isOwn && state.action !== null && h("p.muted", "You played ", h("code", brief(state.action)), ".");
      refill(board, [state.tick, state.asked, state.action], () => [drawn.element, played]);
      refill(moves, [state.tick, state.asked, drawn.isOwn], () => state.asked && !drawn.isOwn && choices(state, act, trouble));
      if (state.asked && document.activeElement.matches("body, main")) moves.querySelector("button, input, select")?.focus({ preventScroll: true });
      if (state.asked && state.rejection && shownRejection !== state.version) {
        shownRejection = state.version;
        fill(trouble, problem(`Your last move was rejected: ${state.rejection}`));
        trouble.scrollIntoView({ block: "nearest" });
      }
    } else {
      fill(board, !state.end && h("p.loading", "You will see the game at your first turn."));
    }
    refill(about, [state.rules, state.log, state.end, state.asked], () => panels(state, () => send({ forfeit: true })));
  }

  // Whoever may open the trial may also know what went wrong with another participant.
  async function explain() {
    if (!state.end || state.end.detail || state.end.outcome || !saved.isHost()) return;
    const whole = await get("trial", { id: state.trial }, signal).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
    state.end = whole?.end ?? state.end;
  }

  await explain();
  draw();
  await keepUp(signal, async () => {
    const fresh = await get(path, { after: state.version }, signal);
    if (fresh.version !== state.version) {
      state = fresh;
      await explain();
      draw();
    }
    return 0;
  });
}

function heading(state) {
  if (state.end) return VERDICTS[state.end.outcome] ?? "The trial is over";
  if (state.asked) return "Your turn";
  if (!state.seats) return "Waiting for the others to join";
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
  const form = build(state.action_form, ["message", "object"].includes(state.action_form.root.kind) ? "" : "your move", state.rejected_action ?? undefined);
  return h("form.stack", { onsubmit: attempt(trouble, () => act(form.read())) }, form.element, h("button.primary", "Send"));
}

function panels(state, forfeit) {
  const said = state.log.map((line) => h("p", h("b", `${line.sender}: `), brief(line.content)));
  const isHost = saved.isHost();
  return [
    state.rules && h("details.card", { open: state.rules.length < 500 }, h("summary", "Rules"), h("p.prose", state.rules)),
    said.length > 0 && h("section.card.stack", h("h2", "Messages"), said),
    h(
      "div.row",
      state.asked && h("button", { onclick: () => confirm("Give up this game?") && forfeit(), "data-key": "forfeit" }, "Give up"),
      state.end && isHost && [h("a.button.primary", { href: link("start", { game: sessionStorage.getItem("game") }) }, "Play again"), h("a.button", { href: link("trial", { id: state.trial }) }, "Replay")],
    ),
  ];
}
