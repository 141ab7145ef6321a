"""Sums up a run's trials, and formats the totals as text for the terminal."""

from collections import Counter, defaultdict

from trialyard._util.text import counted
from trialyard.cli.terminal import LEAST_PAUSE_SHOWN, table
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage

_MOST_FAILURES = 5  # how many different failures are shown, each with an example


class Summary:
    """The summary of a run. It keeps only totals, so that a run of any length fits in memory."""

    def __init__(self) -> None:
        self.trials = 0
        self.all_ok = True
        self.stopped_by: str | None = None
        """The detail of the first permanent outage, which stops a run."""
        self.stored_ids: set[str] = set()
        """The ids of the trials that had ended before this command."""
        self._stored_count = 0
        self._ticks = 0
        self._reasons: Counter[str] = Counter()
        self._seats: dict[tuple[str, str], defaultdict[str, float]] = {}  # the totals, by a seat's name and label
        self._dealt: dict[str, dict[str, str | None]] = {"team": {}, "role": {}}  # each seat's, or "varies"
        self._usage_names: dict[str, None] = {}  # a set that keeps its order
        self._usage = defaultdict[tuple[str, str], float](float)  # by the seat's name and the usage's name
        self._failures: dict[str, str] = {}  # an example of a trial for each end
        self._drops: dict[str, tuple[int, object]] = {}  # how often each seat was dropped, and why the first time
        self._last: TrialResult | None = None

    def add(self, result: TrialResult) -> None:
        """Adds a trial's result to the totals."""
        self.trials += 1
        if result.id in self.stored_ids:
            self._stored_count += 1
        if outage := permanent_outage(result):
            self.stopped_by = self.stopped_by or outage.detail
        end = result.end
        if outage or not end.ok:
            self.all_ok = False
        self._ticks += result.ticks
        reason = f"unscored ({end.cause})" if end.cause else end.reason
        self._reasons[reason] += 1
        self._last = result
        if (not end.ok or end.reason == "forfeit") and len(self._failures) < _MOST_FAILURES:
            self._failures.setdefault(str(end), f"trial {result.id}, seed {result.seed}")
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
        """Adds what a trial's actors used, such as tokens, without counting the trial itself."""
        for actor in trial.actors:
            for name, amount in actor.usage.items():
                self._usage_names[name] = None
                self._usage[actor.name, name] += amount

    def render(self, seconds: float) -> str:
        """Returns the summary as text. `seconds` is how long the run took, which is not shown for a single trial."""
        last = self._last
        if last is None:
            return "No trial ended."
        ticks = counted(self._ticks, "tick")
        if self.trials == 1:
            lines = [f"Trial {last.id}, seed {last.seed}: {last.end}, after {ticks}"]
            if last.info:
                lines.append(", ".join(f"{key}: {value}" for key, value in last.info.items()))
        else:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self._reasons.most_common())
            lines = [f"{counted(self.trials, 'trial')}, {ticks} in {seconds:.1f} s: {reasons}"]
            lines += [f"  {end} ({example})" for end, example in self._failures.items()]
        for name, (count, why) in self._drops.items():
            lines.append(f"  {counted(count, 'trial')} went on without {name}: {why}")
        if self._stored_count:
            lines.append(
                f"  {self.trials - self._stored_count:,} played now, and {self._stored_count:,} stored earlier"
            )
        return "\n".join([*lines, "", self._table()])

    def _table(self) -> str:
        """Returns a table with a row for each seat and label. Columns that would say nothing are left out."""
        shows_invalid = bool(self._usage_names) or any(totals["invalid"] for totals in self._seats.values())
        shows_feedback = any(totals["graded"] for totals in self._seats.values())
        shows_pauses = any(totals["paused"] >= LEAST_PAUSE_SHOWN for totals in self._seats.values())
        # Teams or roles are shown only if some seat always had the same one.
        dealt = {kind: by_seat for kind, by_seat in self._dealt.items() if set(by_seat.values()) - {None, "varies"}}

        header = ["seat", "actor", *dealt, "wins", "draws", "losses", "mean return"]
        if shows_invalid:
            header.append("invalid")
        if shows_feedback:
            header.append("feedback")
        if shows_pauses:
            header.append("paused")
        header += [name.replace("_", " ") for name in self._usage_names]

        rows = []
        for (seat, label), totals in self._seats.items():
            row = [seat, label]
            row += [by_seat[seat] or "-" for by_seat in dealt.values()]
            row += [f"{totals[outcome]:,.0f}" for outcome in ("win", "draw", "loss")]
            row.append(f"{totals['return'] / totals['trials']:.3f}")
            if shows_invalid:
                share = totals["invalid"] / (totals["answers"] or 1)
                row.append(f"{totals['invalid']:,.0f} of {totals['answers']:,.0f} ({share:.0%})")
            if shows_feedback:
                row.append(f"{totals['feedback'] / totals['graded']:.3f}" if totals["graded"] else "-")
            if shows_pauses:
                row.append(f"{totals['paused']:,.1f} s")
            row += [self._amount(seat, name) for name in self._usage_names]
            rows.append(row)
        return table(header, rows)

    def _amount(self, seat: str, name: str) -> str:
        """Returns a seat's usage as text. Only the gateway counts requests, so none on record does not mean 0."""
        if name == "requests" and (seat, name) not in self._usage:
            return "-"
        return f"{self._usage.get((seat, name), 0):,.10g}"
