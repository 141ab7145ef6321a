"""Limits what a run may cost, and how many requests it may send to a provider at a time."""
