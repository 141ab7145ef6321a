"""A game that is played in place: its records are an orchestrator's, and its recording is bounded and honest."""

import asyncio
import copy
import functools
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gymnasium
import numpy as np
import pettingzoo
import pytest
from helpers import until
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.utils.wrappers import OrderEnforcingWrapper
from same_values import assert_same
from small_games import Curriculum, Rounds, Shifts

import trialyard as ty
from trialyard.client.history import _COMPARED
from trialyard.client.results import wire_of
from trialyard.errors import StoreError
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.orchestrator.recorder import COMMIT_BYTES
from trialyard.store.sqlite.writer import SqliteWriter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

CARTPOLE = "gymnasium:CartPole-v1"
# For each episode: its seed or None, and the steps after which it is left if it has not ended.
PLANS = st.lists(st.tuples(st.none() | st.integers(0, 2**60), st.integers(0, 40)), max_size=3)


def play_gymnasium(env, plan):
    env.action_space.seed(0)
    for episode_seed, steps in plan:
        yield env.reset(seed=episode_seed)
        for _ in range(steps):
            yield (step := env.step(env.action_space.sample()))
            if step[2] or step[3]:
                break


def play_parallel(env, plan):
    rng = np.random.default_rng(0)
    for episode_seed, steps in plan:
        yield env.reset(seed=episode_seed)
        for _ in range(steps):
            if env.agents:
                yield tuple(map(dict, env.step({agent: int(rng.integers(3)) for agent in env.agents})))
                yield list(env.agents)


def play_aec(env, plan):
    rng = np.random.default_rng(0)
    for episode_seed, steps in plan:
        env.reset(seed=episode_seed)
        for agent in env.agent_iter(steps):
            yield agent, list(env.agents), (last := env.last())
            count = env.action_space(agent).n
            mask = last[0]["action_mask"] if isinstance(last[0], dict) and rng.random() < 0.95 else np.ones(count)
            env.step(None if last[2] or last[3] else int(rng.choice(np.flatnonzero(mask))))


def registered(name, **arguments):
    return ty.GymnasiumEnv, play_gymnasium, lambda: gymnasium.make(name, **arguments)


GAMES = {
    "cartpole": registered("CartPole-v1", max_episode_steps=15),
    "pendulum": registered("Pendulum-v1", max_episode_steps=9),
    "taxi": registered("Taxi-v4", max_episode_steps=20),
    "blackjack": registered("Blackjack-v1"),
    "curriculum": (ty.GymnasiumEnv, play_gymnasium, Curriculum),
    "shifts": (ty.ParallelEnv, play_parallel, Shifts),
    "rounds": (ty.AECEnv, play_aec, functools.partial(Rounds, "last")),
    "connect four": (ty.AECEnv, play_aec, lambda: pettingzoo.make("aec", "classic/connect_four")),
}


def stored(path):
    """Returns all that a store has of its trials, without ids and times."""
    trials = []
    with ty.embedded(store=path) as client:
        for result in client.list():
            facts = copy.deepcopy(wire_of(result))
            for name in ("id", "started_at", "ended_at", "timing"):
                facts.ClearField(name)
            for actor, name in itertools.product(facts.actors, ("seconds", "own_seconds", "paused_seconds")):
                actor.ClearField(name)
            ticks = [[getattr(tick, name) for name in _COMPARED] for tick in client.trial(result.id).history()]
            trials.append((str(facts), ticks))
    flags = [(one.actor.name, one.tick, one.reward, one.terminated, one.truncated) for one in ty.decisions(store=path)]
    return trials, flags


def check_same(name, plan, folder, **options):
    bridge, play, make = GAMES[name]
    with closing(make()) as direct:
        expected = list(play(direct, plan))
    seen = []
    for inline in (True, False):
        with closing(bridge(make, store=folder / f"{inline}.db", inline=inline, **options)) as env:
            assert env._copies.is_in_place == inline
            seen.append(list(play(env, plan)))
        assert_same(seen[-1], expected)
    assert_same(seen[0], seen[1])
    assert_same(seen[1], seen[0])
    in_place, orchestrated = (stored(folder / f"{inline}.db") for inline in (True, False))
    assert len(in_place[0]) == len(plan)
    assert_same(in_place, orchestrated)


@pytest.mark.parametrize("name", GAMES)
def test_directly_in_place_and_through_an_orchestrator_are_the_same(name, tmp_path_factory, request):
    examples = 20 if request.config.getoption("--slow") else 2

    @seed(1)
    @settings(max_examples=examples, deadline=None, database=None, phases=[Phase.generate])
    @given(st.integers(0, 2**60), PLANS)
    def check(first_seed, plan):
        check_same(name, [(first_seed, 60), *plan], tmp_path_factory.mktemp("stores"))

    check()


class Alike(gymnasium.Env):
    """Its infos are equal in Python's eyes or in their bytes, and each comes twice."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.infos = self.give()
        return 0, {}

    def give(self):
        values = [0, False, 0.0, -0.0, "0", b"0", None, [0], (0,), np.float64(0), np.int64(0), np.float64(-0.0)]
        values += [np.zeros(shape, dtype) for shape in ((), 1, (1, 1)) for dtype in (np.int64, np.float64)]
        yield from [{"value": value} for value in values] * 2
        yield from [{0: 0}, {False: 0}, {"a": 0, "b": 0}, {"b": 0, "a": 0}]
        changing = {"value": np.zeros(1)}
        for _ in range(300):  # more than are remembered
            changing["value"] += 1
            yield changing

    def step(self, action):
        info = next(self.infos, None)
        return 0, 0.0, info is None, False, info or {}


def test_infos_that_look_alike_are_each_recorded_as_they_were(tmp_path):
    recorded = []
    for inline in (True, False):
        with closing(ty.GymnasiumEnv(Alike, store=tmp_path / f"{inline}.db", inline=inline)) as env:
            assert env._copies.is_in_place == inline
            list(play_gymnasium(env, [(0, 400)]))
        with ty.embedded(store=tmp_path / f"{inline}.db") as client:
            (result,) = client.list()
            recorded.append([repr(dict(tick.infos)) for tick in client.trial(result.id).history()])
    assert recorded[0] == recorded[1]
    assert len(set(recorded[0])) > 315


def test_a_bridge_that_renders_records_the_same_too(tmp_path):
    check_same("taxi", [(1, 5), (None, 30)], tmp_path, render_mode="ansi")


def test_a_step_limit_and_a_mask_of_several_choices_are_the_same(tmp_path):
    seen = []
    for inline in (True, False):
        game = ty.game("gymnasium:small_games:Dials").replace(max_steps=2)
        with closing(ty.GymnasiumEnv(game, store=tmp_path / f"{inline}.db", inline=inline)) as env:
            seen.append([env.reset(seed=1), env.action_masks(), *(env.step([0, 0]) for _ in range(2))])
    assert_same(*seen)
    assert seen[0][-1][2:4] == (False, True)
    assert_same(stored(tmp_path / "True.db"), stored(tmp_path / "False.db"))


class OwnLast(connect_four.raw_env):
    def last(self, observe=True):
        raise AssertionError("a wrapper never calls this")


def holding_rewards():
    env = pettingzoo.make("aec", "classic/connect_four")
    env.env.rewards = {"player_0": 0, "player_1": 0}  # which hides the game's own
    return env


@pytest.mark.parametrize(
    "make", [GAMES["connect four"][2], lambda: OrderEnforcingWrapper(OwnLast()), holding_rewards], ids=range(3)
)
@pytest.mark.parametrize("max_steps", [0, 5])
def test_plain_turns_are_recorded_as_any_other_would_be(make, max_steps, tmp_path, monkeypatch):
    seen = []
    for name in ("plain", "general"):
        with closing(ty.AECEnv(ty.game(make).replace(max_steps=max_steps), store=tmp_path / name)) as env:
            seen.append(list(play_aec(env, [(1, 60), (2, 60), (3, 4)])))
        monkeypatch.setattr(PettingZooGame, "_are_zeros", lambda *_: False)
        monkeypatch.setattr("trialyard.games.adapters.pettingzoo_layers.holder_of_state", lambda env: env)
    assert_same(*seen)
    assert_same(stored(tmp_path / "plain"), stored(tmp_path / "general"))


class Reusing(gymnasium.Env):
    """Gives the same arrays at every step, and never ends."""

    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, size=2):
        self.observation_space = gymnasium.spaces.Box(0, 255, (size,), np.uint8)
        self.state = np.zeros(size, np.uint8)

    def reset(self, *, seed=None, options=None):
        return self.state, {"state": self.state[:2]}

    def step(self, action):
        self.state += 1
        action *= 0
        return self.state, 1.0, False, False, {"state": self.state[:2]}


def test_what_is_done_with_an_array_afterwards_never_changes_the_record():
    with closing(ty.GymnasiumEnv(Reusing)) as env:
        action = np.ones(2, np.float32)
        first, _ = env.reset()
        for _ in range(2):
            observation, *_ = env.step(action)
            observation[:] = 99
            action /= 2
    (episode,) = ty.episodes()
    assert first.tolist() == [0, 0] and episode.observations.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert episode.actions.tolist() == [[1, 1], [0.5, 0.5]]
    with ty.embedded() as client:
        assert [tick.infos["agent"]["state"][0] for tick in client.trial(env.trial_id).history()] == [0, 1, 2]


@pytest.mark.parametrize("large", ["observations", "actions"])
def test_an_endless_episode_waits_for_a_slow_disk(large, monkeypatch):
    is_slow = threading.Event()
    goes_on = threading.Event()
    write = SqliteWriter.write

    def slowly(self, changes):
        is_slow.set()
        goes_on.wait(60)
        write(self, changes)

    monkeypatch.setattr(SqliteWriter, "write", slowly)
    size = 2**20
    most = 3 * COMMIT_BYTES // size
    played = []
    game = Reusing(size if large == "observations" else 2)
    if large == "actions":
        game.action_space = gymnasium.spaces.Box(-1, 1, (size // 8,))

    def train(env):
        env.reset()
        for _ in range(2 * most):
            played.append(env.step(np.zeros(game.action_space.shape))[1])

    with closing(ty.GymnasiumEnv(game)) as env:
        training = threading.Thread(target=train, args=(env,))
        training.start()
        try:
            assert is_slow.wait(20)
            recording = env._copies.open()._book.recording
            asyncio.run(until(lambda: not recording._requests.empty()))
            assert len(played) < most
        finally:
            goes_on.set()
            training.join()
    with ty.embedded() as client:
        assert client.list()[0].ticks == 2 * most


def test_a_failing_store_raises_in_the_trainer_and_loses_nothing_once_it_works_again(monkeypatch):
    def fail(self, groups):
        raise StoreError("the disk is full")

    with closing(ty.GymnasiumEnv(CARTPOLE)) as env:
        list(play_gymnasium(env, [(1, 500)]))
        with monkeypatch.context() as patched:
            patched.setattr(SqliteWriter, "add_whole", fail)
            list(play_gymnasium(env, [(2, 500)]))
            for use in (lambda: env.trial_id, env.reset, env.reset):
                with pytest.raises(ty.Error, match="the disk is full"):
                    use()
        list(play_gymnasium(env, [(3, 500)]))
    with ty.embedded() as client:
        assert [(trial.seed, trial.end.reason) for trial in client.list()] == [(n, "completed") for n in (3, 2, 1)]


def test_another_client_sees_grades_and_terminates_a_running_episode():
    with closing(ty.GymnasiumEnv(Reusing, properties={"run": "a"})) as env, ty.embedded() as client:
        env.reset()
        env.step(np.zeros(2))
        trial = client.trial(env.trial_id)
        trial.give_feedback("agent", 0.5, tick=0)
        env.step(np.zeros(2))
        trial.terminate()
        _, reward, terminated, truncated, info = env.step(np.zeros(2))
        assert (reward, terminated, truncated, info["end_reason"]) == (0, False, True, "terminated")
        (result,) = client.list(properties={"run": "a"})
        assert (result.ticks, result.actors[0].feedback, len(trial.history()[0].feedback)) == (2, 0.5, 1)


def test_others_are_answered_while_the_trainer_keeps_asking_for_commits():
    with closing(ty.GymnasiumEnv(Reusing)) as endless, closing(ty.GymnasiumEnv(CARTPOLE)) as busy:
        endless.reset()
        with ty.embedded() as client, ThreadPoolExecutor(1) as thread:
            terminating = thread.submit(client.trial(endless.trial_id).terminate)
            while not terminating.done():
                busy.reset()
                assert busy.trial_id
            terminating.result()
        assert endless.step(np.zeros(2))[3]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ((np.zeros(3), 1.0), r"observation for 'agent': array\(\[0., 0., 0.\]\) cannot be in Box"),
        ((np.zeros(2), "1"), "reward for 'agent' must be a number, not str: '1'"),
        ((np.zeros(2), float("nan")), "reward for 'agent' is nan"),
    ],
)
def test_a_bad_value_ends_the_episode_as_it_does_through_an_orchestrator(values, words, tmp_path):
    class Bad(Reusing):
        def step(self, action):
            return *values, False, False, {}

    for inline in (True, False):
        with closing(ty.GymnasiumEnv(Bad, store=tmp_path / f"{inline}.db", inline=inline)) as env:
            env.reset(seed=1)
            with pytest.raises(ty.Error, match=words):
                env.step(np.zeros(2))
    assert_same(stored(tmp_path / "True.db"), stored(tmp_path / "False.db"))


async def test_max_inactivity_holds_for_a_game_with_no_other_actor(embedded):
    with closing(ty.GymnasiumEnv(ty.game(CARTPOLE).replace(max_inactivity=0.05))) as env:
        env.reset()
        assert (await asyncio.wait_for(embedded.trial(env.trial_id).result(), 20)).end.reason == "inactive"
        with pytest.raises(ty.Error, match="inactive"):
            env.step(0)


def test_a_bridge_that_is_closed_while_the_store_fails_is_stored_with_the_next_commit(monkeypatch):
    def fail(self, groups):
        raise StoreError("the disk is full")

    with closing(ty.GymnasiumEnv(CARTPOLE)) as training:
        testing = ty.GymnasiumEnv(Reusing)
        testing.reset()
        trial_id = testing.trial_id
        testing.step(np.zeros(2))
        with monkeypatch.context() as patched:
            patched.setattr(SqliteWriter, "add_whole", fail)
            with pytest.raises(StoreError, match="the disk is full"):
                list(play_gymnasium(training, [(1, 500)]))
                assert training.trial_id
            with pytest.raises(StoreError, match="the disk is full"):
                testing.close()
        training.reset()
        with ty.embedded() as client:
            trial = client.get(trial_id)
    assert trial.end and (trial.end.reason, trial.ticks) == ("terminated", 1)


def test_a_game_of_turns_that_is_terminated_after_a_plain_turn_ends_for_every_agent():
    with closing(ty.AECEnv("pettingzoo:connect_four")) as env, ty.embedded() as client:
        env.reset(seed=1)
        for column in range(3):
            env.step(column)
        client.trial(env.trial_id).terminate()
        env.step(3)
        assert env.truncations == {"player_0": True, "player_1": True}
