"""Every deadline against every wait that is the orchestrator's own, on a clock that the test moves."""

import asyncio
import contextlib
import sqlite3
import threading
import time

import pytest
from helpers import TABLE, TIMEOUT, Action, One, Table, overrun, play, seat, skip_time, until, with_judge

import trialyard as ty
from trialyard.record.playback import Playback

LIMIT = 20  # seconds, for each deadline


class World:
    """An orchestrator whose time runs as usual, and can also be moved on."""

    def __init__(self):
        self.ahead, self.waiting, self.released = 0.0, [], []
        self.orchestrator = ty.Orchestrator(port=0)
        self.orchestrator._time_source = lambda: time.monotonic() + self.ahead

    async def run_for(self, seconds):
        """In steps that are too short to be taken for a pause."""
        for step in range(int(seconds / 0.02)):
            self.ahead += 0.02
            self.orchestrator._engine.clock.now()
            if step % 50 == 0:
                await asyncio.sleep(0)
        await self.swept()

    async def swept(self):
        engine, sweeps = self.orchestrator._engine, []
        check = engine._check_deadlines
        engine._check_deadlines = lambda now: sweeps.append(check(now))
        await until(lambda: sweeps)
        del engine._check_deadlines

    async def hold(self):
        self.waiting.append(True)
        await until(lambda: self.released, 60)


async def actor_timeout(world, client, params):
    class Slow(ty.Actor):
        async def act(self, turn):
            await world.hold()
            return Action()

    return await client.start(seat(params.with_actors(Slow), "alice", response_timeout=LIMIT))


async def environment_timeout(world, client, params):
    class Slow(Table):
        response_timeout = LIMIT

        async def step(self, actions):
            await world.hold()
            return super().step(actions)

    return await client.start(params.with_environment(Slow))


async def judge_timeout(world, client, params):
    class Slow(ty.Actor):
        response_timeout = LIMIT

        async def on_end(self, ending):
            await world.hold()

    return await client.start(with_judge(params, Slow))


async def provider_wait(world, client, params):
    class Queueing(ty.Actor):
        async def act(self, turn):
            with turn.pause_clock(LIMIT):
                await until(lambda: world.released or trial().seats[0].deadline.state.name == "PAUSED")
                await world.hold()
            return Action()

    def trial():
        return world.orchestrator._engine.trials["it"]

    return await client.start(params.with_actors(Queueing))


async def joining(world, client, params):
    trial = await client.start(params)

    async def join():
        await world.hold()
        with contextlib.suppress(ty.InputError):  # it may have ended
            await client.join(trial.id, One)

    world.joining = asyncio.create_task(join())
    return trial


async def initial_connection(world, client, params):
    return await joining(world, client, seat(params.with_actors("client"), "alice", initial_connection_timeout=LIMIT))


async def inactivity(world, client, params):
    params = seat(params.with_actors("client"), "alice", initial_connection_timeout=0)
    return await joining(world, client, params.replace(max_inactivity=LIMIT))


async def reconnection(world, client, params):
    trial = await joining(world, client, params.with_actors("client").replace(reconnect_timeout=LIMIT))
    async with ty.connect(world.orchestrator.address) as guest:
        await guest.join(trial.id, type("Hangs", (ty.Actor,), {"act": lambda *_: asyncio.Event().wait()}))
    await until(lambda: world.orchestrator._engine.placement.waiting)
    return trial


async def nothing_of_ours(world, client, store):
    await world.run_for(2 * LIMIT)


async def pause(world, client, store):
    world.ahead += 100 * LIMIT
    await world.swept()


async def commit(world, client, store):
    other = await client.start(TABLE.with_config(ticks=0).replace(reconnect_timeout=30))
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await until(lambda: world.orchestrator._engine.recorder.lagging)
        await world.run_for(2 * LIMIT)
    await other.terminate()


DEADLINES = [actor_timeout, environment_timeout, judge_timeout, provider_wait, initial_connection, inactivity]


@pytest.mark.parametrize("wait", [nothing_of_ours, pause, commit])
@pytest.mark.parametrize("deadline", [*DEADLINES, reconnection])
async def test_a_deadline_passes_only_in_time_that_is_not_ours(deadline, wait, store):
    world = World()
    async with world.orchestrator, ty.connect(world.orchestrator.address) as client:
        trial = await deadline(world, client, TABLE.replace(id="it", reconnect_timeout=600))
        await until(lambda: world.waiting)
        await wait(world, client, store)
        world.released.append(True)
        result = await trial.result()
    is_untouched = result.end.reason == "completed" and not any(actor.dropped for actor in result.actors)
    assert is_untouched == (wait is not nothing_of_ours)


async def test_the_wait_for_a_new_trial_to_be_stored_is_not_its_participants(store):
    world = World()
    async with world.orchestrator, ty.connect(world.orchestrator.address) as client:
        with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            starting = asyncio.create_task(initial_connection(world, client, TABLE))
            await until(lambda: world.orchestrator._engine._starts)
            await world.run_for(2 * LIMIT)
        trial = await starting
        await world.swept()
        world.released.append(True)
        assert (await trial.result()).end.reason == "completed"


@pytest.mark.parametrize("slow", ["playback", "restore", "rebuild", "neighbour"])
async def test_being_restored_counts_against_no_deadline(monkeypatch, slow):
    world, gate, lost = World(), threading.Event(), []

    def hold(part):
        if part == slow and lost:
            world.waiting.append(True)
            gate.wait(60)

    class Game(Table):
        response_timeout = LIMIT

        def step(self, actions):
            hold("rebuild")
            return super().step(actions)

    class Player(ty.Actor):
        response_timeout = LIMIT

        def restore(self, history):
            hold("restore")
            hold("neighbour")

        def act(self, turn):
            is_last = turn.tick == 2 and not lost
            return world.released.append(True) or asyncio.Event().wait() if is_last else Action()

    def service():
        offers = {"environments": {"game": Game}, "actors": {"player": Player}}
        return ty.Service(TABLE.spec, **offers, orchestrator=world.orchestrator.address)

    original = Playback.play
    monkeypatch.setattr(Playback, "play", lambda *given: hold("playback") or original(*given))
    async with world.orchestrator, ty.connect(world.orchestrator.address) as client:
        params = TABLE.with_environment("service:game").with_actors("service:player")
        async with service():
            trials = [await client.start(params.replace(reconnect_timeout=LIMIT, max_inactivity=LIMIT))]
            await until(lambda: world.released)
        lost.append(True)
        async with service() as second:
            await until(lambda: world.waiting)
            if slow == "neighbour":
                await until(lambda: second._runner.executor.stalled_for > 0.1)
                trials.append(await client.start(params))
            await world.run_for(2 * LIMIT)
            gate.set()
            results = [await trial.result() for trial in trials]
    assert {str(result.end) for result in results} == {"completed"}
    assert results[0].actor("alice").seconds < LIMIT


async def test_a_restore_that_never_ends_is_an_outage_and_a_late_turn_after_one_is_the_actors(orchestrator, remote):
    async def hang(*_):
        await asyncio.Event().wait()

    for hooks, reason in (({"restore": lambda *_: skip_time(600) or hang()}, "unreachable"), ({}, "actor_timeout")):
        asked = []
        first = type("First", (ty.Actor,), {"act": lambda *_, asked=asked: asked.append(1) or hang()})
        second = type("Second", (ty.Actor,), {"act": lambda *_: overrun(), "response_timeout": TIMEOUT, **hooks})
        trial = await remote.start(TABLE.with_actors("client").replace(reconnect_timeout=30))
        async with ty.connect(orchestrator.address) as guest:
            await guest.join(trial.id, first)
            await until(lambda asked=asked: asked)
        await until(lambda: orchestrator._engine.placement.waiting)
        await remote.join(trial.id, second)
        assert (await trial.result()).end.reason == reason


async def test_a_plain_judge_that_is_far_behind_gets_its_time_for_each_tick(embedded):
    class Judge(ty.Actor):
        response_timeout = 2

        def on_observation(self, turn):
            time.sleep(0.03)  # how long it works is what is under test
            turn.seat.give_feedback("alice", 1)

    result, history = await play(embedded, with_judge(TABLE.with_config(ticks=100), Judge))
    assert (result.actor("judy").dropped, sum(len(tick.feedback) for tick in history)) == (None, 101)
