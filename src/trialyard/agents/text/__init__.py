"""Puts a turn into words, and reads moves, talk and grades out of replies."""
