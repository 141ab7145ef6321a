import { get, keepUp } from "../api.js";
import { empty, fill, h, link, loading, number, refill, table, when } from "../dom.js";
import { interval, ratingsPlot } from "../plots.js";

export async function evaluations(root, _query, signal) {
  const list = h("div", loading());
  fill(root, h("div.title", h("h1", "Evaluations")), list);
  await keepUp(signal, async () => {
    refill(list, await get("evaluations", {}, signal), (runs) => {
      if (!runs.length) return empty("No evaluations yet", "Run ", h("code", "trialyard eval tictactoe --actor random --actor minimax"), " on the same store.");
      const name = (run) => h("a", { href: link("evaluation", { name: run.name }), "data-key": run.name }, run.name);
      const rows = runs.map((run) => [name(run), run.environment, run.agents.join(", "), number(run.trials), h("span.muted", when(run.at))]);
      return h("div.card.flush", table(["Evaluation", "Game", "Agents", "Trials", "Latest"], rows));
    });
    return 3000;
  });
}

export async function evaluation(root, { name }, signal) {
  await keepUp(signal, async () => {
    const report = await get("evaluation", { name }, signal);
    refill(root, report, draw);
    return report.missing ? 5000 : null;
  });
}

const tally = (one) => `${number(one.wins)} / ${number(one.draws)} / ${number(one.losses)}`;
const share = (value, bounds) => interval(value, bounds, [0, 1], 0.5, 2);
const section = (title, header, rows) => rows.length > 0 && [h("h2", title), h("div.card.flush", table(header, rows))];

function draw(report) {
  const games = (text, players) => h("a", { href: link("trials", { run: report.name, players }), "data-key": players }, text);
  const hasSuccesses = !report.versus && (report.tasks > 0 || !report.pairings.length);
  return h(
    "div.stack",
    h("div.title", h("h1", report.name), games(`All ${number(report.trials)} games`)),
    report.warnings.map((text) => h("p.banner", text)),
    report.tasks > 0 && h("p.muted", `${number(report.tasks)} tasks, with ${number(report.repeats)} seeds each. The task is the unit of every interval.`),
    gate(report),
    hasSuccesses && section(`Success${report.success_means ? `: ${report.success_means}` : ""}`, ["Agent", ...successHeader(report), "Faults"], report.agents.map((agent) => [h("b", agent.label), ...success(report, agent), faults(agent)])),
    report.pairings.length > 0 && [byVersion(report), ratings(report), pairings(report, games)],
    byDealt(report, "by_team", "Team"),
    byDealt(report, "by_role", "Role"),
    section("Feedback", ["Agent", "Mean"], report.agents.filter((agent) => agent.feedback != null).map((agent) => [h("b", agent.label), number(agent.feedback)])),
    report.cost != null && section(`Cost: ${number(report.cost, 6)} in all`, ["Agent", "Cost"], report.agents.map((agent) => [h("b", agent.label), number(agent.cost, 6)])),
    [...new Set(report.groups.map((group) => group.column))].map((column) => breakdown(report, column)),
  );
}

function gate(report) {
  if (report.passes_gate === null) return null;
  const what = report.pairings.length ? `a score of ${number(0.5 - report.gate)}` : `a success rate of ${number(report.gate)}`;
  return report.passes_gate ? h("p", `Gate passed: ${what} or more is shown.`) : h("p.banner", `Gate failed: ${what} or more is not shown.`);
}

const faults = (agent) => number(agent.forfeits + agent.timeouts + agent.failures);

function byVersion(report) {
  const rated = report.agents.filter((agent) => agent.rating_interval);
  const versions = rated.filter((agent) => agent.weights).map((agent) => ({ ...agent, version: Number(agent.weights.split("@")[1]) }));
  // Two actors may play the same weights, so a line is what their labels share.
  const lines = Map.groupBy(versions.toSorted((a, b) => a.version - b.version), (one) => one.label.replace(`@${one.version}`, ""));
  const series = [...lines].filter(([, own]) => own.length > 1);
  const others = rated.filter((agent) => !series.some(([, own]) => own.some((one) => one.label === agent.label)));
  return series.length > 0 && [h("h2", "Elo rating by version, with 95% intervals"), h("div.card", ratingsPlot(series, others))];
}

function ratings(report) {
  const bounds = report.agents.flatMap((agent) => agent.rating_interval ?? []);
  const scale = [Math.min(...bounds, 0), Math.max(...bounds, 0)];
  const isMixed = report.tables === "mixed";
  const rows = report.agents
    .toSorted((a, b) => b.rating - a.rating)
    .map((agent) => [
      h("b", agent.label),
      interval(agent.rating, agent.rating_interval, scale, 0, 0),
      isMixed ? number(agent.mean_rank) : tally(agent),
      number(agent.mean_return),
      faults(agent),
      number(agent.invalid_moves),
    ]);
  const header = ["Agent", "Elo rating, 95% interval", isMixed ? "Mean rank" : "Won / drawn / lost", "Mean return", "Faults", "Invalid moves"];
  return section(isMixed ? `Ratings, by the ${report.rating_model} model` : "Ratings", header, rows);
}

function pairings(report, games) {
  const names = (one) => {
    if (report.tables === "mixed") return `${one.a} vs ${one.b}`;
    return report.versus ? games(`${one.a} vs ${one.b}`, `${one.a} vs ${one.b}`) : h("span", games(one.a, one.a), " vs ", games(one.b, one.b));
  };
  const verdict = (one) => (one.better ? h("b", `${one.better} is better`) : h("span.muted", "not established"));
  const rows = report.pairings.map((one) => [names(one), share(one.score, one.interval), tally(one), verdict(one)]);
  return section("Pairings", ["Games", "The first's score, 95% interval", "Won / drawn / lost", "Verdict"], rows);
}

function byDealt(report, field, kind) {
  const rows = report.agents.flatMap((agent) => Object.entries(agent[field]).map(([name, one]) => [name, h("b", agent.label), share(one.score, one.interval), tally(one)]));
  return section(`By ${kind.toLowerCase()}`, [kind, "Agent", "Score, 95% interval", "Won / drawn / lost"], rows.toSorted((a, b) => a[0].localeCompare(b[0])));
}

const ks = (report) => [...new Set(report.agents.flatMap((agent) => Object.keys(agent.pass_at)))];

function successHeader(report) {
  return ["Success rate, 95% interval", "Mean return", ...ks(report).map((k) => `pass@${k}`), ...ks(report).filter((k) => k > 1).map((k) => `pass^${k}`)];
}

function success(report, agent) {
  const passing = [...ks(report).map((k) => agent.pass_at[k]), ...ks(report).filter((k) => k > 1).map((k) => agent.pass_all[k])];
  return [share(agent.success_rate, agent.success_interval), plain(agent.mean_return, agent.return_interval), ...passing.map((one) => plain(one?.value, one?.interval))];
}

function plain(value, bounds) {
  return value == null ? "–" : h("span", number(value, 2), bounds && h("small.muted", ` (${number(bounds[0], 2)} to ${number(bounds[1], 2)})`));
}

function breakdown(report, column) {
  const figures = (agent) => (report.versus ? [share(agent.score, agent.interval), tally(agent)] : success(report, agent));
  const rows = report.groups
    .filter((group) => group.column === column)
    .flatMap((group) => group.agents.map((agent) => [group.value || "–", number(group.tasks), h("b", agent.label), ...figures(agent)]));
  return section(`By ${column}`, [column, "Tasks", "Agent", ...(report.versus ? ["Score, 95% interval", "Won / drawn / lost"] : successHeader(report))], rows);
}
