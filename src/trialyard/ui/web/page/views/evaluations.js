// The list of evaluations, one evaluation, and the games behind one of its counts.

import { get, keepUp } from "../api.js";
import { empty, fill, h, link, loading, number, refill, table, when, words } from "../dom.js";
import { drawReport } from "./report.js";
import { listing } from "./trials.js";

export async function evaluations(root, _query, signal) {
  const list = h("div", loading());
  fill(root, h("div.title", h("h1", "Evaluations")), list);
  await keepUp(signal, async () => {
    refill(list, await get("evaluations", {}, signal), (runs) => {
      if (!runs.length) return empty("No evaluations yet", "Run ", h("code", "trialyard eval tictactoe --actor random --actor minimax"), " on the same store.");
      const name = (run) => h("a", { href: link("evaluation", { name: run.name }), "data-key": run.name }, run.name);
      const rows = runs.map((run) => [name(run), run.environment, run.agents.join(", "), h("span.muted", when(run.at))]);
      return h("div.card.flush", table(["Evaluation", "Game", "Agents", "Latest"], rows));
    });
    return 3000;
  });
}

export async function evaluation(root, { name }, signal) {
  await keepUp(signal, async () => {
    const report = await get("evaluation", { name }, signal);
    refill(root, report, () => (report.agents ? drawReport(report) : empty(`${name} is running`, "None of its ", h("a", { href: link("trials", { run: name }) }, "games"), " has ended yet.")));
    return report.is_running ? 2000 : report.missing ? 5000 : null;
  });
}

export async function games(root, query, signal) {
  const { name, count = "games", agent, opponent, seat, team, role, column, value, task } = query;
  const page = await get("evaluation_games", query, signal);
  const which = [agent && ` of ${agent}`, opponent && ` against ${opponent}`, [seat, team, role].map((one) => one && ` as ${one}`), column && ` where ${column} is ${value ?? "empty"}`, task && ` on the task ${task}`];
  const what = count === "uncounted" ? "trials that are not counted: unfinished, stopped, ended by an outage, set aside, or played after an early stop" : [count === "undecided" ? "undecided games" : words(count), which];
  const scope = h("p.muted", "Of the evaluation ", h("a", { href: link("evaluation", { name }) }, name), ": the ", what, ".");
  fill(root, h("div.title", h("h1", "Games")), scope, page.total ? listing(page, "games", query) : empty("There are none"));
}
