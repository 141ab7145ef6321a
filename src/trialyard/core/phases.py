"""The phases of a trial. `trial.py` opens with the table of their transitions."""

from enum import IntEnum, auto


class Phase(IntEnum):
    """The stages of a trial's life, in order. Only STEPPING and ACTING alternate, and any phase can lead to an end."""

    WAITING_FOR_PARTICIPANTS = auto()
    RESETTING = auto()  # the environment is making its first step
    STEPPING = auto()  # the environment is making a later step
    ACTING = auto()  # the seats that were asked are choosing their actions
    WAITING_FOR_FEEDBACK = auto()  # the game is over, and its judges are not done
    ENDED = auto()


# Looking a member up in its enum is slow enough to show in every tick.
WAITING_FOR_PARTICIPANTS, RESETTING, STEPPING, ACTING, WAITING_FOR_FEEDBACK, ENDED = Phase
