"""Decides whether an agent succeeded in a game."""

from collections.abc import Iterable
from math import isclose

from trialyard.client.scoring.parts import Part
from trialyard.values import EndReason, counted_as


class SuccessRule:
    """The rule for what counts as a success of one agent: a true score, a win, or a number that is high enough.

    That number is the score that decides, or the return in a game with no scores. Unless the user gives a
    `least_return` for it, the rule follows from that agent's own games, and so not from who else is in a run.
    """

    def __init__(self, least_return: float | None, parts: Iterable[Part] = ()) -> None:
        self._least_return = least_return
        self._has_outcomes = False
        self._has_returns = False  # some game was completed with no outcome
        self._has_other_returns = False  # its return was not -1, 0 or 1, so a 1 need not mean that a game was solved
        self._score_names: set[str] = set()  # of the scores that have decided
        self._has_numbers = False  # one of those was a number
        self._has_other_scale = False  # it was beyond -1 to 1, so a 1 need not be full marks
        self.is_shown = least_return is not None
        """Whether the user has said what counts, or a game has shown it."""
        self._has_games = False  # some game had no fault
        for part in parts:
            self.add(part)

    def add(self, part: Part) -> None:
        """Learns from one of the agent's games. A game with a fault of the agent's shows nothing."""
        if part.score_name:
            self._score_names.add(part.score_name)
        if part.fault:
            return
        self._has_games = True
        if part.goes_by_score:
            self._add_score(part.score)
        elif part.points is not None:
            self._has_outcomes |= part.points > 0  # a forfeit hides a loss, so losses must decide nothing
            self.is_shown = True
        elif counted_as(part.result.end) == EndReason.COMPLETED:
            self._has_other_returns |= part.mean_return not in (-1, 0, 1)
            self._has_returns = True
            self.is_shown = True

    def _add_score(self, score: bool | float | None) -> None:
        if score is not None:
            self._has_numbers |= not isinstance(score, bool)
            self._has_other_scale |= not _reaches(1, abs(score))
            self.is_shown = True

    @property
    def is_guessed(self) -> bool:
        """Whether `meaning` is only the default, since the user has said nothing and no game was played out."""
        return not (self.is_shown or self._score_names or self._has_games)

    @property
    def meaning(self) -> str | None:
        """The words for what counts as a success, or None if neither the user nor the game says."""
        if self._score_names:
            return self._meaning_by_score()
        if self._least_return is not None:
            return f"a return of {self._least_return:g} or more"
        if self._has_outcomes or not self._has_returns:
            return "a win"
        return None if self._has_other_returns else "a return of 1 or more"

    def _meaning_by_score(self) -> str | None:
        score = f"the score '{min(self._score_names)}'" if len(self._score_names) == 1 else "the main score"
        if self._least_return is not None:
            return f"a game in which {score} is {self._least_return:g} or more"
        if self._has_other_scale:
            return None
        return f"a game in which {score} is {'1' if self._has_numbers else 'true'}"

    def test(self, part: Part) -> bool | None:
        """Returns whether a game was a success, or None if that cannot be told."""
        if part.fault:
            return False
        if part.goes_by_score:
            return self._test_score(part.score)
        if self._least_return is not None:
            return _reaches(part.mean_return, self._least_return)
        if self._has_outcomes or part.points is not None or counted_as(part.result.end) != EndReason.COMPLETED:
            return part.points == 1
        return None if self._has_other_returns else part.mean_return == 1

    def _test_score(self, score: bool | float | None) -> bool | None:
        if score is None:
            return False
        if self._least_return is not None:
            return _reaches(score, self._least_return)
        return None if self._has_other_scale else _reaches(score, 1)


def _reaches(value: float, least: float) -> bool:
    """Returns whether a value is at least `least`, allowing for rounding.

    0.7 is a little less as a 32-bit float, and so is the sum of seven rewards of 0.1.
    """
    return value >= least or isclose(value, least, rel_tol=2**-23)
