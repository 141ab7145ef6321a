"""The phases of a trial."""

from enum import Enum, auto


class Phase(Enum):
    GATHERING = auto()
    STEPPING = auto()
    ACTING = auto()
    LINGERING = auto()
    ENDED = auto()


# Looking a member up in its enum is slow enough to show in every tick.
GATHERING, STEPPING, ACTING, LINGERING, ENDED = Phase
