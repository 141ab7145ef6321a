"""Whatever goes wrong ends its own trial, with the reason, the culprit and the cause."""

import asyncio
import contextlib
import dataclasses
import sqlite3
import sys
import threading

import pytest
from commands import ROOT
from helpers import (
    TABLE,
    TABLE_FILE,
    TIMEOUT,
    Action,
    Hangs,
    Hint,
    Observation,
    One,
    Overruns,
    Table,
    free_ports,
    overrun,
    play,
    seat,
    until,
)

import trialyard as ty


def acting(behaviour):
    return type("Acting", (ty.Actor,), {"act": lambda self, turn: behaviour()})


def raising(error):
    def behaviour():
        raise error

    return acting(behaviour)


async def cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("actor", "reason", "detail", "outcomes"),
    [
        (raising(KeyError("oops")), "actor_failed", "KeyError: 'oops'", ["loss", "win"]),
        (acting(lambda: sys.exit(3)), "actor_failed", "SystemExit: 3", ["loss", "win"]),
        (acting(cancelled), "actor_failed", "CancelledError", ["loss", "win"]),
        (acting(ty.threaded(lambda: 1 / 0)), "actor_failed", "ZeroDivisionError", ["loss", "win"]),
        (acting(Hint), "actor_failed", "expected a table.Action, not table.Hint", ["loss", "win"]),
        (acting(lambda: None), "actor_failed", "expected a table.Action, not None", ["loss", "win"]),
        (acting(lambda: ty.Reply(Action(), note=object())), "actor_failed", "JSON", ["loss", "win"]),
        (raising(ty.Forfeit("enough")), "forfeit", "enough", ["loss", "win"]),
        (acting(lambda: ty.Unreadable("?")), "forfeit", "3 invalid moves", ["loss", "win"]),
        (raising(ty.Unavailable("provider down")), "unreachable", "provider down", [None, None]),
        (Overruns, "actor_timeout", "within 20 s", ["loss", "win"]),
    ],
)
async def test_an_actors_fault(remote, actor, reason, detail, outcomes):
    faulty = TABLE.with_actors(actor)
    result, bystander = [await handle.result() for handle in await remote.start_many([faulty, TABLE])]
    assert (result.end.reason, result.end.actor) == (reason, "alice")
    assert detail in result.end.detail
    assert [actor.outcome for actor in result.actors] == outcomes
    assert bystander.end.reason == "completed"


@pytest.mark.parametrize(
    ("step", "detail"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: None, "must return a ty.Step"),
        (ty.Step, "asks nobody"),
        (lambda: ty.Step({"alicia": Observation()}), "did you mean 'alice'"),
        (lambda: ty.Step({"alice": Hint()}), "the observation for 'alice': expected a table.Observation"),
        (lambda: ty.Step({"bob": Observation()}, rewards=0), "rewards must be a mapping, not int"),
        (lambda: ty.Step({"bob": Observation()}, to_act=[["bob"]]), "lists of names"),
        (lambda: ty.Step({"bob": Observation()}, rewards={"bob": float("inf")}), "reward for 'bob' is inf"),
        (lambda: ty.Step(to_act="alice"), "write ['alice']"),
        (lambda: ty.Step(done=True, rewards={"bob": float("nan")}), "reward for 'bob' is nan"),
        (lambda: ty.Step(done=True, rewards={"bob": "1"}), "must be a number"),
        (lambda: ty.Step(done=True, outcomes={"bob": "victory"}), "'win', 'draw' or 'loss'"),
        (lambda: ty.Step(to_act=["bob"], finished=["bob"]), "has finished"),
        (overrun, "no step within 20 s"),
    ],
)
async def test_an_environments_fault(embedded, step, detail):
    broken = type("Broken", (Table,), {"step": lambda self, actions: step(), "response_timeout": TIMEOUT})
    result, _ = await play(embedded, TABLE.with_environment(broken))
    assert (result.end.reason, result.end.actor) == ("environment_failed", None)
    assert detail in result.end.detail
    assert [actor.outcome for actor in result.actors] == [None, None]


async def test_a_stalling_def_times_out_and_its_bystanders_are_not_blamed(threaded_client, caplog):
    client = threaded_client
    release, stalled = threading.Event(), threading.Event()

    class Staller(ty.Actor):
        response_timeout = 2

        def act(self, turn):
            if turn.seat.config.favourite:
                stalled.set()
                release.wait(60)
            return Action()

    try:
        culprit = await client.start(seat(TABLE.with_actors(Staller, Staller), "bob", config={"favourite": 1}))
        await until(stalled.is_set)
        bystander = await client.start(TABLE.with_actors(Staller))
        end = (await culprit.result()).end
        assert (end.reason, end.actor) == ("actor_timeout", "bob")
        result = await bystander.result()
        assert (result.end.reason, result.actors[0].outcome) == ("unreachable", None)
        assert f"stalled by 'bob' in trial '{culprit.id}'" in result.end.detail
        assert f"stalled by 'bob' in trial '{culprit.id}'" in caplog.text
    finally:
        release.set()
    assert (await play(client, TABLE.with_actors(Staller)))[0].end.reason == "completed"


async def test_one_senders_messages_keep_their_order_around_a_pause(client):
    class Pauses(ty.Actor):
        def act(self, turn):
            self.seat.send("before", "bob")
            with turn.pause_clock(5):
                self.seat.send("after", "bob")
            return Action()

    _, history = await play(client, TABLE.with_actors(Pauses, One).with_config(ticks=20))
    assert [message.content for tick in history for message in tick.messages] == ["before", "after"] * 20


@pytest.mark.parametrize("together", [False, True])
async def test_implementations_never_share_a_thread_however_their_trials_are_started(embedded, together):
    meeting = threading.Barrier(2, timeout=20)

    def meet():
        meeting.wait()
        return Action()

    params = TABLE.with_actors(acting(meet), acting(meet))
    handles = await embedded.start_many([params, TABLE]) if together else [await embedded.start(params)]
    assert (await handles[0].result()).end.reason == "completed"


@pytest.mark.parametrize("style", ["async", "threaded"])
async def test_a_slow_actor_does_not_hold_up_the_others_on_its_service(remote, style):
    release = threading.Event()

    class Mixed(ty.Actor):
        def act(self, turn):
            if not turn.seat.config.favourite:
                return Action()
            return self.think() if style == "threaded" else self.ponder()

        @ty.threaded
        def think(self):
            release.wait(60)
            return Action()

        async def ponder(self):
            await until(release.is_set, 60)
            return Action()

    params = TABLE.with_actors(Mixed, Mixed)
    slow = await remote.start_many([seat(params, "bob", config={"favourite": 1})] * 20)
    assert {result.end.reason async for result in remote.run(params.series(50))} == {"completed"}
    assert {(await remote.get(handle.id)).ticks for handle in slow} == {0}
    release.set()
    assert {(await handle.result()).end.reason for handle in slow} == {"completed"}


@pytest.mark.parametrize("victim", ["actor", "environment"])
async def test_a_killed_service_is_an_outage_for_its_own_trials(embedded, spawn, victim):
    offer = ["--actor", "it=helpers:One"] if victim == "actor" else ["--environment", "it=helpers:Table"]
    service = spawn("trialyard", "serve", TABLE_FILE, *offer, "--port", 0)
    what = service.wait_for("Serving").split()[-1] + "/it"
    endless = TABLE.with_config(ticks=0)
    doomed = await embedded.start(endless.with_actors(what) if victim == "actor" else endless.with_environment(what))
    bystander = await embedded.start(endless.with_actors(Hangs))
    await anext(doomed.follow())
    service.popen.kill()
    result = await doomed.result()
    assert (result.end.reason, result.end.actor) == ("unreachable", "alice" if victim == "actor" else None)
    assert [actor.outcome for actor in result.actors] == [None, None]
    assert (await embedded.get(bystander.id)).state == "running"


async def test_a_killed_orchestrators_trials_are_marked_interrupted(spawn):
    address = f"127.0.0.1:{free_ports(1)[0]}"
    process = spawn("trialyard", "orchestrator", "--port", address.split(":")[1])
    process.wait_for("listening")
    async with ty.connect(address, reconnect_timeout=0) as client:
        trial = await client.start(TABLE.with_config(ticks=0))
        async for tick in trial.follow():
            if tick.tick == 5:
                break
        process.popen.kill()
        process.finish()
        with pytest.raises(ty.UnreachableError):
            await trial.result()
    async with ty.embedded() as client:
        result = await client.get(trial.id)
        assert result.end.reason == "interrupted"
        assert len(await client.trial(trial.id).history()) == result.ticks + 1 > 5


async def test_unknown_implementations_are_refused_and_never_imported(remote):
    async with ty.Service(TABLE.spec, actors={"one": One}, port=0) as service:
        for name in ("onee", "this:s"):
            with pytest.raises(ty.InputError, match=rf"no actor implementation '{name}'.*nown: one"):
                await remote.start(TABLE.with_actors(f"{service.endpoint}/{name}"))
    assert "this" not in sys.modules


async def test_mismatched_spaces_are_refused_before_the_first_tick(remote, tmp_path):
    (tmp_path / "trial.yaml").write_text(TABLE_FILE.read_text())
    (tmp_path / "table.proto").write_text(
        (TABLE_FILE.parent / "table.proto").read_text().replace("int32 number", "string number")
    )
    for spec_file, cause in (
        (tmp_path / "trial.yaml", "'int32 number' against 'string number'"),
        (ROOT / "trial.yaml", "rps.Observation"),
    ):
        async with ty.Service(
            ty.Spec.load(spec_file), actors={"one": One}, environments={"t": Table}, port=0
        ) as service:
            for params in (
                TABLE.with_actors(f"{service.endpoint}/one"),
                TABLE.with_environment(f"{service.endpoint}/t"),
            ):
                with pytest.raises(ty.InputError, match=cause):
                    await remote.start(params)
    assert await remote.list() == []


async def test_a_service_that_is_down_ends_the_trial_unless_it_may_be_waited_for(embedded):
    (port,) = free_ports(1)
    params = TABLE.with_actors(f"grpc://127.0.0.1:{port}/one")
    result, _ = await play(embedded, params)
    assert (result.end.reason, result.end.actor) == ("unreachable", "alice")
    assert "nothing is listening" in result.end.detail
    patient = await embedded.start(seat(params, "alice", initial_connection_timeout=30))
    assert (await embedded.get(patient.id)).state == "pending"
    async with ty.Service(actors={"one": One}, port=port):
        assert (await patient.result()).end.reason == "completed"


async def test_an_unknown_enum_number_is_the_actors_fault(embedded):
    from environment_service.main import PlayerAction, RockPaperScissors

    params = ty.TrialParams.load(ROOT / "trial.yaml").with_environment(RockPaperScissors)
    result, history = await play(embedded, params.with_actors("random", acting(lambda: PlayerAction(move=7))))
    assert (result.end.reason, result.end.actor) == ("actor_failed", "player_2")
    assert history[0].to_json()["actions"]["player_2"]["invalid"] == "7 is not a rps.Move"


async def test_max_inactivity_ends_a_trial_that_has_no_deadline(embedded):
    params = seat(TABLE.with_actors(Overruns), "alice", response_timeout=0).replace(max_inactivity=TIMEOUT)
    assert (await play(embedded, params))[0].end.reason == "inactive"


async def test_a_large_observation_works_and_an_oversized_one_ends_its_trial(remote):
    def sized(size):
        return type("Large", (Table,), {"observe": lambda self: {"alice": Observation(secret="x" * size)}})

    result, history = await play(remote, TABLE.with_environment(sized(5 * 2**20)))
    assert (result.end.reason, len(history[3].observations["alice"].secret)) == ("completed", 5 * 2**20)
    result, _ = await play(remote, TABLE.with_environment(sized(65 * 2**20)))
    assert "over the limit of 64 MiB" in result.end.detail


async def test_a_permanent_outage_stops_a_run(embedded):
    params = TABLE.with_actors(raising(ty.Unavailable("wrong key", permanent=True)))
    results = [result async for result in embedded.run(params.series(100), concurrency=2)]
    assert len(results) == 2
    assert dataclasses.astuple(results[0].end) == ("unreachable", "alice", "wrong key", True)


async def test_time_that_the_store_takes_is_not_the_actors(embedded, store):
    class Steady(ty.Actor):
        response_timeout = 2

        async def act(self, turn):
            await asyncio.sleep(turn.rng.uniform(0.01, 0.05))
            return Action()

    handles = await embedded.start_many(
        TABLE.with_config(ticks=40).with_actors(Steady, Steady).replace(seed=0).series(32)
    )
    with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        await asyncio.sleep(3.5)  # the length of the outage is what is under test
    assert {(await handle.result()).end.reason for handle in handles} == {"completed"}


async def test_a_hung_batch_does_not_cost_the_trials_that_queue_behind_it(embedded):
    hanging = []

    class Picky(ty.BatchActor):
        async def act(self, turns):
            if turns[0].seat.config.favourite:
                hanging.append(True)
                await asyncio.Event().wait()
            return [Action()] * len(turns)

    params = TABLE.with_actors(Picky)
    bad = await embedded.start(seat(params, "alice", config={"favourite": 1}, response_timeout=3))
    await until(lambda: hanging)
    good, _ = await play(embedded, seat(params, "alice", response_timeout=2))
    assert ((await bad.result()).end.reason, good.end.reason) == ("actor_timeout", "completed")


async def test_an_optional_actor_that_hangs_once_plays_on(embedded):
    once = type("Once", (ty.Actor,), {"act": lambda self, turn: Action() if turn.tick else overrun()})
    result, history = await play(
        embedded, seat(TABLE.with_actors(once), "alice", optional=True, response_timeout=TIMEOUT)
    )
    assert (result.actor("alice").timeouts, [tick.absent for tick in history]) == (1, [["alice"], [], [], []])


async def test_a_dropped_actor_loses_even_if_its_default_action_would_have_won(embedded):
    params = seat(TABLE.with_actors(raising(KeyError())), "alice", optional=True, default_action={"number": 9})
    result, _ = await play(embedded, params)
    assert [(actor.total_reward, actor.outcome) for actor in result.actors] == [(27, "loss"), (3, "win")]


async def test_a_plain_def_can_pause_its_clock_and_overrunning_the_pause_is_an_outage(embedded):
    release = threading.Event()

    class Waiting(ty.Actor):
        response_timeout = 2

        def act(self, turn):
            with turn.pause_clock(2.5):
                release.wait(60)
            return Action()

    result, _ = await play(embedded, TABLE.with_actors(Waiting))
    release.set()
    assert (result.end.reason, result.end.detail) == ("unreachable", "it waited too long for its provider")


async def test_a_stalled_replica_is_passed_over_and_can_still_drain(orchestrator, remote):
    release = threading.Event()
    stuck = ty.Service(actors={"it": acting(lambda: release.wait(60))}, orchestrator=orchestrator.address)
    params = TABLE.with_actors("service:it?response_timeout=2")
    try:
        async with stuck:
            assert (await play(remote, params))[0].end.reason == "actor_timeout"
            await remote.serve(actors={"it": One})
            assert (await play(remote, params))[0].end.reason == "completed"
            assert [service.stalled for service in await remote.services()] == [True, False]
            await asyncio.wait_for(stuck.drain(), 20)
    finally:
        release.set()
