"""The bundled games, and in `adapters` the games of other libraries.

To add a game, with `hanoi` as the example:

1. Make a folder here with the game's name. It holds a .proto file, a module with the `ty.Environment`, and an
   `__init__.py` whose one-line docstring `trialyard games` shows.
2. Write a `trial.yaml` there. Its `trial_params` must name the game as the environment's `implementation`, with
   `endpoint: local`, and must list the `actors`.
3. In `runtime/names/resolve.py`, register the game in `ENVIRONMENTS`, and any actor of its own in `ACTORS` and
   `PLAYS_ONLY`. If the number of players can be chosen, add the game to `PLAYER_COUNTS`. Its seats are then p1, p2 and
   so on.
4. A bundled game uses only the public API. To have that checked, add its package to `source_modules` in
   `pyproject.toml`.
5. Describe it in `docs/guides/games/games.md`. Name it in `docs/reference/command-line.md`, and in the docstring of
   `game` in `runtime/names/targets.py`.

A `ty.ToolGame`, such as `shell`, has no .proto and no trial file. List it in `TASK_GAMES` as well.

A board for the browser is optional. Each .js file in `ui/web/page/boards` is loaded as one.
"""
