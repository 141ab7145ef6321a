"""A service that says how many seats it takes is given no more, and the other trials wait on no clock."""

import asyncio

import pytest
from helpers import TABLE, Action, Hangs, One, Table, seat, skip_time, until
from raw_services import first_legal, raw_bot

import trialyard as ty


def counting():
    """Returns an actor class, and the numbers of its instances that have played at once."""
    seated, seen = set(), set()

    class Counts(ty.Actor):
        async def act(self, turn):
            seated.add(self)
            seen.add(len(seated))
            await asyncio.sleep(0.005)
            return Action(number=1)

        def on_end(self, ending):
            seated.discard(self)

    return Counts, seen


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_service_is_given_no_more_seats_than_it_takes(embedded, workers):
    actor, seen = counting()
    async with ty.Service(actors={"bot": actor}, port=0, max_seats=2) as service:
        trials = TABLE.with_actors(f"{service.endpoint}/bot").series(12)
        ends = [result.end.reason async for result in embedded.run(trials, workers=workers)]
    assert (ends, max(seen)) == (["completed"] * 12, 2)


async def test_a_service_in_another_language_says_so_in_its_hello(embedded):
    seated, seen = set(), set()

    def on_frame(frame):
        if frame.HasField("join"):
            seated.add(frame.slot)
        elif frame.HasField("ending"):
            seated.remove(frame.slot)
        seen.add(len(seated))
        return [first_legal(frame)] if frame.turn.act else []

    with raw_bot(on_frame, max_seats=1) as bot:
        ends = [result.end.reason async for result in embedded.run(ty.game("tictactoe").with_actors(bot).series(8))]
    assert (ends, max(seen)) == (["completed"] * 8, 1)


async def test_trials_that_need_the_same_services_in_any_order_all_get_their_turn(orchestrator, remote):
    def service(name, most, **offers):
        offers = offers or {"actors": {name: One}}
        return ty.Service(TABLE.spec, **offers, orchestrator=orchestrator.address, max_seats=most)

    async with service("a", 1), service("b", 1), service("b", 1), service("", 1, environments={"table": Table}):
        pairs = [("a", "b"), ("b", "a"), ("b", "b")] * 4
        trials = [TABLE.with_actors(*(f"service:{name}" for name in pair)) for pair in pairs]
        trials += [one.with_environment("service:table") for one in trials]
        assert [result.end.reason async for result in remote.run(trials, concurrency=24)] == ["completed"] * 24


async def test_no_clock_runs_for_a_trial_that_waits_for_a_seat(orchestrator, remote):
    async with ty.Service(actors={"hangs": Hangs, "one": One}, orchestrator=orchestrator.address, max_seats=1):
        first = await remote.start(seat(TABLE.with_actors("service:hangs", One), "alice", response_timeout=0))
        limited = seat(TABLE.with_actors("service:one"), "alice", response_timeout=20, initial_connection_timeout=20)
        terminated, second = await remote.start_many([limited.replace(max_inactivity=20)] * 2)
        skip_time(1000)
        await terminated.terminate()
        assert (await terminated.result()).end.reason == "terminated"
        await until(lambda: orchestrator._engine.trials[second.id].waits.next_check > orchestrator._engine.clock.now())
        assert (await remote.get(second.id)).state == "pending"
        await first.terminate(hard=True)
        assert (await second.result()).end.reason == "completed"


async def test_waiting_trials_end_when_their_service_is_lost(embedded):
    async with ty.Service(actors={"bot": Hangs}, port=0, max_seats=1) as service:
        trials = await embedded.start_many([TABLE.with_actors(f"{service.endpoint}/bot")] * 3)
    assert [(await trial.result()).end.reason for trial in trials] == ["unreachable"] * 3


async def test_a_trial_that_could_never_have_room_is_refused(embedded):
    async with ty.Service(actors={"bot": One}, port=0, max_seats=1) as service:
        with pytest.raises(ty.InputError, match="more than the 1 seat"):
            await embedded.start(TABLE.with_actors(*[f"{service.endpoint}/bot"] * 2))
    assert await embedded.list() == []


@pytest.mark.parametrize("most", [0, -1, 1.5, "2", 2**32])
def test_a_limit_that_is_no_count_is_refused(most):
    with pytest.raises(ty.InputError, match="max_seats"):
        ty.Service(actors={"bot": One}, port=0, max_seats=most)
