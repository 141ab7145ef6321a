"""Three processes that are killed again and again, under a game in which every participant has a memory."""

import asyncio
import random
import sys

from commands import Process
from helpers import TABLE, TABLE_FILE, Action, Observation, Table, free_ports

import trialyard as ty


class Remembering(Table):
    heard = 0

    def step(self, actions):
        self.trial.send(f"tick {self.tick}", "bob")
        return super().step(actions)

    def on_message(self, message):
        self.heard += len(message.content)

    def observe(self):
        return {
            name: Observation(tick=self.tick, secret=f"{self.heard}/{self.trial.rng.random()}")
            for name in ("alice", "bob")
        }


class Summing(ty.Actor):
    """What it plays depends on all that it has played and heard."""

    total = 0

    def restore(self, history):
        for event in history:
            if isinstance(event, ty.Message):
                self.on_message(event)
            elif isinstance(event, ty.PastTurn) and event.action is not None:
                self.total += event.action.number

    def on_message(self, message):
        self.total += 1

    def act(self, turn):
        number = (self.total + turn.rng.randrange(7)) % 10
        self.total += number
        if turn.seat.name == "alice":
            turn.seat.send("x" * number, "env")
        return ty.Reply(Action(number=number), note=self.total)


class Application:
    def __init__(self, store):
        self.ports = dict(zip(("orchestrator", "environment", "actors"), free_ports(3), strict=True))
        self.address = f"127.0.0.1:{self.ports['orchestrator']}"
        self._commands = {
            "orchestrator": ["orchestrator", "--store", store, "--drain-timeout", 0],
            "environment": ["serve", TABLE_FILE, "--environment", "faults:Remembering"],
            "actors": ["serve", "--actor", "faults:Summing"],
        }
        self.processes = {}
        for name in self.ports:
            self.start(name)
        actor = f"grpc://127.0.0.1:{self.ports['actors']}"
        self.params = TABLE.with_environment(f"grpc://127.0.0.1:{self.ports['environment']}").with_actors(actor, actor)

    def start(self, name):
        self.processes[name] = Process(
            sys.executable, "-m", "trialyard", *self._commands[name], "--port", self.ports[name]
        )
        self.processes[name].wait_for("listening" if name == "orchestrator" else "Serving")

    def kill(self, name):
        self.processes[name].popen.kill()
        self.processes[name].finish()

    def close(self):
        for process in self.processes.values():
            process.close()


async def play_under_fire(application, trials, ticks, kills, seed):
    """Kills each process in turn, in a seeded order and at seeded points of the progress. Returns the records."""
    rng = random.Random(seed)
    victims = [name for _ in range(kills // 3) for name in rng.sample(list(application.ports), 3)]
    marks = sorted(rng.uniform(0, 0.8) * ticks for _ in victims)
    params = application.params.with_config(ticks=ticks).replace(seed=seed, reconnect_timeout=120)
    async with ty.connect(application.address) as client:
        handles = await client.start_many(params.series(trials))
        results = asyncio.gather(*(handle.result() for handle in handles))
        for victim, mark in zip(victims, marks, strict=True):
            while (probe := await client.get(handles[0].id)).ticks < mark and not probe.end:
                await asyncio.sleep(0.01)
            assert not results.done(), "the trials ended before the kills did"
            await asyncio.to_thread(application.kill, victim)
            await asyncio.to_thread(application.start, victim)
        return [(summary(result), await client.trial(result.id).history()) for result in await results]


async def play_undisturbed(trials, ticks, seed):
    params = (
        TABLE.with_environment(Remembering).with_actors(Summing, Summing).with_config(ticks=ticks).replace(seed=seed)
    )
    async with ty.embedded(store=":memory:") as client:
        return [
            (summary(await handle.result()), await handle.history())
            for handle in await client.start_many(params.series(trials))
        ]


def summary(result):
    return result.seed, result.end, result.ticks, [(a.total_reward, a.outcome, a.answers) for a in result.actors]
