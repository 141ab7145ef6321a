"""Formats an evaluation's report as text for the terminal."""

import itertools

from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table
from trialyard.evaluation.reporting.conclusions import conclusions, estimate_text, heading, shown_scores, worst_tasks
from trialyard.evaluation.reporting.report import AgentReport, Evaluation, PairingReport, ScoreReport, Tally

_PLOT_WIDTH = 41  # odd, so that a score of 0.5 has a character of its own
_OPTIONAL_FIGURES = {"feedback": ".3f", "cost": ".6g"}  # fields of AgentReport, with their formats


def render(report: Evaluation) -> str:
    """Returns the whole report: its heading, the tables that apply to it, and its conclusions and warnings."""
    agents = _in_display_order(report.agents)
    sections = [heading(report)]
    if report.pairings:
        sections.append(_pairings_table(report))
        sections.append(_strengths_table(report, agents))
    if not report.versus and (report.tasks or not report.pairings):
        sections.append(_successes_table(report, agents))
    sections.append(_scores_table(report, [], [([], agents)]))
    sections.append(_dealt_table("team", {agent.label: agent.by_team for agent in agents}))
    sections.append(_dealt_table("role", {agent.label: agent.by_role for agent in agents}))
    for column in dict.fromkeys(group.column for group in report.groups):
        sections.append(_breakdown_table(report, column))
        groups = [([group.value or "-"], group.agents) for group in report.groups if group.column == column]
        sections.append(_scores_table(report, [column], groups))
    if report.by_task:
        sections.append(_tasks_table(report))
    sections.append(_conduct_table(agents))
    warnings = [f"Warning: {warning}" for warning in report.warnings]
    sections.append("\n".join([*conclusions(report), *warnings]))
    return "\n\n".join(section for section in sections if section)


def _in_display_order(agents: list[AgentReport]) -> list[AgentReport]:
    """Returns the agents by falling rating, unless more than two have weights.

    Such agents keep their order, so that a learner's progress can be read down the table.
    """
    if sum(bool(agent.weights) for agent in agents) > 2:
        return agents
    return sorted(agents, key=lambda agent: -(agent.rating or 0))


def _pairings_table(report: Evaluation) -> str:
    """Returns a row for each pairing, with a plot of its score to the right."""
    columns = ["a", "b", "won-drawn-lost", "a's score", "distinct"]
    shows_no_result = any(pairing.no_result for pairing in report.pairings)
    if shows_no_result:
        columns.append("no result")
    rows = []
    for pairing in report.pairings:
        score = estimate_text(pairing.score, pairing.interval, ".3f")
        row = [pairing.a, pairing.b, _tally_text(pairing), score, pairing.distinct_games]
        if shows_no_result:
            row.append(pairing.no_result)
        rows.append(row)

    lines = table(columns, rows).split("\n")
    width = max(map(len, lines)) + 2
    half = _PLOT_WIDTH // 2 - 1
    scale = "0".ljust(half) + "0.5" + "1".rjust(half)
    plots = [scale, *map(_score_plot, report.pairings)]
    return "\n".join(line.ljust(width) + plot for line, plot in zip(lines, plots, strict=True))


def _score_plot(pairing: PairingReport) -> str:
    """Draws a pairing's score as `o` and its interval as `=`, on a line from 0 to 1.

    The mark at 0.5 is `|`, or `+` if the interval covers it.
    """
    cells = ["."] * _PLOT_WIDTH
    cells[_PLOT_WIDTH // 2] = "|"
    if pairing.score is not None and pairing.interval:
        last_cell = _PLOT_WIDTH - 1
        low = round(pairing.interval[0] * last_cell)
        high = round(pairing.interval[1] * last_cell)
        cells[low : high + 1] = ["+" if cell == "|" else "=" for cell in cells[low : high + 1]]
        cells[round(pairing.score * last_cell)] = "o"
    return "".join(cells)


def _strengths_table(report: Evaluation, agents: list[AgentReport]) -> str:
    """Returns each agent's rating, score and return over all of its games."""
    header = ["agent", "rating", "score", "mean return"]
    is_mixed = report.tables == "mixed"
    seats: list[str] = []
    if is_mixed:
        header += ["mean rank", "games"]
    else:
        if report.versus and not any(agent.by_team for agent in agents):
            seats = list(agents[0].by_seat)
        header.append("won-drawn-lost")
        header += [f"as {seat}" for seat in seats]
    rows = []
    for agent in agents:
        row = [agent.label, estimate_text(agent.rating, agent.rating_interval, "+z.0f"), *_score_and_return(agent)]
        if is_mixed:
            row += [estimate_text(agent.mean_rank, None, ".2f"), f"{agent.games:,}"]
        else:
            row.append(_tally_text(agent))
            row += [_tally_text(agent.by_seat[seat]) for seat in seats]
        rows.append(row)
    return table(header, rows)


def _score_and_return(agent: AgentReport) -> list[str]:
    """Returns the cells for an agent's score and mean return, each with its interval."""
    return [
        estimate_text(agent.score, agent.interval, ".3f"),
        estimate_text(agent.mean_return, agent.return_interval, ".4g"),
    ]


def _successes_table(report: Evaluation, agents: list[AgentReport]) -> str:
    """Returns how often each agent succeeded, for agents that do not play each other."""
    header = ["agent", *_success_header(report)]
    shows_no_result = any(agent.no_result for agent in agents)
    if shows_no_result:
        header.append("no result")
    rows = []
    for agent in agents:
        row = [agent.label, *_success_cells(report, agent)]
        if shows_no_result:
            row.append(str(agent.no_result))
        rows.append(row)
    return table(header, rows)


def _ks(report: Evaluation) -> list[int]:
    """Returns each k for which some agent has a pass@k, in rising order."""
    return sorted({k for agent in report.agents for k in agent.pass_at})


def _success_header(report: Evaluation) -> list[str]:
    """Returns the names of the columns that `_success_cells` fills."""
    ks = _ks(report)
    header = ["success rate", "mean return"]
    header += [f"pass@{k}" for k in ks]
    header += [f"pass^{k}" for k in ks if k > 1]  # pass^1 is the same as pass@1
    return header


def _success_cells(report: Evaluation, agent: AgentReport) -> list[str]:
    """Returns the cells for an agent's success rate, mean return, pass@k and pass^k."""
    ks = _ks(report)
    pass_rates = [agent.pass_at.get(k) for k in ks]
    pass_rates += [agent.pass_all.get(k) for k in ks if k > 1]
    cells = [
        estimate_text(agent.success_rate, agent.success_interval, ".3f"),
        estimate_text(agent.mean_return, agent.return_interval, ".4g"),
    ]
    for rate in pass_rates:
        cells.append(estimate_text(rate.value, rate.interval, ".3f") if rate else "-")
    return cells


def _scores_table(report: Evaluation, header: list[str], groups: list[tuple[list[str], list[AgentReport]]]) -> str:
    """Returns each agent's mean of each named score, or an empty string if none is shown.

    Each group of agents comes with its first cells, which `header` names.
    """
    names = shown_scores(report)
    shows_lacking = any(score.lacking for agent in report.agents for score in agent.scores.values())
    rows = []
    for cells, agents in groups:
        for name, agent in itertools.product(names, agents):
            if score := agent.scores.get(name):
                mean = estimate_text(score.mean, score.interval, ".3f" if score.is_truth else ".4g")
                rows.append([*cells, name, agent.label, mean, *([score.lacking] if shows_lacking else [])])
    lacking = ["games without it"] if shows_lacking else []
    return table([*header, "score", "agent", "mean", *lacking], rows) if rows else ""


def _dealt_table(kind: str, scores_by_agent: dict[str, dict[str, ScoreReport]]) -> str:
    """Returns each agent's score in each team or role, as `kind` says, or an empty string if the game has none."""
    names = {name for scores in scores_by_agent.values() for name in scores}
    rows = []
    for name in sorted(names):
        for label, scores in scores_by_agent.items():
            if result := scores.get(name):
                rows.append([name, label, estimate_text(result.score, result.interval, ".3f"), _tally_text(result)])
    return table([kind, "agent", "score", "won-drawn-lost"], rows) if rows else ""


def _breakdown_table(report: Evaluation, column: str) -> str:
    """Returns each agent's results for each value of one column of the tasks."""

    def figures(agent: AgentReport) -> list[str]:
        if report.versus:
            return [*_score_and_return(agent), _tally_text(agent)]
        return _success_cells(report, agent)

    header = ["score", "mean return", "won-drawn-lost"] if report.versus else _success_header(report)
    rows = []
    for group in report.groups:
        if group.column == column:
            rows += [[group.value or "-", group.tasks, agent.label, *figures(agent)] for agent in group.agents]
    return table([column, "tasks", "agent", *header], rows)


def _tasks_table(report: Evaluation) -> str:
    """Returns how each agent did on the tasks that went worst, and says how many tasks are left out."""
    rows = worst_tasks(report)
    labels = [agent.label for agent in report.agents]
    text = table(["task", *labels], rows)
    if left_out := len(report.by_task) - len(rows):
        text += f"\n--json has the other {left_out:,}."
    return text


def _conduct_table(agents: list[AgentReport]) -> str:
    """Returns each agent's faults and what its moves took. Feedback and cost are shown if any agent has them."""
    formats = {}
    for name, form in _OPTIONAL_FIGURES.items():
        if any(getattr(agent, name) is not None for agent in agents):
            formats[name] = form
    header = ["agent", "forfeits", "time-outs", "failures", "invalid moves", "time a move", "tokens a move", *formats]
    rows = []
    for agent in agents:
        row = [
            agent.label,
            agent.forfeits,
            agent.timeouts,
            agent.failures,
            f"{agent.invalid_moves:,} of {agent.moves:,}",
            _time_per_move(agent),
            estimate_text(agent.tokens_per_move, None, ",.0f"),
        ]
        row += [estimate_text(getattr(agent, name), None, form) for name, form in formats.items()]
        rows.append(row)
    return table(header, rows)


def _time_per_move(agent: AgentReport) -> str:
    """Returns the cell for an agent's mean time for a move, with its paused time if that is worth a mention."""
    text = "-" if agent.seconds_per_move is None else _duration_text(agent.seconds_per_move)
    paused_per_move = agent.paused_seconds_per_move or 0
    if paused_per_move * agent.moves >= LEAST_PAUSE_SHOWN:
        text += f" (+{_duration_text(paused_per_move)} paused)"
    return text


def _duration_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def _tally_text(tally: Tally) -> str:
    return f"{tally.wins}-{tally.draws}-{tally.losses}"
