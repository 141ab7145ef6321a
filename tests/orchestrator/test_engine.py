"""The orchestrator's own delays, bugs and limits cost no seat and no other trial anything."""

import asyncio
import contextlib
import sqlite3
import threading
import time
import uuid

import pytest
from helpers import TABLE, TIMEOUT, Action, Hangs, One, Overruns, Table, play, seat, skip_time, until
from raw_services import raw_service

import trialyard as ty
from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard.client.client import session_of
from trialyard.core.journal import Journal
from trialyard.core.trial import TrialMachine
from trialyard.record.playback import Playback


async def test_a_turn_that_waits_for_a_commit_is_not_late(embedded, store):
    with contextlib.closing(sqlite3.connect(store, isolation_level=None, check_same_thread=False)) as rival:

        def outage():
            asyncio.run(until(lambda: session_of(embedded).api._recorder._held))
            skip_time()
            time.sleep(0.1)  # for a sweep of the deadlines
            rival.rollback()

        class Locking(Table):
            def step(self, actions):
                if self.tick == 1:
                    rival.execute("BEGIN IMMEDIATE")
                    self.timer = threading.Thread(target=outage)
                    self.timer.start()
                return super().step(actions)

        params = seat(TABLE.with_environment(Locking).replace(reconnect_timeout=30), "alice", response_timeout=TIMEOUT)
        result, _ = await play(embedded, params)
    assert (result.end.reason, result.actor("alice").outcome) == ("completed", "draw")
    assert result.actor("alice").seconds < TIMEOUT


async def test_a_service_that_drains_hears_the_true_end_of_a_recoverable_trial(orchestrator, remote):
    endings, asked, draining = [], [], []

    class Last(ty.Actor):
        async def act(self, turn):
            asked.append(turn.tick)
            await until(lambda: draining)
            return Action(number=5)

        def on_end(self, ending):
            endings.append((ending.end.reason, ending.outcome, ending.total_reward))

    async def is_draining():
        return (await remote.services())[0].draining

    async with ty.Service(actors={"last": Last}, orchestrator=orchestrator.address) as service:
        await remote.start(TABLE.with_actors("service:last").replace(reconnect_timeout=30))
        await until(lambda: asked)
        drained = asyncio.create_task(service.drain())
        draining.append(await until(is_draining))
        await drained
    assert endings == [("completed", "win", 15)]


@pytest.mark.parametrize("method", ["on_time", "receive", "take"])
async def test_a_bug_met_in_one_trial_ends_that_one_and_no_background_task(embedded, monkeypatch, method):
    owner = Journal if method == "take" else TrialMachine
    original, met = getattr(owner, method), []

    def buggy(part, *arguments):
        if not met:  # the unlucky trial is the first
            met.append(True)
            raise KeyError("a bug")
        return original(part, *arguments)

    monkeypatch.setattr(owner, method, buggy)
    hanging = TABLE.with_actors(Hangs)
    unlucky, _ = await play(embedded, seat(hanging, "alice", response_timeout=2).replace(id="unlucky"))
    assert (unlucky.end.reason, "a bug" in unlucky.end.detail) == ("interrupted", True)
    assert (await play(embedded, TABLE.with_actors(Overruns)))[0].end.reason == "actor_timeout"


async def test_a_list_waits_for_one_commit_and_not_for_a_quiet_moment(orchestrator, remote):
    busy = await remote.start_many(TABLE.with_config(ticks=0).replace(reconnect_timeout=30).series(64))
    await anext(busy[-1].follow())
    recorder = orchestrator._engine.recorder
    for _ in range(20):
        before = recorder._commits_begun
        await recorder.flush()
        assert recorder._commits_done <= before + 2
    await remote.terminate(*(trial.id for trial in busy), hard=True)


async def test_a_record_is_played_back_off_the_event_loop(orchestrator, remote, monkeypatch):
    original, on_the_loop, off_the_loop, waiting = Playback.play, [], [], []

    def noting(playback, entries):
        (on_the_loop if threading.current_thread() is threading.main_thread() else off_the_loop).extend(entries)
        return original(playback, entries)

    class First(ty.Actor):
        def act(self, turn):
            return Action() if turn.tick < 100 else waiting.append(True) or asyncio.Event().wait()

    monkeypatch.setattr(Playback, "play", noting)
    async with ty.Service(actors={"it": First}, orchestrator=orchestrator.address):
        params = TABLE.with_config(ticks=101).with_actors("service:it").replace(reconnect_timeout=30)
        trial = await remote.start(params)
        await until(lambda: waiting)
    async with ty.Service(actors={"it": One}, orchestrator=orchestrator.address):
        assert (await trial.result()).end.reason == "completed"
    assert len(off_the_loop) > 300 and len(on_the_loop) <= 1


async def test_a_pause_of_the_orchestrator_moves_the_deadlines_for_waits_and_connections_too(embedded):
    paused, resumed = [], []

    class Queueing(ty.Actor):
        async def act(self, turn):
            with turn.pause_clock(2):
                paused.append(True)
                await until(lambda: resumed)
            return Action()

    waiting = await embedded.start(TABLE.with_actors(Queueing))
    await until(
        lambda: any(
            one.seats[0].deadline.state.name == "PAUSED" for one in session_of(embedded).api._engine.trials.values()
        )
    )
    open_seat = await embedded.start(seat(TABLE.with_actors("client"), "alice", initial_connection_timeout=2))
    time.sleep(2.5)  # blocks the orchestrator's loop, for longer than both
    sweeps = session_of(embedded).api._engine.clock.now()
    await until(lambda: session_of(embedded).api._engine.clock.now() > sweeps + 0.1)
    resumed.append(True)
    await embedded.join(open_seat.id, One)
    assert [(await trial.result()).end.reason for trial in (waiting, open_seat)] == ["completed"] * 2


async def start_of(call):
    while True:
        for frame in (await call.read()).frames:
            if frame.HasField("start"):
                return frame.slot


@pytest.mark.parametrize("actor", ["helpers:One", "random", "service:raw"])
async def test_an_observation_that_does_not_parse_is_the_environments_fault(orchestrator, remote, actor):
    async with raw_service(orchestrator, remote) as call:
        params = TABLE.with_environment("service:raw").with_actors(actor)
        trial = await remote.start(seat(params, "alice", response_timeout=2) if "raw" in actor else params)
        step = {"views": [{"observation": b"\xff\xff", "act": True}]}
        await call.write(pb.Batch(frames=[{"slot": await start_of(call), "step": step}]))
        result = await trial.result()
    assert (result.end.reason, [actor.outcome for actor in result.actors]) == ("environment_failed", [None, None])
    assert "'alice' cannot be read" in result.end.detail


async def test_a_malformed_aid_in_a_column_ends_its_trial_alone(orchestrator, remote):
    async with raw_service(orchestrator, remote) as call:
        trials, slots = [], []
        for _ in range(2):
            trials.append(await remote.start(TABLE.with_environment("service:raw").replace(max_steps=1)))
            slots.append(await start_of(call))
        seats = {"slots": slots, "observed": [1, 1], "asked": [1, 1], "rewarded": [0, 0], "observations": [b"", b""]}
        await call.write(pb.Batch(steps={**seats, "ticks": [0, 0], "aids": [b"\xff", b""]}))
        end = (await trials[0].result()).end
        assert (end.reason, "aids" in end.detail) == ("environment_failed", True)
        assert (await remote.get(trials[1].id)).end is None


async def test_the_limit_of_trials_holds_for_starts_that_come_at_once(monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_TRIALS", "5")
    async with ty.embedded() as client:
        starts = [client.start(TABLE.with_actors(Hangs)) for _ in range(20)]
        answers = await asyncio.gather(*starts, return_exceptions=True)
        assert (sum(isinstance(one, ty.LimitError) for one in answers), len(await client.list())) == (15, 5)


def test_new_ids_are_distinct_random_uuids():
    ids = list(new_ids(500))
    assert len(set(ids)) == 500 and all(str(uuid.UUID(one, version=4)) == one for one in ids)
