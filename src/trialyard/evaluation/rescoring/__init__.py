"""Scores the games of a stored run again, and plays nothing.

`runner.score` ties the steps together. `stored_runs` reads a run's results, each record in turn becomes a `StoredGame`,
and a function of the user's (`scorers`) or a judge (`rubric`) scores it. The report is made as an evaluation's is.
"""
