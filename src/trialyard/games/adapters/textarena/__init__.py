"""Plays TextArena's games."""
