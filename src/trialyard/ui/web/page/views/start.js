// Starting a trial, and the links to its seats.

import { attempt, get, post } from "../api.js";
import { field, fill, h, link, loading, problem, select } from "../dom.js";
import { build, hasInputs } from "../form.js";
import * as saved from "../saved.js";
import { ownSeats, seatLinks } from "./common.js";
import { enter, forServer, seating } from "./seating.js";

export async function start(root, query, signal) {
  if (query.invite) return fill(root, invitations(await get("trial", { id: query.invite }, signal)));
  const names = await get("games", {}, signal);
  const earlier = saved.setupOf(query.again);
  const place = h("div");
  const show = async () => {
    const name = games.value;
    const isAgain = earlier?.game === name;
    history.replaceState(null, "", link("start", isAgain ? { again: query.again } : { game: name }));
    fill(place, loading());
    const drawn = await get("game", { name }, signal).then((game) => form(name, game, isAgain ? earlier : {}), (error) => problem(error.message));
    if (name === games.value) fill(place, drawn);
  };
  const wanted = earlier?.game ?? query.game;
  const games = select({ onchange: show, value: names.includes(wanted) ? wanted : names[0] }, names.map((name) => [name, name]));
  const missing = wanted && !names.includes(wanted) && h("p.banner", `This server does not offer ${wanted}. Choose another game.`);
  fill(root, h("div.card.narrow.stack", h("h1", "Start a trial"), missing, field("Game", games), place));
  await show();
}

// `earlier` is the setup of a trial to play again.
function form(name, game, earlier) {
  const usual = game.seats.map((seat, index) => earlier.seats?.[index] ?? (index ? (seat.own ? "own" : "") : "person"));
  const seats = seating(game.seats, game.actors, usual, "the game's choice");
  const config = game.config_form && hasInputs(game.config_form) ? build(game.config_form, "Settings", earlier.config ?? game.config) : null;
  const limit = (placeholder, value) => h("input", { inputmode: "decimal", placeholder, value });
  const [seconds, maxSteps, seed] = [limit("an hour", earlier.seconds), limit("the game's own", earlier.max_steps ?? game.max_steps), limit("random", game.seed)];
  const trouble = h("div");
  const onsubmit = attempt(trouble, async () => {
    const setup = { game: name, seats: seats.read(), config: config?.read(), seconds: seconds.value, max_steps: maxSteps.value };
    enter(await post("start", { ...setup, seats: forServer(setup.seats), seed: seed.value }), game.seats, setup.seats, setup);
  });
  return h(
    "form.stack",
    { onsubmit },
    seats.element,
    // A task holds its own solution, which whoever is about to play it should not have to see.
    game.has_task ? h("details", h("summary", "Task and settings"), config?.element) : config?.element,
    h("details", h("summary", "Limits and seed"), h("div.stack", field("Seconds for a person's move", seconds), field("Step limit", maxSteps, "0 is none."), field("Seed", seed))),
    trouble,
    h("button.primary", "Start"),
  );
}

function invitations({ id, keys }) {
  const isLocal = ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
  const links = seatLinks(id, keys);
  return h(
    "div.card.narrow.stack",
    h("h1", "The trial has started"),
    h("div.row", ownSeats(id, "a.button.primary")),
    links.length > 0 && [
      h("h2", "Links to send"),
      h("p.muted", "Each shows only what its seat sees."),
      links,
      isLocal && h("small", "These links work only on this machine. For others, start the server with --host and a token, and open it by that address."),
      !saved.token() && h("small", "This server has no token, so anyone who can open a link can also open the pages that show every seat."),
    ],
    h("a", { href: link("trial", { id }) }, "Watch the whole trial"),
  );
}
