"""Keeps trials in SQLite."""
