"""Runs the games of Gymnasium, PettingZoo, TextArena and OpenEnv as Trialyard environments.

To add an adapter for `mylib:NAME`, subclass `Environment`. Its constructor takes the NAME, and `--config` as keyword
arguments, and its method `describe()` returns the game's spec. For a library with Gymnasium's spaces, subclass
`Adapter` of `base.py` instead, and write `extra`, `_make`, `_inspect`, `_begin` and `step`. Register the prefix in
`ENVIRONMENT_PREFIXES` in `runtime/names/resolve.py`, add an extra to `pyproject.toml`, and list it in `cli/games.py`.
"""
