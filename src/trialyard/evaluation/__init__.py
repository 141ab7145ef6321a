"""Compares agents over many games, and says which is better and how sure that is.

`runner.evaluate` ties the steps together. `planning` turns its arguments into a `Schedule` of matches, a `Player` plays
them, `Scores` collects their results, and `reporting` makes the report with the methods of `stats`.
`rescoring` makes the same report of a stored run, by new scores.

A match is one scheduled game. Each trial that is played for it is a try, and it takes several if it meets outages.
"""
