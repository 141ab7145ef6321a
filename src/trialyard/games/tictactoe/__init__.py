"""Tic-tac-toe for two seats, with a perfect player."""
