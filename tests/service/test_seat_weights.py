"""Seats that name weights."""

import asyncio
import gc
import shutil
import threading
import time
import weakref

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TIMEOUT, Overruns, free_ports, play, seat, skip_time, until
from policies import Scripted
from text_games import Perfect, Sticks

import trialyard as ty
from trialyard.agents.random_actor import RandomActor

STICKS = ty.game(Sticks).replace(seed=1)


@pytest.fixture(autouse=True)
def loaded():
    Scripted.loaded.clear()
    return Scripted.loaded


@pytest.fixture(params=["listening", "dialled in", "local"])
async def policy(request, orchestrator):
    place = {"port": 0} if request.param == "listening" else {"orchestrator": orchestrator.address}
    async with ty.Service(actors={"policy": Scripted}, **place) as service:
        names = {"listening": f"{service.endpoint}/policy", "dialled in": "service:policy"}
        yield names.get(request.param, "policies:Scripted")


async def test_a_seat_plays_its_version_which_is_loaded_once_and_recorded(remote, policy, loaded):
    for data in (b"take one", b"take two" + b" " * 2**21):
        await remote.weights.publish("s", data)
    params = STICKS.with_actors(f"{policy}?weights=s@1", f"{policy}?weights=s@latest")
    results = [one async for one in remote.run(params.series(20))]
    assert {tuple(actor.weights for actor in one.actors) for one in results} == {("s@1", "s@2")}
    assert results[0].actors[1].label.endswith("?weights=s@2") and sorted(loaded) == ["s@1", "s@2"]
    history = await remote.trial(results[0].id).history()
    assert [tick.actions for tick in history[:2]] == [{"player_0": "take one"}, {"player_1": "take two"}]


async def test_damaged_or_unloadable_weights_stop_a_run_and_lose_no_game(remote, policy, store):
    await remote.weights.publish("s", b"\xff")
    await remote.weights.publish("s", b"take one")
    (store.with_name("trials.db-weights") / (await remote.weights.info("s@2")).sha256).write_bytes(b"take two")
    for version, cause in ((1, "cannot load s@1: UnicodeDecodeError"), (2, "s@2 are damaged")):
        result, _ = await play(remote, STICKS.with_actors(f"{policy}?weights=s@{version}"))
        assert (result.end.reason, result.end.permanent, result.actors[0].outcome) == ("unreachable", True, None)
        assert cause in result.end.detail
    await remote.weights.publish("s", b"take one")
    assert (await play(remote, STICKS.with_actors(f"{policy}?weights=s@2")))[0].end.ok


async def test_latest_is_fixed_at_the_start_and_a_retry_is_the_same_trial(client):
    await client.weights.publish("s", b"take one")
    params = seat(STICKS.with_actors(Scripted), "player_0", weights="s@latest").replace(id="once")
    first, _ = await play(client, params)
    await client.weights.publish("s", b"take two")
    assert (await play(client, params))[0] == first
    assert (first.actors[0].label, first.actors[1].weights) == ("Scripted?weights=s@1", None)


async def test_what_cannot_be_played_is_refused_at_the_start(embedded):
    await embedded.weights.publish("sticks", b"take one")
    for who, cause in (
        ("policies:Scripted?weights=stick@1", "did you mean 'sticks'"),
        ("policies:Scripted?weights=sticks@2", "'sticks' has 1"),
        ("policies:Scripted?weights=sticks@1..2", "for an evaluation"),
        ("random?weights=sticks@1", "takes no weights"),
        ("client?weights=sticks@1", "takes no weights"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            await embedded.start(STICKS.with_actors(who))
    assert await embedded.list() == []


async def test_loading_is_not_the_seats_time_holds_up_no_other_trial_and_keeps_its_version(threaded_client):
    client, began, go_on = threaded_client, threading.Event(), threading.Event()

    class Slow(Scripted):
        response_timeout = TIMEOUT

        def load_weights(self, weights):
            if weights.version == 2:
                began.set()
                go_on.wait(60)
            return "take one"

    for _ in range(2):
        await client.weights.publish("s", b"x")
    quick, slow = (seat(STICKS.with_actors(Slow), "player_0", weights=f"s@{version}") for version in (1, 2))
    waiting, abandoned = await client.start(slow), await client.start(slow)
    await until(began.is_set)
    assert (await play(client, quick))[0].end.ok
    await abandoned.terminate(hard=True)
    skip_time()
    assert (await play(client, quick))[0].end.ok
    with pytest.raises(ty.InputError, match="s@2 is playing"):
        async with ty.embedded() as other:
            await other.weights.delete("s", 2)
    go_on.set()
    assert (result := await waiting.result()).end.reason == "completed" and result.actors[0].seconds < TIMEOUT


async def test_a_seat_that_is_late_while_its_service_loads_weights_does_not_lose(embedded):
    began, go_on = threading.Event(), threading.Event()

    class Busy(Overruns):
        def load_weights(self, weights):
            began.set()
            go_on.wait(60)

    await embedded.weights.publish("s", bytes(2**23))
    params = STICKS.with_actors(Busy)
    loading = await embedded.start(seat(params, "player_0", weights="s@1"))
    await until(began.is_set)
    result, _ = await play(embedded, params)
    await loading.terminate(hard=True)
    go_on.set()
    assert (result.end.reason, result.end.detail) == ("unreachable", "its service was stalled by the loading of s@1")


async def test_two_hundred_versions_leave_a_bounded_number_and_no_threads(remote):
    models = weakref.WeakSet()

    class Counted(Scripted):
        def load_weights(self, weights):
            models.add(model := threading.Event())
            return model

    async with ty.Service(actors={"policy": Counted}, port=0) as service:
        params = STICKS.with_actors(f"{service.endpoint}/policy?weights=s@latest").replace(max_steps=1)
        gc.disable()  # a cycle would keep a large model until the collector next runs
        try:
            for _ in range(200):
                await remote.weights.publish("s", b"x")
                assert (await (await remote.start(params)).result()).ticks == 1
            await until(lambda: len(models) == 32)
        finally:
            gc.enable()
        await until(lambda: not [one for one in threading.enumerate() if "load" in one.name])


async def test_a_recovered_seat_has_the_version_that_it_began_with(remote, spawn):
    class Waits(Perfect):
        go_on = False

        async def act(self, turn):
            await until(lambda: Waits.go_on, 60)
            return "take one"

    await remote.weights.publish("s", b"take one")
    command = "trialyard", "serve", "--actor", "policies:Scripted", "--port", (port := free_ports(1)[0])
    (first := spawn(*command)).wait_for("Serving")
    params = STICKS.with_actors(f"grpc://127.0.0.1:{port}?weights=s@latest", Waits).replace(reconnect_timeout=60)
    trial = await remote.start(params)
    async for _ in trial.follow():
        break
    first.popen.kill()
    await remote.weights.publish("s", b"take two")
    spawn(*command)
    Waits.go_on = True
    assert ((result := await trial.result()).end.reason, result.actors[0].weights) == ("completed", "s@1")
    assert {move for tick in await trial.history() for move in tick.actions.values()} == {"take one"}


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_batch_has_one_version(embedded, is_async):
    batches = []

    class Batched(ty.BatchActor):
        def act(self, turns):
            batches.append([str(turn.seat.weights) for turn in turns])
            moves = ["take one"] * len(turns)
            return asyncio.sleep(0.001, moves) if is_async else moves

    for _ in range(3):
        await embedded.weights.publish("s", b"same bytes")
    params = STICKS.with_actors(Batched)
    trials = [seat(params, "player_0", weights=version) for version in ("s@1", "s@2", "s@3", None) * 10]
    assert all([one.end.reason == "completed" async for one in embedded.run(trials, concurrency=40)])
    assert {len(set(batch)) for batch in batches} == {1} and max(map(len, batches)) > 1


async def test_a_seats_clock_stands_still_while_the_batches_of_other_versions_run(embedded):
    class Slow(ty.BatchActor):
        response_timeout = TIMEOUT
        is_slow = False

        def act(self, turns):
            if Slow.is_slow:
                time.sleep(0.1)  # so that the frames before it have arrived
                skip_time(TIMEOUT / 4)
            return ["take one"] * len(turns)

    params = STICKS.with_actors(Slow).replace(max_steps=1)
    trials = [seat(params, "player_0", weights=f"s@{await embedded.weights.publish('s', b'x')}") for _ in range(8)]
    for Slow.is_slow in (False, True):
        assert {one.end.reason async for one in embedded.run(trials)} == {"truncated"}


class Varied(ty.Actor):
    def act(self, turn):
        return ty.Reply("take one", note=dict(self.seat.options))


@pytest.mark.parametrize("is_remote", [False, True])
async def test_one_service_plays_many_variants_by_its_seats_options(embedded, is_remote):
    async with ty.Service(actors={"v": Varied}, port=0) as service:
        who = service.endpoint if is_remote else "test_seat_weights:Varied"
        _, history = await play(embedded, STICKS.with_actors(f"{who}?depth=2&search.width=0.5", who))
        assert [*history[0].notes.values(), *history[1].notes.values()] == [{"depth": 2, "search": {"width": 0.5}}, {}]
        for query, cause in (
            ("api_key=k", "may be a secret"),
            ("weights=s", "write NAME@7"),
            ("weight=s@1", "did you mean 'weights'"),
            ("respons_timeout=1", "did you mean"),
        ):
            with pytest.raises(ty.InputError, match=cause):
                await embedded.start(STICKS.with_actors(f"{who}?{query}"))


async def test_an_option_that_nothing_reads_is_refused_or_warned_of(embedded, caplog):
    async with ty.Service(actors={"ours": RandomActor, "theirs": Perfect}, port=0) as service:
        with pytest.raises(ty.InputError, match="takes no option 'depth'"):
            await embedded.start(STICKS.with_actors(f"{service.endpoint}/ours?depth=2"))
        await play(embedded, STICKS.with_actors(f"{service.endpoint}/theirs?depth=2"))
        await until(lambda: "never read seat.options" in caplog.text)


def test_a_trial_file_names_weights_and_options(tmp_path):
    shutil.copytree(ROOT / "src/trialyard/games/tictactoe", tmp_path / "game")
    text = (path := tmp_path / "game/trial.yaml").read_text().partition("  actors:")[0]
    path.write_text(
        text + "  actors:\n    - {name: x, actor_class: player, weights: s@2, options: {depth: 3}}\n"
        "    - {name: o, actor_class: player, implementation: 'a:B?weights=s@latest&depth=1'}\n"
    )
    actors = ty.TrialParams.load(path).actors
    assert [(one.weights, one.options) for one in actors] == [("s@2", {"depth": 3}), ("s@latest", {"depth": 1})]


def test_a_range_of_versions_is_rated_and_latest_is_one_agent():
    with ty.embedded() as client:
        for move in (b"take one", b"gone", b"take one", b"take two", b"best"):
            client.weights.publish("s", move)
        client.weights.delete("s", 2)
    who = "policies:Scripted?weights=s@"
    command = "eval", "text_games:Sticks", "--actor", f"{who}1..latest", "--baseline", f"{who}1", "--trials", 20
    (report,) = json_lines(trialyard(*command, "--seed", 1, "--json"))
    assert [agent["weights"] for agent in report["agents"]] == ["s@1", "s@3", "s@4", "s@5"]
    assert max(report["agents"], key=lambda agent: agent["rating"])["label"] == f"{who}5"
    report = ty.evaluate(STICKS, [f"old={who}1..4:2", f"new={who}latest"], trials=2, name="cup")
    assert [(agent.label, agent.weights) for agent in report.agents] == [
        ("old@1", "s@1"),
        ("old@4", "s@4"),
        ("new", "s@5"),
    ]
    with pytest.raises(ty.InputError, match="has other settings"):
        ty.evaluate(STICKS, [f"old={who}1..4:2", f"new={who}4"], trials=2, name="cup")
    with pytest.raises(ty.NotFoundError, match=r"no s@6\.\.9; 's' has 1, 3\.\.5"):
        ty.evaluate(STICKS, [f"{who}6..9"])
