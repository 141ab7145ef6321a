import { get, keepUp } from "../api.js";
import { empty, fill, h, link, loading, number, refill, table, when } from "../dom.js";
import { interval } from "../plots.js";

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

function draw(report) {
  const games = (text, players) => h("a", { href: link("trials", { run: report.name, players }), "data-key": players }, text);
  const tally = (one) => `${number(one.wins)} / ${number(one.draws)} / ${number(one.losses)}`;
  const bounds = report.agents.flatMap((agent) => agent.rating_interval ?? []);
  const scale = [Math.min(...bounds, 0), Math.max(...bounds, 0)];
  const agents = report.agents
    .toSorted((a, b) => b.rating - a.rating)
    .map((agent) => [
      h("b", agent.label),
      interval(agent.rating, agent.rating_interval, scale, 0, 0),
      tally(agent),
      number(agent.mean_return),
      number(agent.forfeits + agent.timeouts + agent.failures),
      number(agent.invalid_moves),
    ]);
  const pairings = report.pairings.map((one) => [
    report.versus ? games(`${one.a} vs ${one.b}`, `${one.a} vs ${one.b}`) : h("span", games(one.a, one.a), " vs ", games(one.b, one.b)),
    interval(one.score, one.interval, [0, 1], 0.5, 2),
    tally(one),
    one.better ? h("b", `${one.better} is better`) : h("span.muted", "not established"),
  ]);
  return h(
    "div.stack",
    h("div.title", h("h1", report.name), games(`All ${number(report.trials)} games`)),
    report.warnings.map((text) => h("p.banner", text)),
    h("h2", "Ratings"),
    h("div.card.flush", table(["Agent", "Elo rating, 95% interval", "Won / drawn / lost", "Mean return", "Faults", "Invalid moves"], agents)),
    h("h2", "Pairings"),
    h("div.card.flush", table(["Games", "The first's score, 95% interval", "Won / drawn / lost", "Verdict"], pairings)),
  );
}
