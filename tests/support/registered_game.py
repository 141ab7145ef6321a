"""Adds a game to PettingZoo's registry, as an installed package would."""

import pettingzoo

NAME = "pettingzoo:theirs/noughts-v0"


def make(**arguments):
    return pettingzoo.make("aec", "classic/tictactoe-v3", **arguments)


pettingzoo.register("aec", "theirs/noughts-v0", entry_point="registered_game:make")
