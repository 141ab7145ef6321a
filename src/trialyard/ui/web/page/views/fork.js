// Playing a trial on from one of its ticks.

import { attempt, get, post } from "../api.js";
import { field, fill, h, number } from "../dom.js";
import { enter, forServer, seating } from "./seating.js";

export const wasPerson = (actor) => ["person", "human"].includes(actor.label);

// A card whose form is made when it is first opened, from the actors on offer.
export function cardWithActors(title, id, makeForm) {
  const [place, trouble] = [h("div"), h("div")];
  const load = attempt(trouble, async () => fill(place, makeForm(await get("fork_actors", { id }))));
  return h("details.card", { ontoggle: (event) => event.target.open && !place.firstChild && load() }, h("summary", title), place, trouble);
}

// `earlier` is the setup of a fork to play again.
export function forkForm(info, earlier) {
  let tick = 0;
  const button = h("button.primary");
  const element = cardWithActors("Play on from here", info.id, (actors) => {
    const seats = info.actors.map((actor) => ({ name: actor.name, own: !wasPerson(actor) && actor.label }));
    const chosen = seating(seats, actors, earlier?.seats ?? seats.map((seat) => (seat.own ? "own" : "person")), "as recorded");
    const [seed, limit] = [earlier?.seed, earlier?.max_steps].map((value) => h("input", { inputmode: "numeric", placeholder: "as it was", value }));
    const trouble = h("div");
    const onsubmit = attempt(trouble, async () => {
      const setup = { id: info.id, tick, seats: chosen.read(), seed: seed.value, max_steps: limit.value };
      enter(await post("fork", { ...setup, seats: forServer(setup.seats) }), seats, setup.seats, setup);
    });
    return h("form.stack", { onsubmit }, chosen.element, h("div.row", field("New seed", seed), field("Step limit", limit)), trouble, button);
  });
  element.open = Boolean(earlier);
  function show(present) {
    tick = present;
    fill(button, `Play on from tick ${number(tick)}`);
  }
  return { element, show };
}
