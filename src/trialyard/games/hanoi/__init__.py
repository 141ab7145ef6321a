"""The Tower of Hanoi for one seat, with a solver."""
