// The list of trials, with its filters.

import { get, keepUp } from "../api.js";
import { badge, empty, field, fill, h, link, loading, number, problem, refill, select, table, when, words } from "../dom.js";
import { REASONS, ownSeats, status } from "./common.js";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

export async function trials(root, query, signal) {
  const list = h("div", loading());
  const options = (values, shown) => [["", "any"], ...values.map((one) => [one, shown(one)])];
  const choice = (name, values) => select({ name, value: query[name] ?? "" }, options(values, words));
  const [game, actor] = ["game", "actor"].map((name) => h("select", { name }));
  function offer(control, values) {
    const chosen = query[control.name] ?? "";
    refill(control, [...new Set([...values, chosen])].filter(Boolean), (all) => [...select({}, options(all, String)).children]);
    control.value = chosen;
  }
  let latest = 0;
  const refresh = async () => {
    const mine = ++latest;
    const page = await get("trials", query, signal).catch((error) => {
      if (error.status !== 400) throw error;
      return { error: error.message };
    });
    if (mine !== latest) return 1000;
    refill(list, [page, query], () => (page.error ? problem(page.error) : draw(page, query)));
    if (!page.error) offer(game, page.games), offer(actor, page.labels);
    return 1000;
  };
  const apply = (event) => {
    event.preventDefault();
    query = { ...query, ...Object.fromEntries(new FormData(filters)), page: "" };
    history.replaceState(null, "", link("trials", query));
    refresh().catch(() => {}); // the next poll shows what went wrong
  };
  offer(game, []), offer(actor, []);
  const filters = h(
    "form.filters",
    { oninput: apply, onsubmit: apply },
    field("Game", game),
    field("Actor", actor),
    field("Outcome", choice("outcome", ["win", "draw", "loss"])),
    field("State", choice("state", ["pending", "running", "ended"])),
    field("End reason", choice("reason", Object.keys(REASONS))),
    field("Reviews' forks", select({ name: "reviews", value: query.reviews ?? "" }, [["", "left out"], ["yes", "listed"]])),
    field("Id begins with", h("input", { name: "id", type: "search", value: query.id })),
    field("Property", h("input", { name: "property", type: "search", placeholder: "key=value", value: query.property })),
  );
  const scope = query.run && h("p.muted", "Of the evaluation ", h("a", { href: link("evaluation", { name: query.run }) }, query.run));
  fill(root, h("div.title", h("h1", "Trials"), h("a.button.primary", { href: link("start") }, "Start a trial")), scope, filters, list);
  await keepUp(signal, refresh);
}

function draw(page, query) {
  if (page.trials.length) return listing(page, "trials", query);
  return Object.values(query).some(Boolean)
    ? empty("No trial matches", h("a", { href: link("trials") }, "Clear the filters"))
    : empty("No trials yet", h("a", { href: link("start") }, "Start one here"), ", or run ", h("code", "trialyard run tictactoe"), " on the same store.");
}

// `view` is the one that the other pages of the list are in.
export function listing({ trials, next_page, total }, view, query) {
  const player = (actor) => h("span.player", actor.open ? `${actor.name} (open)` : actor.label || actor.name, actor.outcome && badge(actor.outcome));
  const rows = trials.map((trial) => [
    h("a.id", { href: link("trial", { id: trial.id }), title: trial.id, "data-key": trial.id }, UUID.test(trial.id) ? `${trial.id.slice(0, 8)}…${trial.id.slice(-4)}` : trial.id),
    trial.environment,
    h("span.players", trial.actors.slice(0, 4).map(player), trial.actors.length > 4 && `and ${trial.actors.length - 4} more`),
    h("span.row", status(trial), trial.parent && badge("fork", "plain"), trial.actors.some((actor) => actor.feedback !== null) && badge("feedback", "draw"), !trial.end && ownSeats(trial.id, "a")),
    number(trial.ticks),
    h("span.muted", when(trial.started_at)),
  ]);
  return [
    total !== null && h("p.muted.total", { role: "status" }, `${number(total)} ${total === 1 ? "trial" : "trials"}`),
    h("div.card.flush", table(["Trial", "Game", "Players", "State", "Ticks", "Started"], rows)),
    h(
      "div.row.pager",
      query.page && h("a.button", { href: link(view, { ...query, page: "" }), "data-key": "newest" }, "Newest"),
      query.page && h("button", { onclick: () => history.back(), "data-key": "newer" }, "Back"),
      next_page > 0 && h("a.button", { href: link(view, { ...query, page: next_page }), "data-key": "older" }, "Older"),
    ),
  ];
}
