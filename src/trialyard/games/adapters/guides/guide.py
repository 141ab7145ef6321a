"""Defines a guide, and helpers for writing one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Names = Sequence[str] | Mapping[str, int]
"""The names of a Discrete space's actions: a list in their order, or each name with its place in that order."""


class Move(NamedTuple):
    """A move that has been played, with its seat's number and whether the action mask allowed it."""

    seat: int
    action: int
    is_legal: bool


@dataclass(frozen=True)
class Guide:
    """The functions that put one game into words. Each takes the unwrapped environment first."""

    names: Callable[[Any, int], Names]
    """Returns the names of a seat's actions, given the seat's number."""
    rules: Callable[[Any], str] | None = None
    """Returns the game's rules."""
    text: Callable[[Any, int, Move | None], str] | None = None
    """Returns a seat's view, given its number and the last move. It must hold nothing that the seat may not know."""


def same_for_all(*names: str) -> Callable[[Any, int], Names]:
    """Returns a guide's `names` for a game in which every seat has these actions."""
    return lambda game, seat: names


def grid(rows: Iterable[Iterable[str]], row_names: Iterable[object], column_names: Iterable[object]) -> str:
    """Draws a board as text, with the rows' names on the left and the columns' names below."""
    lines = [f"{name:>2} {' '.join(row)}" for name, row in zip(row_names, rows, strict=True)]
    return "\n".join([*lines, f"   {' '.join(map(str, column_names))}"])
