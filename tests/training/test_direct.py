"""A bridge plays local, plain opponents on its caller's thread, with the outcome that an orchestrator would give."""

import asyncio
import dataclasses
import functools
import itertools
import os
import random
import resource
import signal
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from commands import python, trialyard
from helpers import seat, skip_time
from same_values import assert_same
from small_games import Shifts
from stores import query

import trialyard as ty
from trialyard.core.events import Action, Step
from trialyard.games.tictactoe.environment import TicTacToe
from trialyard.record.codec import read_entries
from trialyard.store.opening import open_store
from trialyard.training import copies, episode
from trialyard.training.client_runner import ClientRunner
from trialyard.training.direct.runner import DirectRunner

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class First(ty.Actor):
    def act(self, turn):
        return turn.legal_actions[0]


class Remembering(ty.Actor):
    """Takes options with its seat, pays for its moves, and stumbles now and then."""

    def act(self, turn):
        self.turns = getattr(self, "turns", 0) + 1
        if turn.rng.random() < turn.seat.options["stumbles"]:
            return ty.Unreadable("um", reason="it mumbled")
        return ty.Reply(turn.rng.choice(turn.legal_actions), note={"turns": self.turns}, usage={"cost": 0.25})


class Quitting(ty.Actor):
    def act(self, turn):
        if turn.tick > 2:
            raise ty.Forfeit("enough")
        return turn.legal_actions[0]


class Batched(ty.BatchActor):
    def act(self, turns):
        return [turn.rng.choice(turn.legal_actions) for turn in turns]


class Debate(ty.TextGame):
    """Take turns to say a number."""

    players = ("pro", "con")
    judges = ("judy",)
    forfeit_reward = -3

    def reset(self, trial):
        self.trial, self.time = trial, 0
        trial.send("Welcome.", "*")
        return self.show()

    def step(self, actions):
        ((name, said),) = actions.items()
        self.time += 1
        return self.show(rewards={name: len(said) + self.trial.rng.random()}, done=self.time == 6)

    def show(self, **rest):
        views = dict.fromkeys(("pro", "con", "judy"), f"Round {self.time}.")
        return ty.Step(views, to_act=[] if rest.get("done") else [self.players[self.time % 2]], **rest)


class Heckler(ty.Actor):
    heard = ""

    def on_message(self, message):
        self.heard = message.content

    def act(self, turn):
        turn.seat.send(f"You said {self.heard}", "pro")
        return str(turn.rng.randrange(1000))


class Judge(ty.Actor):
    def on_end(self, ending):
        for tick in range(ending.tick):
            self.seat.give_feedback("*", tick / 10, tick=tick, comment="so so")


def stored(path):
    """Returns each trial's parameters, result and record, without ids, endpoints and times."""
    with ty.embedded(store=path) as client:
        ids = [trial.id for trial in client.list()]
    trials = []
    with closing(open_store(path)) as store:
        for trial_id in ids:
            number, info, heading = store.reader.heading(trial_id)
            params, ticks, place = heading.params, [[]], 0
            while (part := store.reader.record(trial_id, number, place))[0].entries:
                record, place = part
                for entry in read_entries(record, len(info.actors)):
                    if type(entry) is Step:
                        ticks += [[repr(dataclasses.replace(entry, own_seconds=0, aids=list(entry.aids)))], []]
                    else:
                        ticks[-1].append(
                            repr(dataclasses.replace(entry, seconds=0) if type(entry) is Action else entry)
                        )
            assert info.started_at <= info.ended_at and all(one.endpoint for one in params.actors)
            clear([params], "id")
            clear([params.reset], "keep")
            clear([params.environment, *params.actors], "endpoint")
            clear([info], "id", "started_at", "ended_at", "timing")
            clear(info.actors, "seconds", "own_seconds", "paused_seconds")
            # Seats that are asked together answer in any order, when each has a thread.
            trials.append((params, info, heading.spec, list(map(sorted, ticks))))
    return sorted(trials, key=lambda trial: trial[1].seed)


def clear(messages, *fields):
    for message, field in itertools.product(messages, fields):
        message.ClearField(field)


def runner_of(env):
    return type((env._batch.copies if hasattr(env, "_batch") else env._copies)._runner)


def one_seat(target, **settings):
    def play(**way):
        rng, seen = np.random.default_rng(0), []
        with closing(ty.GymnasiumEnv(target, **settings, **way)) as env:
            for seed in (1, None, 3, None):
                seen.append(env.reset(seed=seed, options={"time": 0}))
                for _ in range(25):
                    is_wild = "forfeit_reward" in settings and rng.random() < 0.6
                    seen.append(env.step(rng.choice(np.flatnonzero(env.action_masks() | is_wild))))
                    if any(seen[-1][2:4]):
                        break
            env.reset(seed=9)
            return runner_of(env), seen

    return play


def vector(**way):
    with closing(ty.GymnasiumVectorEnv("tictactoe", 3, seat="o", others=[Batched], record=0.5, **way)) as envs:
        seen = [envs.reset(seed=4), *(envs.step(envs.action_masks().argmax(axis=1)) for _ in range(9))]
        return runner_of(envs), seen


def all_seats(**way):
    with closing(ty.ParallelEnv("tictactoe", **way)) as env:
        seen = [env.reset(seed=2)]
        while env.agents:
            seen.append(env.step({agent: info["action_mask"].argmax() for agent, info in seen[-1][-1].items()}))
        return runner_of(env), seen


def text(target, replies, **settings):
    async def play(**way):
        rng, seen = random.Random(0), []
        async with ty.TextEnv(target, **settings, **way) as env:
            for seed in (1, 2):
                seen.append(await env.reset(seed=seed))
                while not env.is_done():
                    seen.append((await env.step(rng.choice(replies)), env.messages))
            return runner_of(env), seen

    return lambda **way: asyncio.run(play(**way))


TALK = ['<Message to="con">Hear me.</Message>\n<Action>12', '<Message to="*">Hear me.</Message>\n<Action>345']
PLAYS = {
    "tictactoe": one_seat("tictactoe", others=["random"], properties={"run": "7"}),
    "options of a class": one_seat("tictactoe", seat="o", others=["minimax?ties=random"]),
    "options of a seat": one_seat("tictactoe", others=["test_direct:Remembering?stumbles=0.3"]),
    "rejections and forfeits": one_seat("tictactoe", others=[Quitting], forfeit_reward=-2),
    "alone and truncated": one_seat(ty.game("hanoi").replace(max_steps=7)),
    "a kept game": one_seat("pettingzoo:connect_four", others=["random"]),
    "others who play on": one_seat(Shifts, seat="early"),
    "a vector and a batch": vector,
    "all seats": all_seats,
    "talk and a judge": text(ty.game(Debate), TALK, others=[Heckler, Judge], talk=True, history=True),
    "unreadable replies": text("tictactoe", ["no idea", *(f"<Action>{cell}" for cell in range(1, 10))]),
}


@pytest.mark.parametrize("name", PLAYS)
def test_the_trainer_and_the_store_get_what_an_orchestrator_gives_them(name, tmp_path):
    direct_runner, direct = PLAYS[name](store=tmp_path / "direct.db")
    client_runner, through_client = PLAYS[name](store=tmp_path / "client.db", inline=False)
    assert (direct_runner, client_runner) == (DirectRunner, ClientRunner)
    assert_same(direct, through_client)
    assert_same(through_client, direct)
    trials, clients_trials = stored(tmp_path / "direct.db"), stored(tmp_path / "client.db")
    if name == "others who play on":  # the others' threads may or may not answer before the last trial is terminated
        trials, clients_trials = ([one for one in side if one[1].seed != 9] for side in (trials, clients_trials))
    assert trials == clients_trials and any(info.ticks for _, info, _, _ in trials)
    if name == "talk and a judge":
        assert "You said Hear me." in str(direct) and trials[0][1].actors[0].feedback


def finish(env, **settings):
    env.reset(**settings)
    while not any((step := env.step(env.action_masks().argmax()))[2:4]):
        pass
    return step


def results():
    with ty.embedded() as client:
        return client.list()[::-1]


def test_plain_code_runs_on_the_callers_thread_and_no_loop_is_made():
    threads = set()

    def make():
        threads.add(threading.current_thread())
        return type("Noting", (First,), {"on_end": lambda *_: threads.add(threading.current_thread())})()

    before = set(threading.enumerate())
    with closing(ty.GymnasiumEnv("tictactoe", others=[make])) as env:
        finish(env)
        assert {thread.name for thread in set(threading.enumerate()) - before} == {"trialyard-recording"}
    assert threads == {threading.current_thread()}


class Awaiting(ty.Actor):
    async def act(self, turn):
        await asyncio.sleep(0)
        return turn.legal_actions[0]


class Threaded(ty.Actor):
    act = ty.threaded(First.act)


class AwaitingGame(TicTacToe):
    async def step(self, actions):
        return super().step(actions)


class ReturnsAwaitable(ty.Actor):
    def act(self, turn):
        return Awaiting.act(self, turn)


class UsesTheLoop(ty.Actor):
    def act(self, turn):
        return asyncio.get_running_loop().run_in_executor(None, lambda: turn.legal_actions[0])


class AwaitingBatch(ty.BatchActor):
    async def act(self, turns):
        return [turn.legal_actions[0] for turn in turns]


@pytest.mark.parametrize(
    ("game", "other", "runner"),
    [
        (TicTacToe, Awaiting, ClientRunner),
        (TicTacToe, functools.partial(Threaded), ClientRunner),
        (AwaitingGame, First, ClientRunner),
        (TicTacToe, lambda: Awaiting(), DirectRunner),
        (TicTacToe, lambda: Threaded(), DirectRunner),
        (TicTacToe, lambda: AwaitingBatch(), DirectRunner),
        (lambda: AwaitingGame(), First, DirectRunner),
        (TicTacToe, ReturnsAwaitable, DirectRunner),
        (TicTacToe, UsesTheLoop, DirectRunner),
    ],
)
async def test_code_that_awaits_plays_however_it_looks(game, other, runner):
    with closing(ty.GymnasiumEnv(ty.game("tictactoe").with_environment(game), others=[other])) as env:
        assert [finish(env)[4]["outcome"] for _ in range(3)] == ["win"] * 3  # within a running loop, as in a notebook
        assert runner_of(env) is runner
    assert [(result.end.reason, result.ticks) for result in results()] == [("completed", 7)] * 3


def test_a_person_plays_through_a_client():
    code = (
        "import trialyard as ty; env = ty.GymnasiumEnv('tictactoe', others=['human']); env.reset(); print(env.step(0))"
    )
    assert "[1, 0, 0, 0, 2, 0, 0, 0, 0]" in python("-c", code, stdin="5\n").stdout


def test_code_that_only_looks_plain_has_its_deadline_and_is_closed():
    closed = []

    class Hanging(ty.Actor):
        def act(self, turn):
            asyncio.get_running_loop().call_later(0, skip_time, 61)
            return asyncio.Event().wait()

        def close(self):
            return asyncio.to_thread(closed.append, self.seat.name)

    with closing(ty.GymnasiumEnv("tictactoe", others=[Hanging])) as env:
        env.reset()
        with pytest.raises(ty.Error, match=r"actor_timeout \(o\)"):
            env.step(0)
    assert closed == ["o"]


def test_an_actor_sends_from_its_own_thread_between_steps():
    seats, heard = [], threading.Event()
    listening = type("Listening", (TicTacToe,), {"on_message": lambda *_: heard.set()})
    sending = type("Sending", (First,), {"on_start": lambda _, seat: seats.append(seat)})
    with closing(ty.GymnasiumEnv(ty.game("tictactoe").with_environment(listening), others=[sending])) as env:
        env.reset()
        threading.Thread(target=seats[0].send, args=["psst", seats[0].environment_name]).start()
        assert heard.wait(20)
        env.step(0)
        trial_id = env.trial_id
    with ty.embedded() as client:
        assert [message.content for message in client.trial(trial_id).history()[0].messages] == ["psst"]


class Slow(First):
    response_timeout = 0.01

    def act(self, turn):
        time.sleep(0.02 if turn.tick == 1 else 0)
        return super().act(turn)


def test_plain_code_that_was_too_slow_times_out_and_an_optional_seat_only_misses_its_turn():
    with closing(ty.GymnasiumEnv("tictactoe", others=[Slow])) as env:
        env.reset()
        with pytest.raises(ty.Error, match=r"actor_timeout \(o\)"):
            env.step(0)
    with closing(
        ty.GymnasiumEnv(seat(ty.game("tictactoe"), "o", optional=True, default_action={"cell": 9}), others=[Slow])
    ) as env:
        env.reset()
        assert env.step(0)[0]["board"][8] == 2


def test_a_seat_is_not_charged_for_the_time_that_other_copies_take(monkeypatch):
    delays = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(delays))
    monkeypatch.setattr("trialyard.training.direct.driver.time", clock)

    class Busy(TicTacToe):
        def step(self, actions):
            delays.append(100)
            return super().step(actions)

    with closing(ty.GymnasiumVectorEnv(ty.game("tictactoe").with_environment(Busy), 3, others=[First])) as envs:
        envs.reset()
        envs.step([0, 0, 0])
    assert [result.actor("o").seconds < 100 for result in results()] == [True] * 3


def test_max_inactivity_ends_an_episode_that_the_trainer_has_left_alone():
    with ty.embedded() as client, closing(ty.GymnasiumEnv(ty.game("tictactoe").replace(max_inactivity=30))) as env:
        env.reset()
        env.step(0)
        trial = client.trial(env.trial_id)
        skip_time(31)
        assert trial.result().end.reason == "inactive"
        with pytest.raises(ty.Error, match="inactive"):
            env.step(8)
        assert finish(env)[2]


def test_one_batch_actor_gets_all_waiting_turns_and_outlives_episodes_and_ctrl_c():
    events = []

    class Counting(Batched):
        def __init__(self):
            events.append("made")

        def act(self, turns):
            shared = turns[0].seat.shared
            shared["calls"] = shared.get("calls", 0) + 1
            events.append((shared["calls"], len(turns)))
            if shared["calls"] == 2:
                raise KeyboardInterrupt
            return super().act(turns)

        def close(self):
            events.append("closed")

    with closing(ty.GymnasiumVectorEnv("tictactoe", 40, others=[Counting])) as envs:
        envs.reset(seed=1)
        envs.step([0] * 40)
        with pytest.raises(KeyboardInterrupt):
            envs.step(envs.action_masks().argmax(axis=1))
        envs.reset()
        envs.step([0] * 40)
    assert events == ["made", (1, 40), (2, 40), (3, 40), "closed"]


def test_ctrl_c_interrupts_only_that_bridges_episodes_and_closes_their_actors():
    ends = []

    class Interrupted(First):
        def act(self, turn):
            if turn.observation.board[4]:
                raise KeyboardInterrupt
            return super().act(turn)

        def on_end(self, ending):
            ends.append(ending.end.reason)

    with (
        closing(ty.GymnasiumEnv("tictactoe", others=[Interrupted])) as env,
        closing(ty.GymnasiumEnv("tictactoe")) as other,
    ):
        env.reset()
        other.reset()
        with pytest.raises(KeyboardInterrupt):
            env.step(4)
        with pytest.raises(ty.Error, match="interrupted"):
            env.step(0)
        other.step(0)
        env.reset()
        env.step(0)
    assert ends == ["interrupted", "terminated"]
    assert [(one.end.reason, one.ticks) for one in results()] == [
        ("interrupted", 1),
        ("terminated", 2),
        ("terminated", 2),
    ]


class Outlasted(ty.TextGame):
    """The first player leaves after a move, and the second plays until the tick `ticks`."""

    players = 2
    settings = {"ticks": 0}  # noqa: RUF012

    def reset(self, trial):
        self.left = trial.config.ticks
        return ty.Step({"player_0": "Go."})

    def step(self, actions):
        self.left -= 1
        return ty.Step({"player_1": "Go."}, finished=actions.keys() & {"player_0"}, done=not self.left)

    def legal_actions(self, name):
        return ["on"]


async def test_the_others_finish_a_long_game_while_the_trainer_does_something_else(embedded):
    async with ty.TextEnv(ty.game(Outlasted, ticks=600)) as env:
        await env.reset()
        assert (await env.step("<Action>on"))[2]
        result = await embedded.trial(env.trial_id).result()
    assert (result.end.reason, result.ticks) == ("completed", 600)


@pytest.mark.parametrize("inline", [True, False])
async def test_games_that_go_on_for_ever_hold_nothing_up_and_do_not_pile_up(inline, embedded, monkeypatch):
    monkeypatch.setattr(copies, "MOST_LEFT", 1)
    monkeypatch.setattr(episode, "MOST_TICKS_AWAITED", 300)
    async with ty.TextEnv(ty.game(Outlasted, ticks=-1), inline=inline) as env:
        for _ in range(5):
            await env.reset()
            assert (await env.step("<Action>on"))[2]
        assert env.trial_id
        trials = (await embedded.list())[::-1]
    assert [trial.state for trial in trials] == ["ended"] * 2 + ["running"] * 3
    assert all(trial.end.reason == "terminated" and trial.ticks > 300 for trial in trials[:2])
    assert {trial.state for trial in await embedded.list()} == {"ended"}


class Endless(Shifts):
    SHIFTS = {"early": (0, 1, True, False), "last": (0, -1, True, False)}  # noqa: RUF012
    possible_agents = list(SHIFTS)  # noqa: RUF012

    def step(self, actions):
        self.time %= 5  # which keeps it within its space, and past the first seat's shift
        return super().step(actions)


@pytest.mark.parametrize(("max_steps", "reason"), [(0, "terminated"), (2000, "truncated")])
def test_a_reset_waits_for_a_kept_game_unless_it_may_never_end(max_steps, reason, monkeypatch):
    monkeypatch.setattr(episode, "MOST_TICKS_AWAITED", 300)
    with closing(ty.GymnasiumEnv(ty.game(Endless).replace(max_steps=max_steps), seat="early")) as env:
        finish(env)
        assert finish(env)[2]
    first, second = results()
    assert (first.end.reason, second.end.reason) == (reason, "terminated") and first.ticks > 300


async def test_another_client_gives_feedback_to_a_running_episode_and_terminates_it(embedded):
    heard = threading.Event()

    class Paid(Heckler):
        def act(self, turn):
            return ty.Reply(super().act(turn), usage={"cost": 2})

        def on_feedback(self, feedback):
            heard.set()

    async with ty.TextEnv(ty.game(Debate), others=[Paid, Judge]) as env:
        await env.reset(seed=1)
        await env.step("<Action>1")
        trial = embedded.trial(env.trial_id)
        await trial.give_feedback("*", 0.5, comment="Go on.")
        assert await asyncio.to_thread(heard.wait, 20)
        assert "Go on." in (await env.step("<Action>2"))[0]
        await trial.terminate(hard=True)
        assert (await env.step("<Action>3"))[2:] == (True, {"end_reason": "terminated", "outcome": None})
        result = await trial.result()
    assert (result.ticks, result.actor("con").usage, result.actor("pro").feedback) == (4, {"cost": 4}, 0.5)
    assert [one.actor for tick in await trial.history() for one in tick.feedback] == ["pro", "con"]


async def test_a_long_conversation_is_stored_without_its_repetitions(store):
    async with ty.TextEnv(
        ty.game(Debate), others=[Heckler, Judge], system=random.Random(0).randbytes(20_000).hex()
    ) as env:
        await env.reset()
        while not env.is_done():
            assert env.trial_id
            await env.step("<Action>1")
            async with ty.embedded():  # which commits that turn as a part of its own
                pass
    assert query(store, "SELECT sum(length(record)) FROM parts")[0][0] < 2 * 20_000


def test_another_client_forks_and_replays_an_episode():
    with closing(ty.GymnasiumEnv("tictactoe", others=["minimax?ties=random"])) as env:
        finish(env, seed=3)
        trial_id = env.trial_id
    assert trialyard("replay", "--verify", trial_id).stdout
    with ty.embedded() as client:
        fork = client.fork(trial_id, tick=2, actors={"x": "minimax"})
        assert (fork.result().end.reason, fork.result().parent) == ("completed", trial_id)
        assert fork.history()[1].actions == client.trial(trial_id).history()[1].actions


@pytest.mark.parametrize(
    ("target", "other", "cause"),
    [
        ("tictactoe", "hanoi-solver", "spaces are not those of the actor 'hanoi-solver'"),
        ("tictactoe", "minimax?tie=random", "no option 'tie'"),
        ("tictactoe", "minimax?ties=never", "cannot make 'minimax'"),
        ("tictactoe", dict, "must be a subclass of ty.Actor"),
    ],
)
def test_an_actor_that_cannot_play_is_refused(target, other, cause):
    with pytest.raises(ty.InputError, match=cause), closing(ty.GymnasiumEnv(target, others=[other])) as env:
        env.reset()


def test_an_actor_can_use_another_bridge_and_not_its_own():
    class Rehearsing(First):
        def act(self, turn):
            with closing(ty.GymnasiumEnv("tictactoe", label="inner")) as inner:
                finish(inner)
            if turn.tick == 3:
                env.step(8)
            return super().act(turn)

    with closing(ty.GymnasiumEnv("tictactoe", others=[Rehearsing])) as env:
        env.reset()
        env.step(0)
        with pytest.raises(ty.Error, match="cannot step or reset that bridge"):
            env.step(2)
    assert [one.end.reason for one in results() if one.actors[0].label == "inner"] == ["completed"] * 2


def test_inline_code_that_would_wait_for_its_own_thread_is_told():
    class Rehearsing(Awaiting):
        def on_start(self, seat):
            with closing(ty.GymnasiumEnv("tictactoe", others=[Awaiting])) as inner:
                inner.reset()

    with (
        closing(ty.GymnasiumEnv("tictactoe", others=[Rehearsing])) as env,
        pytest.raises(ty.Error, match="give the bridge inline=False"),
    ):
        finish(env)


def test_a_store_in_memory_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with closing(ty.GymnasiumEnv("tictactoe", store=":memory:")) as env:
        assert finish(env)[2] and env.trial_id
    assert not list(tmp_path.iterdir())


def fill_the_disk():
    env = ty.GymnasiumEnv("tictactoe")
    finish(env)
    print(env.trial_id)
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, most))
    with pytest.raises(ty.StoreError):
        while True:
            finish(env)
    with pytest.raises(ty.StoreError):
        env.reset()
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    finish(env)
    print(env.trial_id)
    env.close()


def close_from_a_handler():
    class Signalling(First):
        def act(self, turn):
            signal.raise_signal(signal.SIGTERM)

    def stop(*_):
        env.close()
        os._exit(7)

    signal.signal(signal.SIGTERM, stop)
    env = ty.GymnasiumEnv("tictactoe", others=[Signalling])
    finish(env)


def test_a_store_that_cannot_grow_raises_in_the_trainer_until_it_can():
    done = python("-c", "from test_direct import *; fill_the_disk()", cwd=os.path.dirname(__file__))
    assert done.returncode == 0, done.stderr
    reasons = {result.id: result.end.reason for result in results()}
    assert [reasons[trial_id] for trial_id in done.stdout.split()] == ["completed"] * 2


def test_the_programs_own_handler_can_close_a_bridge_within_a_step():
    done = python("-c", "from test_direct import *; close_from_a_handler()", cwd=os.path.dirname(__file__))
    assert done.returncode == 7, done.stderr
    assert [(result.end.reason, result.ticks) for result in results()] == [("terminated", 1)]
