"""Bundled actors that play any game."""
