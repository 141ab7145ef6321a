"""Compares two stored evaluations, and plays nothing.

`runner.compare` ties the steps together. A `Side` is one agent's games in its run, `matching` checks that two sides can
be compared and pairs their blocks, and `pairs` turns the paired games into a score with its interval.
"""
