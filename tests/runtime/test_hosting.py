"""Where users' code runs: which service, thread and process."""

import functools
import gc
import os
import sys
import threading
import time
import weakref

import pytest
from helpers import TABLE, Action, Hangs, One, Table, play, seat, until

import trialyard as ty
from trialyard.runtime.hosting import MOST_IDLE


class Model:
    """Like a torch.nn.Module, it does not print its weights."""

    def __init__(self, number):
        self.number = number

    def __repr__(self):
        return "Model()"


class Net(ty.Actor):
    def __init__(self, model):
        self.model = model

    def act(self, turn):
        return Action(number=self.model.number)


class Counter(ty.BatchActor):
    def __init__(self, model=None, step=(1,)):
        self.model, self.step, self.count = model, step, 0

    def act(self, turns):
        self.count += self.step[0]
        return [Action(number=self.count) for _ in turns]


def workers():
    return {thread for thread in threading.enumerate() if thread.name == "trialyard-executor"}


async def returns(client, params):
    return [actor.total_reward for actor in (await play(client, params))[0].actors]


async def test_models_that_print_alike_each_play_their_own_seat(client):
    params = TABLE.with_actors(Net, Net)
    for name, number in (("alice", 1), ("bob", 9)):
        params = seat(params, name, options={"model": Model(number)})
    assert await returns(client, params) == [3, 27]


async def test_two_empty_tables_are_not_one_table(embedded):
    class Learner(ty.Actor):
        def __init__(self, table):
            self.table = table

        def act(self, turn):
            self.table[turn.tick] = turn.seat.name
            return Action()

    tables, params = {"alice": {}, "bob": {}}, TABLE.with_actors(Learner, Learner)
    for name, table in tables.items():
        params = seat(params, name, options={"table": table})
    await play(embedded, params)
    assert tables == {name: dict.fromkeys(range(3), name) for name in tables}


async def test_equal_plain_options_share_a_service_until_they_are_changed(embedded):
    def counting(step):
        return seat(TABLE.with_actors(Counter), "alice", options={"step": step})

    first = [1]
    assert (await returns(embedded, counting(first)))[0] == 1 + 2 + 3
    assert (await returns(embedded, counting([1])))[0] == 4 + 5 + 6
    first[0] = 10
    assert (await returns(embedded, counting([1])))[0] == 1 + 2 + 3
    assert (await returns(embedded, counting(first)))[0] == 10 + 20 + 30


async def test_a_league_does_not_keep_a_thread_for_each_member(client):
    before, league = workers(), [functools.partial(Net, Model(number)) for number in range(12)]
    for _ in range(2):
        assert [(await returns(client, TABLE.with_actors(member)))[0] for member in league] == list(range(0, 36, 3))
    await until(lambda: len(workers() - before) <= MOST_IDLE)


async def test_an_actors_state_lasts_for_as_long_as_its_factory_and_no_longer(embedded):
    model = Model(0)
    member, is_alive = functools.partial(Counter, model), weakref.ref(model)
    await play(embedded, TABLE.with_actors(member))
    for number in range(MOST_IDLE + 2):
        await play(embedded, seat(TABLE.with_actors(Net), "alice", options={"model": Model(number)}))
    assert (await returns(embedded, TABLE.with_actors(member)))[0] == 4 + 5 + 6
    del model, member
    await until(lambda: gc.collect() >= 0 and not is_alive())


async def test_a_service_stays_for_a_trial_that_has_not_begun(embedded):
    waiting = await embedded.start(TABLE.with_actors(functools.partial(Net, Model(5)), "client"))
    for number in range(MOST_IDLE + 2):
        await play(embedded, TABLE.with_actors(functools.partial(Net, Model(number))))
    await embedded.join(waiting.id, functools.partial(Net, Model(2)))
    assert [actor.total_reward for actor in (await waiting.result()).actors] == [15, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler policies")
async def test_serving_leaves_the_scheduler_policy_alone(embedded, spawn):
    service = spawn("trialyard", "serve", "--actor", "it=helpers:One", "--port", 0)
    await play(embedded, TABLE.with_actors(service.wait_for("Serving").split()[-1]))
    threads = os.listdir(f"/proc/{service.popen.pid}/task")
    assert {os.sched_getscheduler(int(thread)) for thread in threads} == {os.sched_getscheduler(0)}


async def test_inline_code_shares_one_thread_that_is_not_the_callers():
    threads = set()

    class Game(Table):
        def step(self, actions):
            threads.add(threading.current_thread())
            return super().step(actions)

    class Player(ty.Actor):
        def act(self, turn):
            threads.add(threading.current_thread())
            return Action()

    async with ty.embedded(inline=True) as client:
        await play(client, TABLE.with_environment(Game).with_actors(Player))
    (thread,) = threads
    assert thread is not threading.current_thread()
    await until(lambda: not thread.is_alive())
    with pytest.raises(ty.UnreachableError, match="has stopped"):
        await client.list()


async def test_inline_a_slow_def_is_charged_its_own_time_and_nobody_else_is(inline):
    class Slow(ty.Actor):
        def act(self, turn):
            time.sleep(2.2)  # the length is what is under test
            return Action()

    params = seat(TABLE.with_actors(Slow, One).with_config(ticks=1), "bob", response_timeout=2)
    result, _ = await play(inline, params)
    assert result.end.reason == "completed" and result.actor("alice").seconds >= 2.2 > result.actor("bob").seconds
    for late in (params, params.with_actors(Hangs)):
        end = (await play(inline, seat(late, "alice", response_timeout=2)))[0].end
        assert (end.reason, end.actor) == ("actor_timeout", "alice")
