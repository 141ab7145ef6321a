"""Reads trial files, and holds a game's spec, its spaces and a trial's parameters."""
