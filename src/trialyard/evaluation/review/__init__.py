"""Finds out what each of a seat's moves cost it."""
