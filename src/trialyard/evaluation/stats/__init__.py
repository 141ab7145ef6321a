"""Computes intervals, sequential tests, ratings and pass rates."""
