import asyncio
import inspect
import signal
import sqlite3
from contextlib import aclosing, closing

import pytest
from helpers import TABLE, TABLE_FILE, Action, Hangs, One, free_ports, play, seat, until

import trialyard as ty
from trialyard.orchestrator import forwarding

ENDLESS = TABLE.with_config(ticks=0)


async def test_a_trial_is_played_and_recorded(client):
    result, history = await play(client, TABLE.replace(seed=5))
    assert (result.end.reason, result.ticks, result.seed) == ("completed", 3, 5)
    assert [(actor.total_reward, actor.outcome) for actor in result.actors] == [(3, "draw")] * 2
    assert [tick.observations["bob"].tick for tick in history] == [0, 1, 2, 3]
    assert [tick.actions.get("alice") for tick in history] == [Action(number=1)] * 3 + [None]
    assert await client.get(result.id) == result


async def test_many_trials_start_in_one_call_or_none_does(client):
    with pytest.raises(ty.InputError, match="no bundled actor 'nobody'"):
        await client.start_many([TABLE, TABLE.with_actors("nobody")])
    with pytest.raises(ty.InputError, match="two participants"):
        await client.start_many([TABLE, seat(TABLE, "bob", label="").replace(actors=TABLE.actors[:1] * 2)])
    assert await client.list() == []
    handles = await client.start_many(TABLE.series(1100))
    assert {(await handle.result()).end.reason for handle in handles} == {"completed"}
    assert [trial.id for trial in await client.list()] == [handle.id for handle in reversed(handles)]


async def test_a_soft_termination_finishes_the_tick_and_a_hard_one_does_not_wait(client):
    soft, hard = await client.start_many([ENDLESS, ENDLESS.with_actors(Hangs)])
    await soft.terminate()
    await hard.terminate(hard=True)
    for handle in (soft, hard):
        result = await handle.result()
        assert result.end.reason == "terminated"
        assert [actor.outcome for actor in result.actors] == [None, None]
        await handle.terminate()
    assert (await soft.history())[-1].actions == {}
    with pytest.raises(ty.NotFoundError):
        await client.terminate("no-such-trial")


async def test_a_requested_id_is_safe_to_retry(client):
    params = TABLE.replace(id="mine")
    first, again = await asyncio.gather(client.start(params), client.start(params))
    assert await first.result() == await again.result() == await (await client.start(params)).result()
    assert len(await client.list()) == 1
    with pytest.raises(ty.InputError, match="other parameters"):
        await client.start(params.replace(max_steps=1))


async def test_trials_are_listed_and_watched_by_property(client):
    wanted = {"run": "it's 100%"}
    running = await client.start(ENDLESS.with_actors(Hangs).replace(properties=wanted))
    await play(client, TABLE.replace(properties={"run": "other"}))
    assert [trial.id for trial in await client.list(properties=wanted)] == [running.id]
    assert [trial.id for trial in await client.list(state="running")] == [running.id]
    async with aclosing(client.watch(properties=wanted)) as changes:
        assert (await anext(changes)).state == "running"
        await play(client, TABLE)
        await running.terminate(hard=True)
        change = await anext(changes)
    assert (change.id, change.end.reason) == (running.id, "terminated")


async def test_a_running_trial_is_followed_from_its_first_tick_to_its_last(client):
    trial, followed = await client.start(ENDLESS), []
    async for tick in trial.follow():
        followed.append(tick)
        if tick.tick == 20:
            await trial.terminate()
    assert followed == await trial.history()
    assert len(followed) == (await trial.result()).ticks + 1 > 20


async def test_closing_a_run_terminates_its_trials(client):
    async with aclosing(client.run([TABLE, ENDLESS, ENDLESS, ENDLESS], concurrency=3)) as results:
        assert (await anext(results)).end.reason == "completed"
    assert [(await client.trial(t.id).result()).end.reason for t in await client.list()] == [
        "terminated",
        "terminated",
        "completed",
    ]


def test_the_blocking_client_does_the_same():
    with ty.embedded() as client:
        results = list(client.run(TABLE.replace(seed=1).series(5), concurrency=2))
        trial = client.trial(results[0].id)
        assert list(trial.follow()) == trial.history()
        assert trial.result() == results[0]
        assert len(client.list(reason="completed")) == 5


async def test_an_orchestrator_that_is_not_running_is_named():
    (port,) = free_ports(1)
    with pytest.raises(ty.UnreachableError, match=f"127.0.0.1:{port}: nothing is listening"):
        await ty.connect(f"127.0.0.1:{port}").__aenter__()


async def test_stopping_the_orchestrator_interrupts_its_trials_and_tells_their_clients():
    orchestrator = await ty.Orchestrator(port=0).__aenter__()
    async with ty.connect(orchestrator.address) as client:
        trial = await client.start(ENDLESS)
        result = asyncio.create_task(trial.result())
        await until(lambda: orchestrator._api._recorder.active[trial.id].waiters)
        await orchestrator.__aexit__()
        assert (await result).end.reason == "interrupted"


async def test_a_second_orchestrator_leaves_the_firsts_trials_alone(embedded):
    trial = await embedded.start(ENDLESS.with_actors(Hangs))
    async with ty.embedded() as other:
        assert (await other.get(trial.id)).end is None
        await trial.terminate(hard=True)
        assert (await other.trial(trial.id).result()).end.reason == "terminated"


async def _listed(client):
    return (await client.list())[0]


async def _followed(client):
    assert [tick.tick async for tick in client.trial("theirs").follow()] in ([], [0])
    return await client.get("theirs")


async def _watched(client):
    async with aclosing(client.watch(state="ended")) as ended:
        return await anext(ended)


@pytest.mark.parametrize("read", [lambda client: client.get("theirs"), _listed, _followed, _watched])
async def test_a_reader_that_is_open_already_sees_a_killed_process_trial_as_interrupted(spawn, embedded, read):
    run = spawn("trialyard", "run", TABLE_FILE, "--actor", "helpers:Hangs", "--id", "theirs")
    await until(lambda: embedded.list(state="running"))
    run.popen.kill()
    run.finish()
    assert (await read(embedded)).end.reason == "interrupted"


async def test_feedback_and_termination_reach_a_trial_of_another_process_on_the_store(spawn, embedded, monkeypatch):
    run = spawn("trialyard", "run", TABLE_FILE, "--actor", "helpers:Hangs", "--id", "theirs")
    await until(lambda: embedded.list(state="running"))
    trial = embedded.trial("theirs")
    name = (await embedded.get("theirs")).actors[0].name
    await trial.give_feedback(name, 0.5, tick=0, comment="slow")
    assert (await embedded.get("theirs")).actor(name).feedback == 0.5
    with pytest.raises(ty.InputError, match="for tick 0 or an earlier one, not 7"):
        await trial.give_feedback(name, 1, tick=7)
    with monkeypatch.context() as patch:
        patch.setattr(forwarding, "PATIENCE", 0.2)
        run.popen.send_signal(signal.SIGSTOP)
        with pytest.raises(ty.UnreachableError, match="did not answer"):
            await trial.give_feedback(name, 1)
        run.popen.send_signal(signal.SIGCONT)
    await trial.terminate(hard=True)
    result = await trial.result()
    assert (result.end.reason, result.actor(name).feedback) == ("terminated", 0.5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [("PRAGMA user_version = 99", "format 99"), ("PRAGMA application_id = 1", "not a Trialyard store")],
)
def test_a_store_of_another_kind_is_refused(store, change, cause):
    with ty.embedded():
        pass
    with closing(sqlite3.connect(store)) as database:
        database.execute(change)
    with pytest.raises(ty.InputError, match=cause), ty.embedded():
        pass


async def test_cancelling_a_run_while_it_starts_leaves_no_trial_running(orchestrator, remote):
    run = asyncio.create_task(anext(remote.run(ENDLESS.series(4))))
    while not orchestrator._api._engine._starts:
        await asyncio.sleep(0)
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)
    assert [(await remote.trial(t.id).result()).end.reason for t in await remote.list()] == ["terminated"] * 4


async def test_a_clients_own_classes_outlive_a_restart_of_the_orchestrator():
    (port,) = free_ports(1)
    first = await ty.Orchestrator(port=port).__aenter__()
    async with ty.connect(first.address) as client:
        await client.serve(actors={"offered": One})
        params = TABLE.with_actors("service:offered")
        await play(client, params)
        await first.__aexit__()
        async with ty.Orchestrator(port=port) as second:
            await until(lambda: second._api._engine.registry.replicas)
            assert (await play(client, params))[0].end.reason == "completed"


def test_calling_the_blocking_client_from_its_own_generator_is_an_error_not_a_hang():
    with ty.embedded() as client, pytest.raises(ty.ContractError, match="own thread"):
        list(client.run(TABLE for _ in range(2) if client.list() is not None))


def test_clients_on_one_event_loop_after_another_leave_nothing_for_a_closed_loop(spawn, caplog):
    address = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening").split()[3].rstrip(",")

    async def watch_and_leave():
        async with ty.connect(address) as client:
            watching = asyncio.ensure_future(anext(client.results(live=True)))
            await client.list()
            watching.cancel()
            await asyncio.wait([watching])

    for _ in range(50):
        asyncio.run(watch_and_leave())
    assert "Event loop is closed" not in caplog.text


async def test_a_negative_limit_is_refused_by_name(embedded):
    with pytest.raises(ty.InputError, match="cannot be -1"):
        await embedded.list(limit=-1)


@pytest.mark.parametrize("name", ["Client", "TrialHandle", "WeightsClient"])
def test_the_blocking_client_takes_and_explains_the_same_arguments(name):
    def described(method):
        arguments = inspect.getdoc(method).partition("Args:")[2].partition("\n\n")[0]
        return [(one.name, one.kind, one.default) for one in inspect.signature(method).parameters.values()], arguments

    methods = {key: value for key, value in vars(getattr(ty, name)).items() if callable(value) and key[0] != "_"}
    blocking = getattr(ty, f"Blocking{name}")
    assert methods
    assert {key: described(getattr(blocking, key)) for key in methods} == {
        key: described(method) for key, method in methods.items()
    }
