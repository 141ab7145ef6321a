"""Plays a record into its environment again."""
