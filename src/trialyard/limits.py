"""The limits on sizes and counts, each of which an environment variable can move."""

import os
from dataclasses import dataclass

from trialyard.errors import InputError


@dataclass(frozen=True)
class Limit:
    """A limit, with the environment variable that moves it and the unit that messages give it in."""

    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        """The limit in force, read from the environment each time. A bad setting raises InputError."""
        text = os.environ.get(self.variable) or str(self.default)
        if not (text.isascii() and text.isdigit() and int(text) > 0):
            raise InputError(f"{self.variable} must be a whole number of 1 or more, not '{text}'")
        return int(text)

    def name(self, value: int | None = None) -> str:
        """Returns the phrase by which an error names this limit. `value` replaces this process's own setting."""
        return f"the limit of {value or self.value:,} {self.unit} ({self.variable})"


PAYLOAD_MIB = Limit("TRIALYARD_MAX_PAYLOAD_MIB", 64, "MiB")
ACTORS = Limit("TRIALYARD_MAX_ACTORS", 1024, "actors in a trial")
MESSAGES = Limit("TRIALYARD_MAX_MESSAGES", 10_000, "messages from one actor in a tick")
TRIALS = Limit("TRIALYARD_MAX_TRIALS", 100_000, "trials at a time")
WAITING_TRIALS = Limit("TRIALYARD_MAX_WAITING_TRIALS", 10_000, "trials waiting for a participant")
EVALUATION_GAMES = Limit("TRIALYARD_MAX_EVALUATION_GAMES", 1_000_000, "games in an evaluation")
FILE_MIB = Limit("TRIALYARD_MAX_FILE_MIB", 4, "MiB")
TASK_FILE_MIB = Limit("TRIALYARD_MAX_TASK_FILE_MIB", 256, "MiB")
FILE_DEPTH = Limit("TRIALYARD_MAX_FILE_DEPTH", 64, "levels")
FILE_VALUES = Limit("TRIALYARD_MAX_FILE_VALUES", 200_000, "values")
KEPT_WEIGHTS = Limit("TRIALYARD_MAX_KEPT_WEIGHTS", 32, "versions of weights")
KEPT_WEIGHTS_MIB = Limit("TRIALYARD_MAX_KEPT_WEIGHTS_MIB", 1024, "MiB")


class TooDeepError(InputError):
    """Raised when values that a user gave are nested deeper than `FILE_DEPTH` allows."""

    def __init__(self, line: int | None = None) -> None:
        super().__init__(f"values are nested deeper than {FILE_DEPTH.name()}", line=line)
