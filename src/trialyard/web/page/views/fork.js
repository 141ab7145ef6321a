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

export function forkForm(info) {
  let tick = 0;
  const button = h("button.primary");
  const element = cardWithActors("Play on from here", info.id, (actors) => {
    const seats = info.actors.map((actor) => ({ name: actor.name, own: !wasPerson(actor) && actor.label }));
    const chosen = seating(seats, actors, seats.map((seat) => (seat.own ? "own" : "person")), "as recorded");
    const [seed, trouble] = [h("input", { inputmode: "numeric", placeholder: "chance goes on as it did" }), h("div")];
    const onsubmit = attempt(trouble, async () => {
      const who = chosen.read();
      enter(await post("fork", { id: info.id, tick, seats: forServer(who), seed: seed.value }), seats, who);
    });
    return h("form.stack", { onsubmit }, chosen.element, field("New seed", seed), trouble, button);
  });
  function show(present) {
    tick = present;
    fill(button, `Play on from tick ${number(tick)}`);
  }
  return { element, show };
}
