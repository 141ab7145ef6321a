"""Plays an environment or actor, and reports where it breaks the contract."""
