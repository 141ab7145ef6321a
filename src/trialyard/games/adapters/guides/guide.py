"""The form of a guide. Its functions take the unwrapped environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Names = Sequence[str] | Mapping[str, int]
"""In the order of a Discrete space's actions, or with each one's place in that order."""


class Move(NamedTuple):
    seat: int
    action: int
    is_legal: bool


@dataclass(frozen=True)
class Guide:
    names: Callable[[Any, int], Names]
    """For a seat, by its number."""
    rules: Callable[[Any], str] | None = None
    text: Callable[[Any, int, Move | None], str] | None = None
    """It is also given the last move. It must hold nothing that the seat may not know."""


def same_for_all(*names: str) -> Callable[[Any, int], Names]:
    return lambda game, seat: names


def grid(rows: Iterable[Iterable[str]], row_names: Iterable[object], column_names: Iterable[object]) -> str:
    lines = [f"{name:>2} {' '.join(row)}" for name, row in zip(row_names, rows, strict=True)]
    return "\n".join([*lines, f"   {' '.join(map(str, column_names))}"])
