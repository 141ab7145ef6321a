"""Starts trials, routes their frames, enforces their deadlines and records them."""
