"""The phases of a trial."""

from enum import Enum, auto


class Phase(Enum):
    WAITING_FOR_PARTICIPANTS = auto()
    STEPPING = auto()
    ACTING = auto()
    WAITING_FOR_FEEDBACK = auto()
    ENDED = auto()


# Looking a member up in its enum is slow enough to show in every tick.
WAITING_FOR_PARTICIPANTS, STEPPING, ACTING, WAITING_FOR_FEEDBACK, ENDED = Phase
