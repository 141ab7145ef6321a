// Choosing who sits where, and going on to the trial that is then started.

import { field, h, link, select } from "../dom.js";
import * as saved from "../saved.js";

// `seats` have a `name`, and in `own` whoever usually plays it, for the reason `whyOwn`. `chosen` has what to begin with.
export function seating(seats, actors, chosen, whyOwn) {
  const parts = seats.map((seat, index) => actorChoice(seat.name, [["person", "Me"], ["guest", "Someone else, by a link"], ...(seat.own ? [["own", `${seat.own} (${whyOwn})`]] : [])], actors, chosen[index]));
  const rest = seats.length > 3 && actorChoice("Everyone else", [["unchanged", "As above"]], actors, "unchanged");
  const setAll = () => rest.read() === "unchanged" || parts.forEach((part) => ["person", "guest"].includes(part.read()) || part.set(rest.read()));
  if (rest) rest.element.addEventListener("input", setAll);
  return { element: h("fieldset.stack", h("legend", "Seats"), parts.map((part) => part.element), rest.element), read: () => parts.map((part) => part.read()) };
}

export function actorChoice(label, special, actors, chosen) {
  const other = h("input", { placeholder: "llm:MODEL or grpc://HOST:PORT/NAME", "aria-label": `Who plays ${label}` });
  const options = [...special, ...actors.map((actor) => [actor, actor])];
  const oninput = () => (other.hidden = !(other.required = !choice.value));
  const choice = select({ oninput, "data-seat": label }, [...options, ["", "Other…"]]);
  function set(who) {
    const isListed = options.some(([value]) => value === who);
    [choice.value, other.value] = isListed ? [who, ""] : ["", who];
    oninput();
  }
  set(chosen);
  return { element: h("div.stack", field(label, choice), other), read: () => choice.value || other.value.trim(), set };
}

// The server only knows of people.
export const forServer = (chosen) => chosen.map((who) => (who === "guest" ? "person" : who));

export function enter({ id, keys }, seats, chosen, setup) {
  const own = seats.filter((_, index) => chosen[index] === "person").map(({ name }) => [name, keys[name]]);
  saved.remember(id, Object.fromEntries(own), setup);
  if (own.length > 1 || chosen.includes("guest")) location.hash = link("start", { invite: id });
  else location.hash = own.length ? link("seat", { key: own[0][1] }) : link("trial", { id });
}
