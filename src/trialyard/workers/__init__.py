"""Shares a run's trials out over processes, here or on a cluster."""
