"""Games in one process: through Trialyard, and in the plain loops that they are set against."""

import asyncio
import itertools
import random
import tempfile
import time
from types import SimpleNamespace

import trialyard as ty
from trialyard.games.tictactoe.environment import TicTacToe


def until(seconds):
    """Counts up for this long."""
    end = time.perf_counter() + seconds
    return itertools.takewhile(lambda _: time.perf_counter() < end, itertools.count())


class Undeclared(ty.Actor):
    """Reads only legal actions, and has no `uses` to say so."""

    def act(self, turn):
        return turn.rng.choice(turn.legal_actions)


class Declared(Undeclared):
    uses = ("legal_actions",)


def reading(reader, target, games):
    """Reads a store of random games with `ty.decisions` or `ty.episodes`."""
    params = ty.game(target)
    params = params.with_actors(*["random"] * len(params.actors)).replace(seed=0)
    with tempfile.TemporaryDirectory() as folder:
        with ty.embedded(store=f"{folder}/trials.db", inline=True) as client:
            ticks = sum(result.ticks for result in client.run(params.series(games), concurrency=128))
        assert next(reader(store=f"{folder}/trials.db"))  # which loads what it needs
        began = time.perf_counter()
        assert sum(1 for _ in reader(store=f"{folder}/trials.db")) >= games
        return {"rate": ticks / (time.perf_counter() - began)}


def random_games(target, concurrency, seconds, actor="random", **options):
    params = ty.game(target).with_actors(actor, actor)
    with tempfile.TemporaryDirectory() as folder, ty.embedded(store=f"{folder}/trials.db", **options) as client:
        client.start(params).result()
        began = time.perf_counter()
        trials = (params.replace(seed=seed) for seed in until(seconds))
        results = [(result.ticks, result.end.reason) for result in client.run(trials, concurrency=concurrency)]
        elapsed = time.perf_counter() - began
    assert {reason for _, reason in results} == {"completed"}
    return {"rate": sum(ticks for ticks, _ in results) / elapsed}


def tictactoe_loop(seconds):
    params, rng, ticks = ty.game("tictactoe"), random.Random(0), 0
    trial, began = SimpleNamespace(actors=params.actors, spec=params.spec), time.perf_counter()
    for _ in until(seconds):
        game = TicTacToe()
        step = game.reset(trial)
        while not step.done:
            step = game.step({name: rng.choice(game.legal_actions(name)) for name in step.to_act})
            ticks += 1
    return ticks / (time.perf_counter() - began)


def connect_four_loop(seconds):
    """PettingZoo's documented loop, on one environment that is reset for each game."""
    import numpy as np
    import pettingzoo

    game, rng, ticks = pettingzoo.make("aec", "classic/connect_four-v3"), random.Random(0), 0
    began = time.perf_counter()
    for seed in until(seconds):
        game.reset(seed=seed)
        for _ in game.agent_iter():
            observation, _, terminated, truncated, _ = game.last()
            is_over = terminated or truncated
            game.step(None if is_over else rng.choice(np.flatnonzero(observation["action_mask"]).tolist()))
            ticks += not is_over
    return ticks / (time.perf_counter() - began)


def cpu_to_start(game, seats):
    """The CPU seconds of a whole trial that ends at its first step, in which everyone acts."""

    async def measure():
        actors = tuple(
            ty.ActorParams(name=f"seat-{n}", actor_class="player", implementation="random", endpoint="local")
            for n in range(seats)
        )
        params = game.replace(actors=actors, max_steps=1)
        async with ty.embedded(store=":memory:") as client:
            await (await client.start(params)).result()
            began = time.process_time()
            for _ in range(10):
                assert (await (await client.start(params)).result()).ticks == 1
            return (time.process_time() - began) / 10

    return asyncio.run(measure())
