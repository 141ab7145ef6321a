"""An evaluation, for reading."""

from trialyard.cli.terminal import counted, table
from trialyard.evaluation.report import AgentReport, Evaluation, Interval, PairingReport, Tally

_WIDTH = 41


def render(report: Evaluation, margin: float | None) -> str:
    how = (
        "the agents meet, and change seats on each seed"
        if report.versus
        else "each agent plays alone, on the same seeds"
    )
    lines = [f"Run {report.name}, seed {report.seed}: {counted(report.trials, 'trial')}; {how}. Intervals are 95%.", ""]
    scale = f"{'0':<{_WIDTH // 2 - 1}}0.5{'1':>{_WIDTH // 2 - 1}}"
    rows = [[p.a, p.b, _tally(p), _estimate(p.score, p.interval, ".3f"), p.distinct_games] for p in report.pairings]
    header, *body = table(["a", "b", "won-drawn-lost", "a's score", "distinct"], rows).split("\n")
    width = max(map(len, [header, *body])) + 2
    lines.append(header.ljust(width) + scale)
    lines += [row.ljust(width) + _drawn(pairing) for row, pairing in zip(body, report.pairings, strict=True)]
    agents = sorted(report.agents, key=lambda agent: -(agent.rating or 0))
    seats = list(agents[0].by_seat) if report.versus else []
    strength = ["agent", "rating", "score", "mean return", "won-drawn-lost", *(f"as {seat}" for seat in seats)]
    lines += ["", table(strength, (_strength(agent, seats) for agent in agents))]
    conduct = ["agent", "forfeits", "time-outs", "failures", "invalid moves", "time a move", "tokens a move"]
    lines += ["", table(conduct, map(_conduct, agents)), "", *map(_verdict, report.pairings)]
    if len(report.pairings) > 1:
        lines.append(
            f"These verdicts allow for there being {len(report.pairings)}, so each is stricter than its interval."
        )
    for pairing in report.pairings:
        if pairing.passes_gate is not None:
            shown = "passed: {} is shown" if pairing.passes_gate else "FAILED: {} is not shown"
            lines.append(
                f"Gate {shown.format(pairing.a)} to score {0.5 - (margin or 0):g} or more against {pairing.b}."
            )
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in report.warnings)])


def _tally(tally: Tally) -> str:
    return f"{tally.wins}-{tally.draws}-{tally.losses}"


def _estimate(value: float | None, interval: Interval | None, form: str) -> str:
    if value is None:
        return "-"
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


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
        _estimate(agent.rating, agent.rating_interval, "+z.0f"),
        _estimate(agent.score, agent.interval, ".3f"),
        _estimate(agent.mean_return, agent.return_interval, ".4g"),
        _tally(agent),
        *(_tally(agent.by_seat[seat]) for seat in seats),
    ]


def _conduct(agent: AgentReport) -> list[object]:
    seconds = agent.seconds_per_move
    time = "-" if seconds is None else f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
    invalid = f"{agent.invalid_moves:,} of {agent.moves:,}"
    return [
        agent.label,
        agent.forfeits,
        agent.timeouts,
        agent.failures,
        invalid,
        time,
        _estimate(agent.tokens_per_move, None, ",.0f"),
    ]


def _verdict(pairing: PairingReport) -> str:
    games = counted(pairing.wins + pairing.draws + pairing.losses, "game")
    ending = f" (stopped early, after {games})." if pairing.stopped_early else "."
    if pairing.better:
        return f"{pairing.better} is better than {pairing.b if pairing.better == pairing.a else pairing.a}{ending}"
    returns = _estimate(pairing.return_difference, pairing.return_difference_interval, "+.3g")
    return (
        f"A difference between {pairing.a} and {pairing.b} is not established{ending} Difference in return: {returns}"
    )
