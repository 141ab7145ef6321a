"""Reads from an environment how it was made, so that a record can name a game that was given as an object.

`finding.py` is the way in. A recipe is a name such as `gymnasium:FrozenLake-v1` with its arguments, as a user could
have written them. Whatever keeps those from making the same game is listed in the recipe, and a replay is then refused.
"""
