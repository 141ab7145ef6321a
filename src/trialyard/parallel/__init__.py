"""Shares a run's trials out over worker processes, here or on a Ray cluster."""
