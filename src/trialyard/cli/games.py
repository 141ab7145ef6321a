"""The command `trialyard games`, which lists the games that can be played by name."""

import click

from trialyard.cli import options
from trialyard.cli.terminal import say, say_json, table

_OUTSIDE_GAMES = [
    ("pettingzoo:NAME", "Any PettingZoo environment, such as pettingzoo:connect_four."),
    ("gymnasium:NAME", "Any Gymnasium environment, such as gymnasium:CartPole-v1."),
    ("textarena:NAME", "A TextArena game, such as textarena:PigDice-v0."),
    ("openenv:ws://HOST:PORT", "The game of an OpenEnv server."),
    ("MODULE:CLASS", "A ty.TextGame or ty.ToolGame of your own."),
]


@click.command()
@options.as_json
def games(as_json: bool) -> None:
    """List the bundled games, with their seats, config and own actors."""
    import importlib

    from trialyard.runtime.names.resolve import ENVIRONMENTS, PLAYER_COUNTS, PLAYS_ONLY, TASK_GAMES, find_declared_game
    from trialyard.runtime.names.targets import game
    from trialyard.spec.spec import compiled

    rows = []
    for name in ENVIRONMENTS:
        if name in TASK_GAMES:  # its spec would need the extra `tools`
            seats = ["agent"]
            config_keys = ["task", *find_declared_game(name).settings]
        else:
            params = game(name)
            config = compiled(params.spec).environment_config
            seats = [actor.name for actor in params.actors]
            config_keys = list(config.schema()["properties"]) if config else []
        if name in PLAYER_COUNTS:
            config_keys.append("players")
        lists = {
            "seats": seats,
            "config": config_keys,
            "actors": [actor for actor, its_game in PLAYS_ONLY.items() if its_game == name],
        }
        about = importlib.import_module(f"trialyard.games.{name}").__doc__
        if as_json:
            say_json({"name": name, **lists, "about": about})
        else:
            cells = [", ".join(words) or "-" for words in lists.values()]
            rows.append([name, *cells, about])
    if not as_json:
        rows += [[name, "", "", "", about] for name, about in _OUTSIDE_GAMES]
        say(table(["game", "seats", "config", "actors", ""], rows))
