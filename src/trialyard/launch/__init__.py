"""Puts the three roles together in one process, and finds what a name means."""
