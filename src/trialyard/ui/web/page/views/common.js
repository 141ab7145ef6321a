// Pieces that several views show.

import { badge, h, link, words } from "../dom.js";
import { ownKeys } from "../saved.js";

export const REASONS = {
  completed: "The game was played to its end.",
  truncated: "The trial reached its step limit.",
  terminated: "The trial was terminated.",
  forfeit: "An actor forfeited.",
  actor_timeout: "An actor missed its deadline.",
  actor_failed: "An actor failed.",
  environment_failed: "The environment failed.",
  unreachable: "A service could not be reached, and nobody is blamed.",
  inactive: "Nothing happened for too long.",
  interrupted: "The orchestrator stopped.",
};
const ORDERLY = ["completed", "truncated", "terminated", "forfeit"];

export const status = ({ state, end }) =>
  end ? badge(end.reason, ORDERLY.includes(end.reason) ? "plain" : "loss") : badge(state, "live");

export const whyItEnded = ({ reason, actor, detail, cause, scored }) =>
  [cause ? "The game could not go on, and has no winner." : actor && reason !== "unreachable" ? REASONS[reason]?.replace("An actor", () => actor) : REASONS[reason] ?? words(reason), detail && `(${detail})`, scored && "The game was scored as it stood."].filter(Boolean).join(" ");

export const ownSeats = (id, tag) =>
  Object.entries(ownKeys(id)).map(([name, key]) => h(tag, { href: link("seat", { key }), "data-key": `seat ${key}` }, `Your seat, ${name}`));

// For the seats that are not one's own.
export function seatLinks(id, keys) {
  return Object.entries(keys).filter(([name]) => !Object.hasOwn(ownKeys(id), name)).map(([name, key]) => {
    const url = new URL(link("seat", { key }), location.href).href;
    const text = h("input", { readonly: true, value: url, "aria-label": `The link for ${name}`, onfocus: () => text.select() });
    // The clipboard is offered only over HTTPS or on this machine.
    const copy = navigator.clipboard && h("button", { onclick: () => navigator.clipboard.writeText(url).then(() => (copy.textContent = "Copied")) }, "Copy");
    return h("div.row.share", h("b", name), text, copy);
  });
}
