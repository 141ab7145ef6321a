"""Holds the plumbing that knows nothing of trials: logs, event loops, processes, files, imports and text."""
