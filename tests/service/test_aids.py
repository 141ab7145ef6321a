"""Legal actions, text and images reach the actors that use them, and are computed for nobody else."""

import asyncio
import threading
from collections import Counter

import pytest
from helpers import TABLE, TABLE_FILE, TIMEOUT, Action, One, Table, play, seat, skip_time, until, with_judge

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
BARE = type("Bare", (One,), {"uses": ()})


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
    uses = ("legal_actions", "text", "image")

    def act(self, turn):
        assert (turn.text, turn.image) == (f"{turn.seat.name} at {turn.tick}", bytes([turn.tick]))
        return POLICY.choose(turn)


async def returns(client, params, count=20):
    results = [result async for result in client.run(params.series(count), concurrency=count)]
    assert {str(result.end) for result in results} == {"completed"}
    return {result.actor("alice").total_reward for result in results}


@pytest.mark.parametrize("actor", [Plain, Awaiting, Threaded, Batch])
@pytest.mark.parametrize("reconnect_timeout", [0, 30])
async def test_an_actor_with_no_uses_gets_legal_actions_and_text_and_nothing_is_drawn(client, actor, reconnect_timeout):
    calls = Counter()
    params = (
        TABLE.with_environment(helpful(calls)).with_actors(actor, BARE).replace(reconnect_timeout=reconnect_timeout)
    )
    assert await returns(client, params) == {7 + 8 + 9}
    assert calls == {("legal_actions", "alice"): 3 * 20, ("text", "alice"): 3 * 20}


async def test_an_actor_that_uses_none_has_none_computed(client):
    calls = Counter()
    assert await returns(client, TABLE.with_environment(helpful(calls)).with_actors(BARE, BARE)) == {3}
    assert not calls


async def test_a_record_is_the_same_alone_after_other_trials_and_among_them(client):
    class Late(ty.Actor):
        def act(self, turn):
            return Action(number=len(turn.text)) if turn.tick == 2 else POLICY.choose(turn)

    async def records(trials):
        handles = await client.start_many(trials)
        await asyncio.gather(*(handle.result() for handle in handles))
        return [[tick.to_json() for tick in await handle.history()] for handle in handles]

    params = TABLE.with_environment(Helpful).with_actors(Late, Plain).replace(seed=1)
    (alone,) = await records([params])
    (after,) = await records([params])
    among = await records([params.with_actors(Reader, Late), params, params.with_actors(Plain, Late)] * 3)
    assert alone[0]["texts"] and [after, *among[1::3]] == [alone] * 4


@pytest.mark.parametrize("first", [0, 3])
async def test_an_observer_gets_what_it_uses_up_to_the_last_tick(client, first):
    seen = []

    class Filming(ty.Actor):
        uses = ("text", "image")

        async def on_observation(self, turn):
            await asyncio.sleep(0)
            if turn.tick >= first:
                seen.append((turn.image, turn.text, turn.legal_actions))

    result, _ = await play(client, with_judge(TABLE.with_environment(Helpful), Filming))
    assert result.end.reason == "completed"
    assert seen == [(bytes([tick]), f"judy at {tick}", None) for tick in range(first, 4)]


async def test_an_aid_may_need_its_games_own_event_loop(client):
    class Served(Table):
        async def reset(self, trial):
            self.requests = asyncio.Queue()
            self.server = asyncio.create_task(self.serve())
            return super().reset(trial)

        async def serve(self):
            while True:
                (await self.requests.get()).set_result([Action(number=5)])

        async def legal_actions(self, name):
            self.requests.put_nowait(reply := asyncio.get_running_loop().create_future())
            return await reply

        def close(self):
            self.server.cancel()

    assert await returns(client, TABLE.with_environment(Served).with_actors(Plain)) == {15}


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


async def test_the_time_and_faults_of_an_aid_are_the_environments(threaded_client):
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


async def test_a_turn_that_was_kept_still_has_its_aids(embedded):
    class Nostalgic(ty.Actor):
        def act(self, turn):
            return Action(number=len(turn.seat.state.setdefault("first", turn).text))

    assert await returns(embedded, TABLE.with_environment(Helpful).with_actors(Nostalgic)) == {30}


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize(
    ("uses", "line"), [(None, 'uses = {"legal_actions", "text", "image"}'), ({"text"}, 'uses = {"text", "image"}')]
)
async def test_reading_an_undeclared_aid_stops_the_run_names_the_line_and_is_no_loss(embedded, uses, line, optional):
    params = TABLE.with_environment(Helpful).with_actors(type("Looking", (Reader,), {"uses": uses}))
    trials = seat(params, "alice", optional=optional, default_action={} if optional else None).series(10)
    (result,) = [result async for result in embedded.run(trials, concurrency=1)]
    alice = result.actor("alice")
    end = alice.dropped or result.end
    assert (end.reason, line in end.detail, alice.outcome) == ("unreachable", True, None)


async def test_successors_have_the_aids_of_the_past(orchestrator, remote):
    restored, waiting = [], []

    class Second(Plain):
        def restore(self, history):
            restored.extend(past.turn.legal_actions for past in history)

    class First(Second):
        async def act(self, turn):
            if turn.tick == 1:
                waiting.append(True)
                await asyncio.Event().wait()
            return super().act(turn)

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


async def test_an_environment_is_told_at_its_start_of_the_aids_that_are_used(client):
    told = []

    class Preparing(Helpful):
        def reset(self, trial):
            told.append(trial.uses)
            return super().reset(trial)

    for actor in (Reader, Plain, "random"):
        await play(client, TABLE.with_environment(Preparing).with_actors(actor, "random"))
    assert told == [{"legal_actions", "text", "image"}, {"legal_actions", "text"}, {"legal_actions"}]


async def test_an_undeclared_image_is_nobodys_loss_even_if_a_library_wraps_the_error(embedded):
    class Wraps(ty.Actor):
        def act(self, turn):
            try:
                return turn.image
            except Exception as error:
                raise RuntimeError("the tool failed") from error

    result = await (await embedded.start(ty.game("tictactoe").with_actors(Wraps, "random"))).result()
    assert (result.end.permanent, '"image"' in result.end.detail, result.actors[0].outcome) == (True, True, None)
