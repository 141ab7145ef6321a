// An evaluation's report. Each count links to its games.

import { h, link, number, table } from "../dom.js";
import { interval, ratingsPlot } from "../plots.js";

export function drawReport(report) {
  const hasSuccesses = !report.versus && (report.tasks > 0 || !report.pairings.length);
  const uncounted = report.uncounted > 0 && !report.is_running && [" · ", games(report, { count: "uncounted" }, `${number(report.uncounted)} more trials are not counted`)];
  return h(
    "div.stack",
    h("div.title", h("h1", report.name, h("span.muted", report.environment)), h("span", games(report, {}, `All ${number(report.trials)} games`), uncounted)),
    h("p.muted", report.heading),
    report.is_running && h("p.feedback", { role: "status" }, `It is running, with up to ${number(report.missing)} games to go. Verdicts wait for its end.`),
    report.conclusions.map((text) => h(text.startsWith("Gate FAILED") ? "p.problem" : "p", text)),
    report.warnings.map((text) => h("p.banner", text)),
    hasSuccesses && successes(report),
    namedScores(report, "Scores", [], [[[], report.agents]]),
    report.pairings.length > 0 && [byVersion(report), ratings(report), pairings(report), bySeat(report)],
    byDealt(report, "team"),
    byDealt(report, "role"),
    [...new Set(report.groups.map((group) => group.column))].flatMap((column) => [breakdown(report, column), scoresBy(report, column)]),
    byTask(report),
    conduct(report),
  );
}

const TALLY = "Won / drawn / lost";
const games = (report, query, text) => h("a", { href: link("games", { name: report.name, ...query }), "data-key": JSON.stringify(query) }, text);
const count = (report, one, name, query) => (one[name] ? games(report, { ...query, count: name }, number(one[name])) : "0");
const tally = (report, one, query) => h("span", count(report, one, "wins", query), " / ", count(report, one, "draws", query), " / ", count(report, one, "losses", query));
const share = (value, bounds) => interval(value, bounds, [0, 1], 0.5, 2);
const section = (title, header, rows) => rows.length > 0 && [h("h2", title), h("div.card.flush", table(header, rows))];

// While a run goes on, the games to come have no result either.
function noResult(report, rows) {
  const isShown = !report.is_running && rows.some((one) => one.no_result);
  return { header: isShown ? ["No result"] : [], cells: (one) => (isShown ? [number(one.no_result)] : []) };
}

function successes(report) {
  const lacking = noResult(report, report.agents);
  const row = (agent) => [h("b", agent.label), ...success(report, agent), count(report, agent, "games", { agent: agent.label }), ...lacking.cells(agent)];
  return section("Success", ["Agent", ...successHeader(report), "Games", ...lacking.header], report.agents.map(row));
}

// Each group of agents comes with its first cells, which `header` names.
function namedScores(report, title, header, groups) {
  const showsLacking = report.agents.some((agent) => Object.values(agent.scores).some((one) => one.lacking));
  const row = (name, agent, one) => [name, h("b", agent.label), (one.is_truth ? share : plain)(one.mean, one.interval), ...(showsLacking ? [number(one.lacking)] : [])];
  const rowsOf = (name, agents) => agents.filter((agent) => Object.hasOwn(agent.scores, name)).map((agent) => row(name, agent, agent.scores[name]));
  const rows = groups.flatMap(([cells, agents]) => report.shown_scores.flatMap((name) => rowsOf(name, agents)).map((rest) => [...cells, ...rest]));
  return section(title, [...header, "Score", "Agent", "Mean, 95% interval", ...(showsLacking ? ["Games without it"] : [])], rows);
}

function scoresBy(report, column) {
  const groups = report.groups.filter((group) => group.column === column).map((group) => [[group.value || "–"], group.agents]);
  return namedScores(report, `Scores by ${column}`, [column], groups);
}

function byTask(report) {
  if (report.is_running) return null;
  const row = ([task, ...texts]) => [task, ...texts.map((text, place) => games(report, { agent: report.agents[place].label, task }, text))];
  const title = report.worst_tasks.length < report.tasks ? `The ${report.worst_tasks.length} tasks that went worst` : "By task";
  return section(title, ["Task", ...report.agents.map((agent) => agent.label)], report.worst_tasks.map(row));
}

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
      plain(agent.score, agent.interval),
      plain(agent.mean_return, agent.return_interval),
      isMixed ? [number(agent.mean_rank, 2), count(report, agent, "games", { agent: agent.label })] : [tally(report, agent, { agent: agent.label })],
    ].flat());
  const header = ["Agent", "Elo rating, 95% interval", "Score", "Mean return", ...(isMixed ? ["Mean rank", "Games"] : [TALLY])];
  return section(isMixed ? `Ratings, by the ${report.rating_model} model` : "Ratings", header, rows);
}

function pairings(report) {
  const hasUndecided = report.pairings.some((one) => one.undecided);
  const lacking = noResult(report, report.pairings);
  const rows = report.pairings.map((one) => {
    const query = { agent: one.a, opponent: one.b };
    return [games(report, query, `${one.a} vs ${one.b}`), share(one.score, one.interval), tally(report, one, query), ...(hasUndecided ? [count(report, one, "undecided", query)] : []), number(one.distinct_games), ...lacking.cells(one)];
  });
  return section("Pairings", ["Games", "The first's score, 95% interval", TALLY, ...(hasUndecided ? ["Undecided"] : []), "Distinct", ...lacking.header], rows);
}

function bySeat(report) {
  if (!report.versus || report.tables === "mixed" || report.agents.some((agent) => Object.keys(agent.by_team).length)) return null;
  const rows = report.agents.flatMap((agent) => Object.entries(agent.by_seat).map(([seat, one]) => [h("b", agent.label), seat, tally(report, one, { agent: agent.label, seat })]));
  return section("By seat", ["Agent", "Seat", TALLY], rows);
}

function byDealt(report, kind) {
  const row = (agent, [name, one]) => [name, h("b", agent.label), share(one.score, one.interval), tally(report, one, { agent: agent.label, [kind]: name })];
  const rows = report.agents.flatMap((agent) => Object.entries(agent[`by_${kind}`]).map((entry) => row(agent, entry)));
  return section(`By ${kind}`, [{ team: "Team", role: "Role" }[kind], "Agent", "Score, 95% interval", TALLY], rows.toSorted((a, b) => a[0].localeCompare(b[0])));
}

function conduct(report) {
  const duration = (seconds) => (seconds === null ? "–" : seconds >= 1 ? `${number(seconds, 2)} s` : `${number(seconds * 1000, 1)} ms`);
  const extras = [["tokens_per_move", "Tokens a move", 0], ["feedback", "Feedback", 3], ["cost", "Cost", 6]].filter(([key]) => report.agents.some((agent) => agent[key] !== null));
  const rows = report.agents.map((agent) => {
    const own = (name) => count(report, agent, name, { agent: agent.label });
    const invalid = h("span", own("invalid_moves"), ` of ${number(agent.moves)}`);
    const paused = agent.paused_seconds_per_move * agent.moves >= 0.1 ? ` (+${duration(agent.paused_seconds_per_move)} paused)` : "";
    return [h("b", agent.label), ...["forfeits", "timeouts", "failures"].map(own), invalid, duration(agent.seconds_per_move) + paused, ...extras.map(([key, , digits]) => number(agent[key], digits))];
  });
  return section("Conduct", ["Agent", "Forfeits", "Time-outs", "Failures", "Invalid moves", "Time a move", ...extras.map(([, title]) => title)], rows);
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
  const figures = (agent, query) =>
    report.versus ? [share(agent.score, agent.interval), plain(agent.mean_return, agent.return_interval), tally(report, agent, query)] : [...success(report, agent), count(report, agent, "games", query)];
  const row = (group, agent) => [group.value || "–", number(group.tasks), h("b", agent.label), ...figures(agent, { agent: agent.label, column, value: group.value })];
  const rows = report.groups.filter((group) => group.column === column).flatMap((group) => group.agents.map((agent) => row(group, agent)));
  return section(`By ${column}`, [column, "Tasks", "Agent", ...(report.versus ? ["Score, 95% interval", "Mean return", TALLY] : [...successHeader(report), "Games"])], rows);
}
