"""An evaluation, for reading."""

from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table
from trialyard.evaluation.reporting.conclusions import conclusions, estimate_text, heading, worst_tasks
from trialyard.evaluation.reporting.report import AgentReport, Evaluation, PairingReport, ScoreReport, Tally

_WIDTH = 41


def render(report: Evaluation) -> str:
    agents = sorted(report.agents, key=lambda agent: -(agent.rating or 0))
    if sum(bool(agent.weights) for agent in agents) > 2:  # so that a learner's progress can be read
        agents = report.agents
    conduct = ["agent", "forfeits", "time-outs", "failures", "invalid moves", "time a move", "tokens a move"]
    extras = {
        name: form
        for name, form in (("feedback", ".3f"), ("cost", ".6g"))
        if any(getattr(agent, name) is not None for agent in agents)
    }
    sections = [
        heading(report),
        _pairings(report) if report.pairings else "",
        _strengths(report, agents) if report.pairings else "",
        _successes(report, agents) if not report.versus and (report.tasks or not report.pairings) else "",
        _by_dealt("team", {agent.label: agent.by_team for agent in agents}),
        _by_dealt("role", {agent.label: agent.by_role for agent in agents}),
        *(_breakdown(report, column) for column in dict.fromkeys(group.column for group in report.groups)),
        _tasks(report) if report.by_task else "",
        table([*conduct, *extras], (_conduct(agent, extras) for agent in agents)),
        "\n".join([*conclusions(report), *(f"Warning: {warning}" for warning in report.warnings)]),
    ]
    return "\n\n".join(filter(None, sections))


def _pairings(report: Evaluation) -> str:
    scale = f"{'0':<{_WIDTH // 2 - 1}}0.5{'1':>{_WIDTH // 2 - 1}}"
    rows = [[p.a, p.b, _tally(p), estimate_text(p.score, p.interval, ".3f"), p.distinct_games] for p in report.pairings]
    columns = ["a", "b", "won-drawn-lost", "a's score", "distinct"]
    if any(pairing.no_result for pairing in report.pairings):
        columns.append("no result")
        rows = [[*row, pairing.no_result] for row, pairing in zip(rows, report.pairings, strict=True)]
    header, *body = table(columns, rows).split("\n")
    width = max(map(len, [header, *body])) + 2
    drawn = [row.ljust(width) + _drawn(pairing) for row, pairing in zip(body, report.pairings, strict=True)]
    return "\n".join([header.ljust(width) + scale, *drawn])


def _strengths(report: Evaluation, agents: list[AgentReport]) -> str:
    if report.tables == "mixed":
        rows = [
            [*_strength(one, [])[:4], estimate_text(one.mean_rank, None, ".2f"), f"{one.games:,}"] for one in agents
        ]
        return table(["agent", "rating", "score", "mean return", "mean rank", "games"], rows)
    seats = list(agents[0].by_seat) if report.versus and not any(agent.by_team for agent in agents) else []
    header = ["agent", "rating", "score", "mean return", "won-drawn-lost", *(f"as {seat}" for seat in seats)]
    return table(header, (_strength(agent, seats) for agent in agents))


def _successes(report: Evaluation, agents: list[AgentReport]) -> str:
    if not any(agent.no_result for agent in agents):
        return table(["agent", *_success_header(report)], ([one.label, *_success(report, one)] for one in agents))
    rows = ([agent.label, *_success(report, agent), agent.no_result] for agent in agents)
    return table(["agent", *_success_header(report), "no result"], rows)


def _tasks(report: Evaluation) -> str:
    rows = worst_tasks(report)
    drawn = table(["task", *(agent.label for agent in report.agents)], rows)
    others = len(report.by_task) - len(rows)
    return drawn + (f"\n--json has the other {others:,}." if others else "")


def _ks(report: Evaluation) -> list[int]:
    return sorted({k for agent in report.agents for k in agent.pass_at})


def _success_header(report: Evaluation) -> list[str]:
    ks = _ks(report)
    return ["success rate", "mean return", *(f"pass@{k}" for k in ks), *(f"pass^{k}" for k in ks if k > 1)]


def _success(report: Evaluation, agent: AgentReport) -> list[str]:
    passing = [*map(agent.pass_at.get, _ks(report)), *(agent.pass_all.get(k) for k in _ks(report) if k > 1)]
    return [
        estimate_text(agent.success_rate, agent.success_interval, ".3f"),
        estimate_text(agent.mean_return, agent.return_interval, ".4g"),
        *(estimate_text(one.value, one.interval, ".3f") if one else "-" for one in passing),
    ]


def _by_dealt(kind: str, scores: dict[str, dict[str, ScoreReport]]) -> str:
    rows = [
        [name, label, estimate_text(one.score, one.interval, ".3f"), _tally(one)]
        for name in sorted({name for own in scores.values() for name in own})
        for label, own in scores.items()
        if (one := own.get(name))
    ]
    return table([kind, "agent", "score", "won-drawn-lost"], rows) if rows else ""


def _breakdown(report: Evaluation, column: str) -> str:
    def figures(agent: AgentReport) -> list[str]:
        return _strength(agent, [])[2:] if report.versus else _success(report, agent)

    header = ["score", "mean return", "won-drawn-lost"] if report.versus else _success_header(report)
    groups = [group for group in report.groups if group.column == column]
    rows = [[group.value or "-", group.tasks, one.label, *figures(one)] for group in groups for one in group.agents]
    return table([column, "tasks", "agent", *header], rows)


def _tally(tally: Tally) -> str:
    return f"{tally.wins}-{tally.draws}-{tally.losses}"


def _drawn(pairing: PairingReport) -> str:
    cells = ["."] * _WIDTH
    cells[_WIDTH // 2] = "|"
    if pairing.score is not None and pairing.interval:
        low, middle, high = (
            round(value * (_WIDTH - 1)) for value in (pairing.interval[0], pairing.score, pairing.interval[1])
        )
        cells[low : high + 1] = ["+" if cell == "|" else "=" for cell in cells[low : high + 1]]
        cells[middle] = "o"
    return "".join(cells)


def _strength(agent: AgentReport, seats: list[str]) -> list[str]:
    return [
        agent.label,
        estimate_text(agent.rating, agent.rating_interval, "+z.0f"),
        estimate_text(agent.score, agent.interval, ".3f"),
        estimate_text(agent.mean_return, agent.return_interval, ".4g"),
        _tally(agent),
        *(_tally(agent.by_seat[seat]) for seat in seats),
    ]


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def _conduct(agent: AgentReport, extras: dict[str, str]) -> list[object]:
    seconds = agent.seconds_per_move
    time = "-" if seconds is None else _duration(seconds)
    if (agent.paused_seconds_per_move or 0) * agent.moves >= LEAST_PAUSE_SHOWN:
        time += f" (+{_duration(agent.paused_seconds_per_move or 0)} paused)"
    invalid = f"{agent.invalid_moves:,} of {agent.moves:,}"
    return [
        agent.label,
        agent.forfeits,
        agent.timeouts,
        agent.failures,
        invalid,
        time,
        estimate_text(agent.tokens_per_move, None, ",.0f"),
        *(estimate_text(getattr(agent, name), None, form) for name, form in extras.items()),
    ]
