// One trial, live or replayed.

import { attempt, get, keepUp, post } from "../api.js";
import { loadBoards } from "../board.js";
import { brief, empty, fill, h, link, number, problem, refill, select, when } from "../dom.js";
import { returnsPlot } from "../plots.js";
import * as saved from "../saved.js";
import { ownSeats, seatLinks, status, whyItEnded } from "./common.js";
import { feedbackForm, feedbackMarks } from "./feedback.js";
import { forkForm } from "./fork.js";
import { playback } from "./playback.js";
import { review } from "./review.js";
import { stage } from "./stage.js";
import { actorCard, refusals, rules, talk } from "./tick.js";

export async function trial(root, { id, tick: wanted, again }, signal) {
  let [info] = await Promise.all([get("trial", { id }, signal), loadBoards()]);
  if (!info.end && info.actors.length > 1 && Object.keys(saved.ownKeys(id)).length) await warnOfSecrets(root, id);
  let [shown, hasMoved] = [null, false];
  const [title, facts, offers, marks, said, reviewed, refused, rulesCard, plot, trouble, refusal] = Array.from({ length: 11 }, () => h("div.stack"));
  const label = h("output.position");
  const seats = select({ "aria-label": "Whose view", onchange: () => shown && drawTick() }, [["", "Latest view"], ...info.actors.map((actor) => [actor.name, `${actor.name}'s view`])]);
  const board = stage(id, signal);
  const controls = playback(info, wanted, signal, () => ((hasMoved = true), fetchTick()));
  const cards = info.actors.map((_, index) => actorCard(index));
  const feedback = feedbackForm(id, poll);
  const fork = forkForm(info, saved.setupOf(again));
  const body = h(
    "div.columns.trial",
    h("section.card.stack", h("div.turn", label, seats), board.element, controls.element, marks),
    h("div.stack", cards.map((card) => card.element), refused, rulesCard),
    // The forms are not below the cards, whose height changes with each move.
    h("div.stack", feedback.element, fork.element, said, reviewed, h("section.card", h("h2", "Returns"), plot)),
  );
  const nothing = h("div");
  fill(root, title, facts, offers, refusal, trouble, nothing, body);

  // One request at a time, always for the latest position, however fast the keys come.
  let [isFetching, fetched] = [false, null];
  async function fetchTick() {
    if (isFetching || info.last_tick < 0) return;
    isFetching = true;
    try {
      for (let key; (key = `${controls.position()} ${info.entries} ${info.state}`) !== fetched; fetched = key) {
        shown = await get("tick", { id, tick: controls.position() }, signal);
        fill(trouble);
        drawTick();
      }
    } catch (error) {
      if (!signal.aborted) fill(trouble, problem(error.message));
    }
    isFetching = false;
  }

  function drawTick() {
    const tick = shown;
    const waiting = !info.end && tick.tick === info.last_tick && tick.asked.filter((name) => !(name in tick.actions));
    fill(label, h("b", `Tick ${number(tick.tick)}`), ` of ${number(Math.max(info.last_tick, info.ticks))}`, waiting?.length > 0 && ` · waiting for ${waiting.join(", ")}`);
    for (const card of cards) card.show(info, tick);
    feedback.show(tick, hasMoved);
    fork.show(tick.tick);
    hasMoved &&= tick.tick !== controls.position();
    refill(said, [tick.talk, tick.earlier_talk_at], () => talk(tick.talk, tick.earlier_talk_at, controls.go));
    refill(refused, tick.refusals ?? [], refusals);
    refill(rulesCard, tick.rules, rules);
    refill(plot, [info.plot, tick.tick], () => returnsPlot(info.plot, info.actors, tick.tick, controls.go));
    const latest = Object.keys(tick.views).reduce((best, name) => (tick.views[name].tick > tick.views[best].tick ? name : best), Object.keys(tick.views)[0]);
    board.show(info, tick, seats.value || latest);
  }

  async function drawTrial() {
    refill(title, [info.environment, info.state], () => heading(info, refusal));
    refill(facts, [info.info, info.end], () => about(info));
    refill(offers, [info.state, info.keys, info.actors.map((actor) => actor.open)], () => !info.end && openings(info, refusal));
    refill(marks, info.feedback, () => feedbackMarks(info.feedback, controls.go));
    refill(reviewed, Boolean(info.end) && info.last_tick > 0, (isDue) => isDue && review(info, controls.go, signal));
    body.hidden = info.last_tick < 0;
    refill(nothing, [body.hidden, info.state], () => body.hidden && whyNoTicks(info));
    controls.update(info);
    await fetchTick();
  }

  async function poll() {
    info = await get("trial", { id }, signal);
    await drawTrial();
  }

  let isFirst = true;
  await keepUp(signal, async () => {
    await (isFirst ? drawTrial() : poll());
    isFirst = false;
    return !info.is_whole ? 0 : info.end ? null : 400;
  });
}

function warnOfSecrets(root, id) {
  return new Promise((goOn) => {
    const choices = h("div.row", ownSeats(id, "a.button.primary"), h("button", { onclick: goOn }, "Show every seat"));
    fill(root, h("div.empty", h("h2", "You are playing in this trial"), h("p", "This page shows what the others see too."), choices));
  });
}

function heading(info, refusal) {
  const terminate = attempt(refusal, () => confirm("End this trial now?") && post("terminate", { id: info.id }));
  return h("div.title", h("h1", info.environment, " ", status(info)), !info.end && h("button.danger", { onclick: terminate }, "Terminate"));
}

function about(info) {
  const { run, run_settings: settings, run_report: _report, review_settings: _review, parent, ...properties } = info.properties;
  const facts = Object.entries({ seed: info.seed, ...(!info.parent && parent && { parent }), ...properties, ...info.info }).map(([key, value]) => ` · ${key} ${brief(value)}`);
  const runLink = run && [" · run ", settings ? h("a", { href: link("evaluation", { name: run }) }, run) : run];
  const forkLink = info.parent && [" · ", h("a", { href: link("trial", { id: info.parent, tick: info.fork_tick }) }, `forked at tick ${info.fork_tick}`)];
  const retryLink = info.retry_of && [" · ", h("a", { href: link("trial", { id: info.retry_of }) }, "its earlier try")];
  const pauses = info.actors.filter((actor) => actor.paused_seconds >= 0.1).map((actor) => ` · ${actor.name}'s clock paused for ${actor.paused_seconds.toFixed(1)} s`);
  return [h("p.muted", h("span.id", info.id), ` · ${when(info.started_at)}`, forkLink, retryLink, facts, pauses, runLink), info.end && h("p", whyItEnded(info.end))];
}

function openings(info, refusal) {
  const take = (seat) =>
    attempt(refusal, async () => {
      const key = await post("join", { id: info.id, seat });
      saved.remember(info.id, { [seat]: key });
      location.hash = link("seat", { key });
    });
  const links = seatLinks(info.id, info.keys);
  return [
    h("div.row", ownSeats(info.id, "a.button"), info.actors.filter((actor) => actor.open).map((actor) => h("button.primary", { onclick: take(actor.name) }, `Take the seat ${actor.name}`))),
    links.length > 0 && h("details.card", h("summary", "Links to send"), h("div.stack", links)),
  ];
}

function whyNoTicks(info) {
  if (info.result_only) return empty("Only its result is kept", "Its training bridge records a share of its episodes.");
  return info.end ? empty("No tick was played") : empty("Waiting for its participants", "It starts once every seat is taken.");
}
