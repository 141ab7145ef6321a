// One trial, live or replayed.

import { attempt, get, keepUp, post } from "../api.js";
import { loadBoards } from "../board.js";
import { brief, empty, fill, h, link, number, problem, refill, select, when } from "../dom.js";
import { returnsPlot } from "../plots.js";
import * as saved from "../saved.js";
import { ownSeats, seatLinks, status, whyItEnded } from "./common.js";
import { stage } from "./stage.js";
import { actorCard, events, feedbackForm } from "./tick.js";

const JUMPS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
const PLAY_INTERVAL = 600;

export async function trial(root, { id, tick: wanted }, signal) {
  let [info] = await Promise.all([get("trial", { id }, signal), loadBoards()]);
  if (!info.end && info.actors.length > 1 && Object.keys(saved.ownKeys(id)).length) await warnOfSecrets(root, id);
  let isLive = wanted === undefined && !info.end;
  let position = Math.max(0, Math.floor(Number(wanted)) || 0);
  let shown = null;
  let player = null;
  let before = null;
  const [title, facts, offers, actors, happenings, plot, trouble, refusal] = Array.from({ length: 8 }, () => h("div.stack"));
  const slider = h("input", { type: "range", min: 0, "aria-label": "Tick", oninput: () => go(Number(slider.value)) });
  const label = h("output.position");
  const seats = select({ "aria-label": "Whose view", onchange: () => drawTick() }, [["", "Latest view"], ...info.actors.map((actor) => [actor.name, `${actor.name}'s view`])]);
  const step = (text, name, by) => h("button", { "aria-label": name, title: name, onclick: () => go(position + by) }, text);
  const play = h("button", { onclick: () => togglePlay() }, "Play");
  const follow = h("button", { onclick: () => ((isLive = true), refresh()) }, "Follow");
  const board = stage(id, signal);
  const viewer = h(
    "section.card.stack",
    h("div.turn", label, seats),
    board.element,
    slider,
    h("div.row.controls", step("«", "First tick", -Infinity), step("‹", "Previous tick", -1), play, step("›", "Next tick", 1), step("»", "Last tick", Infinity), follow),
    h("small.keys", "← → step · PgUp PgDn ten · Home End · Space plays"),
  );
  const feedback = feedbackForm(info, {
    // The tick must stay put while one types, and the last one has no moves yet.
    onOpen: () => isLive && go(position - 1),
    presentTick: () => position,
    onGiven: () => get("trial", { id }).then(refresh),
  });
  const body = h("div.columns", h("div.stack", viewer, h("section.card", h("h2", "Returns"), plot)), h("div.stack", actors, happenings, feedback));
  const nothing = h("div");
  fill(root, title, facts, offers, refusal, trouble, nothing, body);

  function go(tick, keepPlaying) {
    if (!keepPlaying) togglePlay(false);
    isLive = false;
    position = Math.max(0, Math.min(tick, Math.max(info.last_tick, info.ticks)));
    refresh();
  }

  function togglePlay(on = !player) {
    clearInterval(player);
    if (on && position >= info.last_tick) go(0);
    player = on && setInterval(() => go(position + 1, position + 1 < info.last_tick), PLAY_INTERVAL);
    play.textContent = on ? "Pause" : "Play";
  }

  // One request at a time, always for the latest position, however fast the keys come.
  let fetching = false;
  let isStale = false;
  async function refresh() {
    const last = Math.max(info.last_tick, info.is_whole ? 0 : info.ticks);
    position = Math.max(0, isLive ? info.last_tick : Math.min(position, last));
    Object.assign(slider, { max: last, value: position });
    follow.hidden = Boolean(info.end) || isLive;
    isStale = true;
    if (fetching || info.last_tick < 0) return;
    fetching = true;
    try {
      while (isStale) {
        isStale = false;
        const fetch = (tick) => get("tick", { id, tick }, signal);
        [shown, before] = await Promise.all([fetch(position), isLive && position > 0 && fetch(position - 1)]);
        fill(trouble);
        drawTick();
      }
      if (!isLive) remember();
    } catch (error) {
      if (!signal.aborted) fill(trouble, problem(error.message));
    }
    fetching = false;
  }

  let remembering;
  function remember() {
    clearTimeout(remembering); // browsers limit how often the address may change
    remembering = setTimeout(() => signal.aborted || history.replaceState(null, "", link("trial", { id, tick: position })), 300);
  }

  function drawTick() {
    const tick = shown;
    const waiting = !info.end && tick.tick === info.last_tick && tick.asked.filter((name) => !(name in (tick.actions ?? {})));
    fill(label, h("b", `Tick ${number(tick.tick)}`), ` of ${number(Math.max(info.last_tick, info.ticks))}`, waiting?.length > 0 && ` · waiting for ${waiting.join(", ")}`);
    // Live, the latest tick has no moves yet, so each card shows the one just made.
    const tickFor = ({ name }) => (before?.asked?.includes(name) && !(name in (tick.actions ?? {})) ? before : tick);
    refill(actors, [tick, before, info.actors], () => info.actors.map((actor, index) => actorCard(actor, index, tickFor(actor), tick, info.end)));
    refill(happenings, tick, events);
    refill(plot, [info.plot, tick.tick], () => returnsPlot(info.plot, info.actors, tick.tick, go));
    const latest = Object.keys(tick.views).reduce((best, name) => (tick.views[name].tick > tick.views[best].tick ? name : best), Object.keys(tick.views)[0]);
    board.show(info, tick, seats.value || latest);
  }

  addEventListener(
    "keydown",
    (event) => {
      const isTyping = event.target.matches("input:not([type=range]), select, textarea, pre");
      if (isTyping || event.altKey || event.ctrlKey || event.metaKey) return;
      if (event.key in JUMPS) go(position + JUMPS[event.key]);
      else if (event.key === " " && !event.target.matches("button, summary")) togglePlay();
      else return;
      event.preventDefault();
    },
    { signal },
  );
  signal.addEventListener("abort", () => clearInterval(player));

  let isFirst = true;
  await keepUp(signal, async () => {
    if (!isFirst) info = await get("trial", { id }, signal);
    isFirst = false;
    refill(title, [info.environment, info.state], () => heading(info, refusal));
    refill(facts, [info.info, info.end], () => about(info));
    refill(offers, [info.state, info.keys, info.actors.map((actor) => actor.open)], () => !info.end && openings(info, refusal));
    body.hidden = info.last_tick < 0;
    refill(nothing, [body.hidden, info.state], () => body.hidden && whyNoTicks(info));
    await refresh();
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
  const { run, run_settings: settings, parent, ...properties } = info.properties;
  const facts = Object.entries({ seed: info.seed, ...(!info.parent && parent && { parent }), ...properties, ...info.info }).map(([key, value]) => ` · ${key} ${brief(value)}`);
  const runLink = run && [" · run ", settings ? h("a", { href: link("evaluation", { name: run }) }, run) : run];
  const forkLink = info.parent && [" · ", h("a", { href: link("trial", { id: info.parent, tick: info.fork_tick }) }, `forked at tick ${info.fork_tick}`)];
  return [h("p.muted", h("span.id", info.id), ` · ${when(info.started_at)}`, forkLink, facts, runLink), info.end && h("p", whyItEnded(info.end))];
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
