"""A game with a judge that is behind, messages and an optional seat, and all that can befall it."""

import asyncio
import contextlib
import random
import signal
import sqlite3
import sys

from commands import Process
from faults import Remembering, Summing, summary
from helpers import TABLE, TABLE_FILE, Action, Observation, free_ports

import trialyard as ty

TIMEOUT, DELAY, TICKS = 3, 3.5, 12


class Crowded(Remembering):
    response_timeout = TIMEOUT

    def observe(self):
        return {**super().observe(), "carol": Observation(), "judy": self.trial.spec.message("table.Overview")()}


class Player(Summing):
    response_timeout = TIMEOUT

    async def act(self, turn):
        answer = super().act(turn)
        await asyncio.sleep(turn.rng.random() / 10)  # a loss can then come between its message and its action
        return answer


class Leaver(ty.Actor):
    def act(self, turn):
        if turn.rng.random() < 0.1:
            raise ty.Forfeit("enough")
        return Action(number=2)


class Judge(ty.Actor):
    response_timeout = TIMEOUT

    async def on_observation(self, turn):
        for name in ("alice", "bob"):
            await asyncio.sleep(turn.rng.random() / 5)
            turn.seat.give_feedback(name, turn.rng.randrange(5))

    def on_end(self, ending):
        ending.seat.give_feedback("alice", 9, tick=0)


def game(environment, player, leaver, judge, seed):
    carol = ty.ActorParams(name="carol", actor_class="player", optional=True, default_action={"number": 1})
    params = TABLE.replace(actors=(*TABLE.actors, carol, ty.ActorParams(name="judy", actor_class="judge")), seed=seed)
    return params.with_environment(environment).with_actors(player, player, leaver, judge).with_config(ticks=TICKS)


async def records(handles):
    found = []
    for handle in handles:
        result = await handle.result()
        seats = [(actor.feedback, actor.dropped, actor.timeouts) for actor in result.actors]
        found.append((summary(result), seats, await handle.history()))
    return found


async def undisturbed(seed, count):
    async with ty.embedded(store=":memory:") as client:
        return await records(await client.start_many(game(Crowded, Player, Leaver, Judge, seed).series(count)))


async def strained(seed, count, store):
    """Each process is killed, the orchestrator is paused and the store is locked, in a seeded order."""
    commands = {
        "orchestrator": ["orchestrator", "--store", store],
        "environment": ["serve", TABLE_FILE, "--environment", "strain:Crowded"],
        "players": ["serve", "--actor", "strain:Player", "--actor", "strain:Leaver"],
        "judge": ["serve", "--actor", "strain:Judge"],
    }
    rng, ports, processes = random.Random(seed), dict(zip(commands, free_ports(4), strict=True)), {}

    def start(name):
        processes[name] = Process(sys.executable, "-m", "trialyard", *commands[name], "--port", ports[name])
        processes[name].wait_for("listening" if name == "orchestrator" else "Serving")

    async def befall(trouble):
        if trouble == "pause":
            processes["orchestrator"].popen.send_signal(signal.SIGSTOP)
            await asyncio.sleep(DELAY)
            processes["orchestrator"].popen.send_signal(signal.SIGCONT)
        elif trouble == "lock":
            with contextlib.closing(sqlite3.connect(store, isolation_level=None, timeout=30)) as rival:
                rival.execute("BEGIN IMMEDIATE")
                await asyncio.sleep(DELAY)
        else:
            processes[trouble].popen.kill()
            await asyncio.to_thread(processes[trouble].finish)
            await asyncio.to_thread(start, trouble)

    try:
        for name in commands:
            await asyncio.to_thread(start, name)
        at = {name: f"grpc://127.0.0.1:{port}" for name, port in ports.items()}
        params = game(at["environment"], at["players"] + "/Player", at["players"] + "/Leaver", at["judge"], seed)
        troubles, handles = rng.sample([*commands, "pause", "lock"], 6), []
        trials = list(params.replace(reconnect_timeout=120).series(count))
        async with ty.connect(at["orchestrator"]) as client:
            for index, trouble in enumerate(troubles):  # each finds trials that are new, old and lingering
                handles += await client.start_many(trials[index * count // 6 : (index + 1) * count // 6])
                mark = rng.randint(0, TICKS)
                while (await client.get(handles[-1].id)).ticks < mark:
                    await asyncio.sleep(0.005)
                await befall(trouble)
            return await records(handles)
    finally:
        for process in processes.values():
            process.popen.kill()
            process.finish()
