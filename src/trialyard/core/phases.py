"""A trial's lifecycle. Only STEPPING and ACTING alternate; any phase can lead to an end."""

from enum import IntEnum, auto


class Phase(IntEnum):
    WAITING_FOR_PARTICIPANTS = auto()
    RESETTING = auto()
    STEPPING = auto()
    ACTING = auto()
    WAITING_FOR_FEEDBACK = auto()  # the game is over, and its judges are not done
    ENDED = auto()


# Looking a member up in its enum is slow enough to show in every tick.
WAITING_FOR_PARTICIPANTS, RESETTING, STEPPING, ACTING, WAITING_FOR_FEEDBACK, ENDED = Phase
