"""Checks an evaluation's arguments, and turns them into its trials."""
