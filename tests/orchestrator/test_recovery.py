import asyncio
import itertools
import signal
import time
from contextlib import aclosing, closing, suppress

import pytest
from faults import Application, Summing, play_under_fire, play_undisturbed
from helpers import TABLE, Action, Hangs, Observation, One, Table, free_ports, until, with_judge
from strain import strained, undisturbed

import trialyard as ty


@pytest.fixture
def application(store):
    with closing(Application(store)) as running:
        yield running


@pytest.mark.timeout(400)
@pytest.mark.slow
async def test_a_thousand_trials_survive_kills_of_every_process_with_the_same_records(application):
    assert await play_under_fire(application, 1000, 10, 6, seed=1) == await play_undisturbed(1000, 10, seed=1)


@pytest.mark.parametrize(
    ("victim", "reason"), [("environment", "unreachable"), ("actors", "unreachable"), ("orchestrator", "interrupted")]
)
async def test_without_recovery_a_kill_ends_every_trial_with_its_reason(application, victim, reason):
    async with ty.connect(application.address) as client:
        handles = await client.start_many([application.params.with_config(ticks=0)] * 100)
        results = asyncio.gather(*(handle.result() for handle in handles))
        await anext(handles[-1].follow())
        await asyncio.to_thread(application.kill, victim)
        if victim == "orchestrator":
            await asyncio.to_thread(application.start, victim)
        assert {(result.end.reason, result.actors[0].outcome) for result in await results} == {(reason, None)}


async def test_a_replica_takes_a_lost_seat_with_its_history_and_without_acting_again(orchestrator, remote):
    acted, restored = [], []

    def replica(name):
        class Player(ty.Actor):
            def restore(self, history):
                restored.extend((past.turn.tick, past.action.number, past.note) for past in history)

            async def act(self, turn):
                acted.append((name, turn.tick))
                if (name, turn.tick) == ("first", 2):
                    await asyncio.Event().wait()
                return ty.Reply(Action(number=10 + turn.tick), note=name)

        return ty.Service(actors={"player": Player}, orchestrator=orchestrator.address)

    async with replica("first"):
        trial = await remote.start(TABLE.with_actors("service:player").replace(reconnect_timeout=30))
        await until(lambda: len(acted) == 3)
    async with replica("second"):
        assert (await trial.result()).actor("alice").total_reward == 33
    assert (acted[2:], restored) == ([("first", 2), ("second", 2)], [(0, 10, "first"), (1, 11, "first")])


async def test_an_open_seat_can_be_joined_again_and_the_grace_period_ends(orchestrator, remote):
    for grace, reason in ((30, "completed"), (2, "unreachable")):
        trial = await remote.start(TABLE.with_actors("client").replace(reconnect_timeout=grace))
        async with ty.connect(orchestrator.address) as guest:
            await guest.join(trial.id, Hangs)
        if reason == "completed":

            async def is_open(trial=trial):
                return (await remote.get(trial.id)).actors[0].open

            await until(is_open)
            await remote.join(trial.id, One)
        assert (await trial.result()).end.reason == reason


async def test_an_environment_that_rebuilds_differently_ends_the_trial_and_says_so(orchestrator, remote):
    counter, asked = itertools.count(), []

    class Unseeded(Table):
        def observe(self):
            return {"alice": Observation(tick=next(counter) if self.tick else 0)}

    slow = type(
        "Slow",
        (ty.Actor,),
        {"act": lambda self, turn: asked.append(1) or asyncio.Event().wait() if turn.tick else Action()},
    )
    async with ty.Service(TABLE.spec, environments={"e": Unseeded}, orchestrator=orchestrator.address):
        trial = await remote.start(TABLE.with_environment("service:e").with_actors(slow).replace(reconnect_timeout=30))
        await until(lambda: asked)
    async with ty.Service(TABLE.spec, environments={"e": Unseeded}, orchestrator=orchestrator.address):
        end = (await trial.result()).end
    assert (end.reason, "differs at tick 1" in end.detail) == ("environment_failed", True)


async def test_no_service_is_ahead_of_a_recoverable_trials_record(remote, store):
    class Checking(Table):
        async def step(self, actions):
            async with ty.embedded(store=store) as other:
                assert (await other.trial(self.trial.id).history())[self.tick].actions == actions
            return super().step(actions)

    assert (
        await (await remote.start(TABLE.with_environment(Checking).replace(reconnect_timeout=5))).result()
    ).end.reason == "completed"


async def test_sigterm_drains_and_a_restart_resumes_with_clients_none_the_wiser(spawn):
    (port,) = free_ports(1)
    first, gate = spawn("trialyard", "orchestrator", "--port", port, "--drain-timeout", 60), []
    first.wait_for("listening")

    class Waiting(Summing):
        async def act(self, turn):
            await until(lambda: turn.tick < 2 or turn.seat.trial_id in gate, 60)
            return super().act(turn)

    async with ty.connect(f"127.0.0.1:{port}") as client, aclosing(client.watch()) as changes:
        plain = await client.start(TABLE.with_actors(Waiting).replace(id="plain"))
        lasting = await client.start(TABLE.with_actors(Waiting).replace(id="lasting", reconnect_timeout=60))
        await anext(changes)
        ticks = lasting.follow()
        followed = [await anext(ticks)]
        first.popen.send_signal(signal.SIGTERM)
        await asyncio.to_thread(first.wait_for, "Giving")
        gate.append("plain")
        assert (await asyncio.to_thread(first.finish))[0] == 0
        async with ty.embedded() as reader:
            assert [trial.state for trial in await reader.list()] == ["running", "ended"]
        spawn("trialyard", "orchestrator", "--port", port)
        gate.append("lasting")
        assert [(await handle.result()).end.reason for handle in (plain, lasting)] == ["completed"] * 2
        assert followed + [tick async for tick in ticks] == await lasting.history()
        ended = set()
        while len(ended) < 2:
            change = await anext(changes)
            ended |= {change.id} if change.end else set()


async def test_a_trial_whose_orchestrator_never_returns_is_interrupted_after_its_grace(application):
    async with ty.connect(application.address) as client:
        trial = await client.start(application.params.with_config(ticks=0).replace(reconnect_timeout=2))
        while (await client.get(trial.id)).ticks < 20:
            await asyncio.sleep(0.01)
    application.kill("orchestrator")
    killed = time.time()
    async with ty.embedded() as reader:
        result = await reader.trial(trial.id).result()
        history = await reader.trial(trial.id).history()
    assert (result.ticks, result.actors[0].total_reward) == (
        len(history) - 1,
        sum(t.rewards.get("alice", 0) for t in history),
    )
    assert result.end.reason == "interrupted" and result.ended_at.timestamp() > killed + 1


async def test_a_judge_that_is_away_misses_no_tick_and_is_waited_for(orchestrator, remote):
    seen, gate = [], []

    class Judge(ty.Actor):
        def on_observation(self, turn):
            seen.append(turn.tick)
            turn.seat.give_feedback("alice", turn.tick)

    class Held(One):
        async def act(self, turn):
            await until(lambda: gate)
            return Action()

    async def has_reached(ticks, graded):
        history = await trial.history()
        return len(history) == ticks + 1 and len(history[0].feedback) == graded

    async with ty.Service(actors={"judge": Judge}, orchestrator=orchestrator.address):
        trial = await remote.start(with_judge(TABLE, "judge").with_actors(Held).replace(reconnect_timeout=30))
        await until(lambda: has_reached(0, 1))
    await until(lambda: not orchestrator._engine.registry.replicas)
    gate.append("open")
    await until(lambda: has_reached(3, 1))
    async with ty.Service(actors={"judge": Judge}, orchestrator=orchestrator.address):
        result = await trial.result()
    assert (seen, result.actor("alice").feedback, result.actor("judy").dropped) == ([0, 1, 2, 3], 1.5, None)


async def test_a_trial_that_failed_stays_failed_through_a_restart_during_its_judges_last_word():
    (port,), endings = free_ports(1), []

    class Judge(ty.Actor):
        async def on_end(self, ending):
            endings.append(ending.end)
            await until(lambda: len(endings) == 2)
            with suppress(ty.ContractError):  # the first instance has lost its trial
                ending.seat.give_feedback("bob", 1)

    crashing = type("Crashing", (ty.Actor,), {"act": lambda self, turn: {}["her secret"] if not endings else Action()})
    first = await ty.Orchestrator(port=port).__aenter__()
    async with ty.connect(first.address) as client:
        trial = await client.start(with_judge(TABLE, Judge).with_actors(crashing).replace(reconnect_timeout=30))
        await until(lambda: endings)
        await first.__aexit__()
        async with ty.Orchestrator(port=port):
            result = await trial.result()
    assert (result.end.reason, result.actor("alice").outcome, result.actor("bob").feedback) == (
        "actor_failed",
        "loss",
        1,
    )
    assert "her secret" in result.end.detail and set(endings) == {ty.End("actor_failed", "alice")}


async def test_a_successor_that_needs_more_than_the_seat_was_started_with_is_refused(orchestrator, remote):
    trial = await remote.start(TABLE.with_actors("client").replace(reconnect_timeout=30))
    async with ty.connect(orchestrator.address) as guest:
        await guest.join(trial.id, type("Unaided", (Hangs,), {"uses": set()}))
    await until(lambda: orchestrator._engine.placement.waiting)
    with pytest.raises(ty.InputError, match="uses legal_actions"):
        await remote.join(trial.id, "random")


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.slow
async def test_losses_and_delays_at_random_points_change_no_record_and_blame_no_seat(store, seed):
    expected = await undisturbed(seed, 60)
    assert {(str(end), seats[3][1]) for (_, end, *_), seats, _ in expected} == {("completed", None)}
    assert await strained(seed, 60, store) == expected


async def test_what_a_successor_sends_again_is_a_repeat_whatever_its_bytes(orchestrator, remote):
    heard, sent = [], []

    class Listening(Table):
        def on_message(self, message):
            heard.append(message.content)

    class Chatty(ty.Actor):
        async def act(self, turn):
            sent.append(f"try {len(sent)}")
            turn.seat.send(sent[-1], "env")
            await until(lambda: len(sent) > 1)
            turn.seat.send("then", "env")
            return Action()

    params = TABLE.with_environment(Listening).with_actors("service:it").with_config(ticks=1)
    async with ty.Service(actors={"it": Chatty}, orchestrator=orchestrator.address):
        trial = await remote.start(params.replace(reconnect_timeout=30))
        await until(lambda: heard)
    async with ty.Service(actors={"it": Chatty}, orchestrator=orchestrator.address):
        await trial.result()
    assert (sent, heard) == (["try 0", "try 1"], ["try 0", "then"])
