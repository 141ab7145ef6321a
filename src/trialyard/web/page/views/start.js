import { attempt, get, post } from "../api.js";
import { field, fill, h, link, loading, problem, select } from "../dom.js";
import { build, hasInputs } from "../form.js";
import * as saved from "../saved.js";
import { seatLinks } from "./common.js";

export async function start(root, query, signal) {
  if (query.invite) return fill(root, invitations(await get("trial", { id: query.invite }, signal)));
  const names = await get("games", {}, signal);
  const setup = h("div");
  const show = async () => {
    const name = games.value;
    history.replaceState(null, "", link("start", { game: name }));
    fill(setup, loading());
    const drawn = await get("game", { name }, signal).then((game) => form(name, game), (error) => problem(error.message));
    if (name === games.value) fill(setup, drawn);
  };
  const games = select({ onchange: show, value: names.includes(query.game) ? query.game : names[0] }, names.map((name) => [name, name]));
  fill(root, h("div.card.narrow.stack", h("h1", "Start a trial"), field("Game", games), setup));
  await show();
}

function form(name, game) {
  const seats = game.seats.map((seat, index) => seatChoice(seat, game.actors, index === 0));
  const config = game.config_form && hasInputs(game.config_form) ? build(game.config_form, "Settings", game.config) : null;
  const limit = (placeholder, value) => h("input", { inputmode: "decimal", placeholder, value });
  const [seconds, maxSteps, seed] = [limit("an hour"), limit("the game's own", game.max_steps), limit("random", game.seed)];
  const trouble = h("div");
  const onsubmit = attempt(trouble, async () => {
    const chosen = seats.map((seat) => seat.read());
    const { id, keys } = await post("start", {
      game: name,
      seats: chosen.map((who) => (who === "guest" ? "person" : who)),
      config: config?.read(),
      seconds: seconds.value,
      max_steps: maxSteps.value,
      seed: seed.value,
    });
    sessionStorage.setItem("game", name);
    const people = Object.keys(keys).length;
    if (people > 1 || chosen.includes("guest")) location.hash = link("start", { invite: id });
    else location.hash = people ? link("seat", { key: Object.values(keys)[0] }) : link("trial", { id });
  });
  return h(
    "form.stack",
    { onsubmit },
    h("fieldset.stack", h("legend", "Seats"), seats.map((seat) => seat.element)),
    config && config.element,
    h("details", h("summary", "Limits and seed"), h("div.stack", field("Seconds for a person's move", seconds), field("Step limit", maxSteps, "0 is none."), field("Seed", seed))),
    trouble,
    h("button.primary", "Start"),
  );
}

function seatChoice(seat, actors, isFirst) {
  const other = h("input", { placeholder: "llm:MODEL or grpc://HOST:PORT/NAME", "aria-label": `Who plays ${seat.name}`, hidden: true });
  const options = [
    ["person", "Me"],
    ["guest", "Someone else, by a link"],
    ["own", `${seat.own} (the game's choice)`],
    ...actors.map((actor) => [actor, actor]),
    ["", "Other…"],
  ].filter(([value]) => value !== "own" || !actors.includes(seat.own));
  const onchange = () => (other.hidden = !(other.required = !choice.value));
  const usual = actors.includes(seat.own) ? seat.own : "own";
  const choice = select({ onchange, value: isFirst ? "person" : usual, "data-seat": seat.name }, options);
  return { element: h("div.stack", field(seat.name, choice), other), read: () => choice.value || other.value.trim() };
}

function invitations({ id, keys }) {
  const isLocal = ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
  return h(
    "div.card.narrow.stack",
    h("h1", "The trial has started"),
    h("p.muted", "Send each person their seat's link. It shows only what that seat sees."),
    seatLinks(keys),
    isLocal && h("small", "These links work only on this machine. For others, start the server with --host and a token, and open it by that address."),
    !saved.token() && h("small", "This server has no token, so anyone who can open a link can also open the pages that show every seat."),
    h("a", { href: link("trial", { id }) }, "Watch the whole trial"),
  );
}
