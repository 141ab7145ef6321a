"""Legal actions, text and images reach whoever reads them, and are computed for nobody else."""

import asyncio
import threading
from collections import Counter

import pytest
from support import TABLE, TABLE_FILE, TIMEOUT, Action, One, Table, play, seat, skip_time, until, with_judge

import trialyard as ty


def helpful(calls):
    class Helpful(Table):
        def legal_actions(self, name):
            calls["legal_actions", name] += 1
            return [Action(number=7 + self.tick)]

        async def text(self, name):
            calls["text", name] += 1
            await asyncio.sleep(0)
            return f"{name} at {self.tick}"

        def image(self, name):
            calls["image", name] += 1
            return bytes([self.tick])

    return Helpful


Helpful = helpful(Counter())


class Policy:
    def choose(self, turn):
        return turn.legal_actions[0]


POLICY = Policy()


class Plain(ty.Actor):
    def act(self, turn):
        return POLICY.choose(turn)


class Awaiting(ty.Actor):
    async def act(self, turn):
        await asyncio.sleep(0)
        return POLICY.choose(turn)


class Threaded(ty.Actor):
    @ty.threaded
    def act(self, turn):
        return POLICY.choose(turn)


class Batch(ty.BatchActor):
    def act(self, turns):
        return [POLICY.choose(turn) for turn in turns]


class Reader(ty.Actor):
    def act(self, turn):
        assert (turn.text, turn.image) == (f"{turn.seat.name} at {turn.tick}", bytes([turn.tick]))
        return POLICY.choose(turn)


async def returns(client, params, count=20):
    results = [result async for result in client.run(params.series(count), concurrency=count)]
    assert {str(result.end) for result in results} == {"completed"}
    return {result.actor("alice").total_reward for result in results}


@pytest.mark.parametrize("actor", [Plain, Awaiting, Threaded, Batch])
@pytest.mark.parametrize("reconnect_timeout", [0, 30])
async def test_a_policy_object_gets_legal_actions_and_nothing_else_is_computed(client, actor, reconnect_timeout):
    calls = Counter()
    params = TABLE.with_environment(helpful(calls)).with_actors(actor).replace(reconnect_timeout=reconnect_timeout)
    assert await returns(client, params) == {7 + 8 + 9}
    assert calls == {("legal_actions", "alice"): 3 * 20}


async def test_the_record_is_the_same_whether_an_aid_was_fetched_or_expected(client):
    params = TABLE.with_environment(Helpful).with_actors(Reader).replace(seed=1)
    first, second = [(await play(client, params))[1] for _ in range(2)]
    assert first == second
    assert (first[0].texts, first[0].legal_actions) == ({"alice": "alice at 0"}, {"alice": [Action(number=7)]})


async def test_an_attribute_named_like_an_aid_causes_no_rendering(client):
    class Painter(ty.Actor):
        image = text = "mine"

        def on_observation(self, turn):
            assert self.image == self.text

        def act(self, turn):
            return Action(number=len(self.image))

    calls = Counter()
    assert await returns(client, with_judge(TABLE.with_environment(helpful(calls)).with_actors(Painter), Painter)) == {
        12
    }
    assert not calls


async def test_an_aid_that_is_first_read_late_is_computed_from_then_on_and_act_runs_once(client):
    calls, acted = Counter(), []

    class Late(ty.Actor):
        def act(self, turn):
            acted.append(turn.tick)
            if turn.tick >= 3 and not turn.rejection:
                return ty.Unreadable(turn.text)
            return Action(number=len(turn.text) if turn.rejection else 0)

    result, _ = await play(client, TABLE.with_environment(helpful(calls)).with_actors(Late).with_config(ticks=5))
    assert (result.actor("alice").total_reward, acted, calls) == (20, [0, 1, 2, 3, 3, 4, 4], {("text", "alice"): 2})


@pytest.mark.parametrize("first", [0, 2, 3])
async def test_an_observer_gets_what_it_reads_up_to_the_last_tick(client, first):
    seen = []

    class Filming(ty.Actor):
        async def on_observation(self, turn):
            await asyncio.sleep(0)
            if turn.tick >= first:
                seen.append((turn.image, turn.text, turn.legal_actions))

    result, _ = await play(client, with_judge(TABLE.with_environment(Helpful), Filming))
    assert result.end.reason == "completed"
    assert seen == [(bytes([tick]), f"judy at {tick}", None) for tick in range(first, 4)]


async def test_an_observer_that_lags_is_not_waited_for_for_long(embedded):
    stepped = []

    class Counted(Table):
        def step(self, actions):
            stepped.append(self.tick)
            return super().step(actions)

    class Lagging(ty.Actor):
        async def on_observation(self, turn):
            await until(lambda: len(stepped) == 3)

    result, _ = await play(embedded, with_judge(TABLE.with_environment(Counted), Lagging))
    assert (result.end.reason, result.actor("judy").dropped) == ("completed", None)


async def test_services_that_hold_both_environments_and_actors_do_not_wait_for_each_other(orchestrator, remote):
    def service(name):
        offers = {"environments": {f"game-{name}": Helpful}, "actors": {f"player-{name}": Reader}}
        return ty.Service(TABLE.spec, **offers, orchestrator=orchestrator.address)

    async with service("a"), service("b"):
        pairs = [("a", "b"), ("b", "a"), ("a", "a")] * 10
        trials = [TABLE.with_environment(f"service:game-{e}").with_actors(f"service:player-{p}") for e, p in pairs]
        results = [await handle.result() for handle in await remote.start_many(trials)]
    assert {(str(result.end), result.actor("alice").total_reward) for result in results} == {("completed", 24)}


async def test_an_inline_actor_gets_legal_actions_from_a_remote_environment(inline, spawn):
    service = spawn("trialyard", "serve", TABLE_FILE, "--environment", "it=test_aids:Helpful", "--port", 0)
    params = TABLE.with_environment(service.wait_for("Serving").split()[-1]).with_actors(Plain)
    assert await returns(inline, params) == {24}


async def test_the_time_and_faults_of_a_fetched_aid_are_the_environments(threaded_client):
    release = threading.Event()

    def game(behaviour):
        return TABLE.with_environment(type("Game", (Table,), {"legal_actions": behaviour, "response_timeout": TIMEOUT}))

    try:
        for behaviour, detail in (
            (lambda *_: 1 / 0, "ZeroDivision"),
            (lambda *_: skip_time() or release.wait(60), "within 20 s"),
        ):
            params = seat(game(behaviour).with_actors(type("New", (Plain,), {})), "alice", response_timeout=TIMEOUT / 2)
            end = (await play(threaded_client, params))[0].end
            assert (end.reason, detail in end.detail) == ("environment_failed", True)
    finally:
        release.set()


async def test_an_aid_that_can_no_longer_be_had_is_named_and_blames_nobody(embedded):
    class Nostalgic(ty.Actor):
        def act(self, turn):
            first = turn.seat.state.setdefault("first", turn)
            return Action(number=len(first.text) if turn.tick else 0)

    params = TABLE.with_environment(Helpful).with_actors(Nostalgic)
    result, _ = await play(embedded, params)
    assert (result.end.reason, result.actor("alice").outcome) == ("unreachable", None)
    assert "set `uses = {'text'}`" in result.end.detail
    assert await returns(embedded, params) == {20}


async def test_an_actor_that_declares_its_aids_gets_no_others(embedded):
    declaring = type("Declaring", (Reader,), {"uses": {"text"}})
    end = (await play(embedded, TABLE.with_environment(Helpful).with_actors(declaring)))[0].end
    assert (end.reason, "add 'image' to `uses`" in end.detail) == ("actor_failed", True)


async def test_successors_have_the_aids_that_were_fetched(orchestrator, remote):
    restored, waiting = [], []

    class First(Plain):
        async def act(self, turn):
            if turn.tick == 1:
                waiting.append(True)
                await asyncio.Event().wait()
            return super().act(turn)

    class Second(Plain):
        def restore(self, history):
            restored.extend(past.turn.legal_actions for past in history)

    def service(actor):
        offers = {"environments": {"game": Helpful}, "actors": {"player": actor}}
        return ty.Service(TABLE.spec, **offers, orchestrator=orchestrator.address)

    async with service(First):
        params = TABLE.with_environment("service:game").with_actors("service:player", One)
        trial = await remote.start(params.replace(reconnect_timeout=30))
        await until(lambda: waiting)
    async with service(Second):
        assert (await trial.result()).actor("alice").total_reward == 24
    assert restored == [[Action(number=7)]]


async def test_an_environment_is_told_at_its_start_of_all_that_it_may_be_asked_for(client):
    told = []

    class Preparing(Helpful):
        def reset(self, trial):
            told.append(trial.uses)
            return super().reset(trial)

    for actor in (Reader, "random"):
        await play(client, TABLE.with_environment(Preparing).with_actors(actor, "random"))
    assert told == [{"legal_actions", "text", "image"}, {"legal_actions"}]
