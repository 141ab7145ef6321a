"""Turns records into data to learn from."""
