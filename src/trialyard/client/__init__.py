"""Starts trials, and reads what became of them."""
