"""The summary of a run."""

from collections import Counter, defaultdict

from trialyard._util.text import counted
from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage

_MOST_FAILURES = 5


class Summary:
    """Keeps totals only, so that a run of any length fits."""

    def __init__(self) -> None:
        self.trials = 0
        self.all_ok = True
        self.stopped_by: str | None = None
        self.stored_ids: set[str] = set()
        """Of the trials that had ended before this command."""
        self._stored = 0
        self._ticks = 0
        self._reasons: Counter[str] = Counter()
        self._seats: dict[tuple[str, str], defaultdict[str, float]] = {}
        self._dealt: dict[str, dict[str, str | None]] = {"team": {}, "role": {}}  # by seat
        self._usage: dict[str, None] = {}
        self._used = defaultdict[tuple[str, str], float](float)  # by seat and name
        self._failures: dict[str, str] = {}
        self._drops: dict[str, tuple[int, object]] = {}
        self._last: TrialResult | None = None

    def add(self, result: TrialResult) -> None:
        self.trials += 1
        self._stored += result.id in self.stored_ids
        if outage := permanent_outage(result):
            self.stopped_by = self.stopped_by or outage.detail
        self.all_ok &= result.end.ok and not outage
        self._ticks += result.ticks
        self._reasons[f"unscored ({result.end.cause})" if result.end.cause else result.end.reason] += 1
        self._last = result
        if (not result.end.ok or result.end.reason == "forfeit") and len(self._failures) < _MOST_FAILURES:
            self._failures.setdefault(str(result.end), f"trial {result.id}, seed {result.seed}")
        for actor in result.actors:
            if actor.dropped:
                count, example = self._drops.get(actor.name, (0, actor.dropped))
                self._drops[actor.name] = count + 1, example
            for kind, value in (("team", actor.team), ("role", actor.role)):
                if self._dealt[kind].setdefault(actor.name, value) != value:
                    self._dealt[kind][actor.name] = "varies"
            totals = self._seats.setdefault((actor.name, actor.label), defaultdict(float))
            totals["trials"] += 1
            totals[actor.outcome or "undecided"] += 1
            totals["return"] += actor.total_reward
            totals["answers"] += actor.answers
            totals["paused"] += actor.paused_seconds
            totals["invalid"] += actor.rejected + actor.unreadable
            if actor.feedback is not None:
                totals["graded"] += 1
                totals["feedback"] += actor.feedback
        self.add_usage(result)

    def add_usage(self, trial: TrialInfo) -> None:
        for actor in trial.actors:
            for name, amount in actor.usage.items():
                self._usage[name] = None
                self._used[actor.name, name] += amount

    def render(self, seconds: float) -> str:
        if self._last is None:
            return "No trial ended."
        if self.trials == 1:
            lines = [
                f"Trial {self._last.id}, seed {self._last.seed}: {self._last.end}, after {counted(self._ticks, 'tick')}"
            ]
            lines += [", ".join(f"{key}: {value}" for key, value in self._last.info.items())] if self._last.info else []
        else:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._reasons.most_common())
            lines = [f"{counted(self.trials, 'trial')}, {counted(self._ticks, 'tick')} in {seconds:.1f} s: {reasons}"]
            lines += [f"  {end} ({example})" for end, example in self._failures.items()]
        lines += [
            f"  {counted(count, 'trial')} went on without {name}: {why}" for name, (count, why) in self._drops.items()
        ]
        if self._stored:
            lines.append(f"  {self.trials - self._stored:,} played now, and {self._stored:,} stored earlier")
        return "\n".join([*lines, "", self._table()])

    def _table(self) -> str:
        invalid = bool(self._usage) or any(totals["invalid"] for totals in self._seats.values())
        graded = any(totals["graded"] for totals in self._seats.values())
        dealt = {kind: values for kind, values in self._dealt.items() if set(values.values()) - {None, "varies"}}
        header = ["seat", "actor", *dealt, "wins", "draws", "losses", "mean return"]
        paused = any(totals["paused"] >= LEAST_PAUSE_SHOWN for totals in self._seats.values())
        header += ["invalid"] * invalid + ["feedback"] * graded + ["paused"] * paused
        header += [name.replace("_", " ") for name in self._usage]
        rows = []
        for (name, label), totals in self._seats.items():
            row = [name, label, *(values[name] or "-" for values in dealt.values())]
            row += [f"{totals[key]:,.0f}" for key in ("win", "draw", "loss")]
            row.append(f"{totals['return'] / totals['trials']:.3f}")
            if invalid:
                share = totals["invalid"] / (totals["answers"] or 1)
                row.append(f"{totals['invalid']:,.0f} of {totals['answers']:,.0f} ({share:.0%})")
            if graded:
                row.append(f"{totals['feedback'] / totals['graded']:.3f}" if totals["graded"] else "-")
            if paused:
                row.append(f"{totals['paused']:,.1f} s")
            rows.append(row + [f"{self._used[name, kind]:,.10g}" for kind in self._usage])
        return table(header, rows)
