// A trial's latest review, and starting one.

import { attempt, get, keepUp, post } from "../api.js";
import { field, fill, h, number, problem, refill, select, table } from "../dom.js";
import { reviewPlot } from "../plots.js";
import { cardWithActors, wasPerson } from "./fork.js";
import { actorChoice } from "./seating.js";

// `go` moves the page to a tick.
export function review(info, go, signal) {
  const [shown, trouble] = [h("div.stack"), h("div")];
  const stop = h("button", { onclick: attempt(trouble, () => post("stop_review", { id: info.id })), "data-key": "stop" }, "Stop");
  const [count, bar] = [h("span"), h("progress", { "aria-label": "Forks played" })];
  const running = h("section.card.stack", { hidden: true }, h("div.turn", h("h2", "Reviewing"), count, stop), bar);
  let usualSeat;
  const follow = () =>
    keepUp(signal, async () => {
      const state = await get("review", { id: info.id }, signal);
      usualSeat ??= state.usual_seat;
      const [done, total] = state.progress ?? [];
      [running.hidden, form.hidden] = [!state.progress, Boolean(state.progress)];
      if (total) Object.assign(bar, { max: total, value: done });
      fill(count, total > 0 && `${number(done)} of ${number(total)} forks`);
      refill(shown, [state.problem, state.review], () => (state.problem ? problem(`The review has no result: ${state.problem}`) : state.review && findings(state.review, go)));
      return state.progress ? 300 : null;
    }).catch((error) => fill(trouble, problem(error.message)));
  const form = cardWithActors("Review a seat's moves", info.id, (actors) => reviewForm(info, actors, usualSeat, () => ((form.open = false), follow())));
  follow();
  return [shown, running, trouble, form];
}

function reviewForm(info, actors, usualSeat, onStarted) {
  const players = info.actors.filter((actor) => !actor.observer);
  const seat = select({ value: usualSeat }, players.filter((actor) => actor.answers).map(({ name }) => [name, name]));
  const hasPerson = players.some(wasPerson);
  const who = actorChoice("Who plays the forks", hasPerson ? [] : [["own", "The recorded actors"]], actors, hasPerson ? actors[0] : "own");
  const others = info.actors.map((actor) => actor.observer && actorChoice(actor.name, [["own", `${actor.label} (as recorded)`]], actors, "own"));
  const [forks, every] = [30, 1].map((value) => h("input", { inputmode: "numeric", required: true, value }));
  const trouble = h("div");
  const onsubmit = attempt(trouble, async () => {
    const seats = others.map((other) => (other || who).read());
    await post("start_review", { id: info.id, seat: seat.value, seats, forks: forks.value, every: every.value });
    onStarted();
  });
  const advice = h("small", "A strong actor judges best. Each move takes twice this many games, for which a model is paid.");
  return h("form.stack", { onsubmit }, field("Whose moves", seat), who.element, others.map((other) => other.element), h("div.row", field("Forks", forks), field("Every n-th move", every)), advice, trouble, h("button.primary", "Review"));
}

function findings(found, go) {
  const worst = found.costliest;
  const short = (move) => (move.length > 40 ? `…${move.slice(-40)}` : move);
  const prospect = ({ value, interval }) => [number(value, 2), interval && h("small", ` (${interval.map((end) => number(end, 2)).join(" to ")})`)];
  const tick = (one) => h("button", { onclick: () => go(one.tick) }, `tick ${number(one.tick)}`);
  const verdict = worst
    ? ["The move that cost most is ", h("code", short(worst.move)), " at ", tick(worst), `: from ${number(worst.before.value, 2)} to ${number(worst.after.value, 2)}.`, !worst.is_established && " The intervals overlap, so play more forks to be sure."]
    : "No move did worse than what the forks' actors play there. A stronger actor may find one.";
  const rows = found.moves.map((one) => [tick(one), short(one.move), h("span", prospect(one.before)), h("span", prospect(one.after)), number(one.cost, 2)]);
  return h(
    "section.card.stack",
    h("h2", `Review of ${found.seat}: its ${found.by_return ? "mean return" : "chance of winning, with a draw as a half"}`),
    h("small", `From up to ${number(Math.max(...found.moves.map((one) => one.before.forks)))} forks before each move and as many after it, played by ${found.actors.join(" and ")}.`),
    found.warnings.map((text) => h("p.banner", text)),
    reviewPlot(found, go),
    found.is_complete && h("p.verdict", verdict, found.lost_from !== null && ` From its move at tick ${number(found.lost_from)} on, it lost every fork.`),
    h("details", h("summary", "Every move, with 95% intervals"), h("div.flush", table(["When", "Move", "Before", "After", "Cost"], rows))),
  );
}
