"""The bundled games, and in `adapters` the games of other libraries.

To add a game, make a folder here with its name, such as `hanoi`. It holds a `trial.yaml` and its .proto, a module with
the `ty.Environment`, and an `__init__.py` whose one-line docstring `trialyard games` shows. A bundled game uses only
the public API. Register its name in `ENVIRONMENTS` in `runtime/names/resolve.py`, and any actor of its own in `ACTORS`
and `PLAYS_ONLY` there.
"""
