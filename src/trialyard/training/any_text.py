"""Defines the Gymnasium space that stands for a game's own space of strings, where that is not in this process."""

import string
from typing import Any

from gymnasium import spaces


class AnyText(spaces.Space[str]):
    """The space of all strings. Gymnasium's Text would need to know their characters, and their greatest length."""

    def __init__(self) -> None:
        super().__init__(dtype=str)

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Returns a few random letters."""
        return "".join(self.np_random.choice(list(string.ascii_lowercase), 8))

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AnyText)

    def __repr__(self) -> str:
        return "AnyText()"
