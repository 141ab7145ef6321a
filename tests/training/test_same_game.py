"""The same seeds and actions, directly and through a bridge, give the same five values."""

import functools
import re
from contextlib import closing

import gymnasium
import numpy as np
import pettingzoo
import pytest
from commands import SUPPORT, json_lines, trialyard
from gymnasium import spaces
from helpers import play
from same_values import assert_same
from small_games import Curriculum, Dials, Rounds, Shifts, Unobserved

import trialyard as ty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

CONTROL = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]
TOY_TEXT = ["Blackjack-v1", "FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"]
CLASSIC = ["chess", "connect_four", "go", "hanabi", "leduc_holdem", "rps", "texas_holdem", "tictactoe"]


def compare_gymnasium(ours, theirs, episodes=3, options=None):
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    theirs.action_space.seed(0)
    with closing(ours):
        for seed in [2**60, *[None] * (episodes - 2), 7]:
            assert_same(ours.reset(seed=seed, options=options), theirs.reset(seed=seed, options=options))
            for _ in range(210):
                action = theirs.action_space.sample()
                assert_same(ours.step(action), step := theirs.step(action))
                if step[2] or step[3]:
                    break


def compare_aec(ours, theirs, episodes=2):
    rng = np.random.default_rng(0)
    with closing(ours):
        for seed in [3, *[None] * (episodes - 1)]:
            ours.reset(seed=seed)
            theirs.reset(seed=seed)
            for agent in theirs.agent_iter(120):
                assert (ours.agent_selection, ours.agents) == (agent, theirs.agents)
                assert_same(ours.last(), last := theirs.last())
                mask = last[0]["action_mask"] if isinstance(last[0], dict) else np.ones(theirs.action_space(agent).n)
                action = None if last[2] or last[3] else int(rng.choice(np.flatnonzero(mask)))
                ours.step(action)
                theirs.step(action)
            assert ours.agents == theirs.agents


def compare_parallel(ours, theirs, options=None):
    rng = np.random.default_rng(0)
    with closing(ours):
        assert ours.state_space == theirs.state_space
        for seed in (3, None):
            assert_same(ours.reset(seed=seed, options=options), theirs.reset(seed=seed, options=options))
            while theirs.agents:
                assert ours.agents == theirs.agents
                assert_same(ours.state(), theirs.state())
                actions = {agent: int(rng.integers(3)) for agent in theirs.agents}
                assert_same(ours.step(actions), tuple(map(dict, theirs.step(actions))))
            assert not ours.agents


@pytest.fixture
def serve(spawn):
    return lambda *game: spawn("trialyard", "serve", *game, "--port", 0).wait_for("Serving").split()[-1]


@pytest.mark.parametrize("name", CONTROL + TOY_TEXT)
def test_gymnasiums_games(name):
    compare_gymnasium(ty.GymnasiumEnv(f"gymnasium:{name}"), gymnasium.make(name))
    with ty.embedded() as client:
        unseeded = client.list()[1]
    assert name not in ("CartPole-v1", "Taxi-v4") or trialyard("replay", "--verify", unseeded.id).stdout


@pytest.mark.parametrize("name", CLASSIC)
def test_pettingzoos_classic_games(name):
    episodes = 1 if "holdem" in name or name == "hanabi" else 2  # these seed themselves at random, unless told
    compare_aec(ty.AECEnv(f"pettingzoo:{name}"), pettingzoo.make("aec", f"classic/{name}"), episodes)


def test_an_mpe_game_is_found_and_has_its_state():
    ours = ty.ParallelEnv("pettingzoo:simple_spread")
    compare_parallel(ours, pettingzoo.make("parallel", "mpe/simple_spread"))
    with ty.embedded() as client:
        assert {trial.end.reason for trial in client.list()} == {"truncated"}


@pytest.mark.parametrize("way", ["name", "factory", "object", "not inline", "orchestrator", "served", "recoverable"])
def test_a_curriculum_advances_and_its_infos_and_options_arrive(way, serve, spawn):
    name = "gymnasium:small_games:Curriculum"
    target, settings = {"factory": Curriculum, "object": Curriculum()}.get(way, name), {"inline": way != "not inline"}
    if way == "served":
        target = serve(name)
    elif way == "recoverable":
        target = ty.game(name).replace(reconnect_timeout=30)
    elif way == "orchestrator":
        line = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening")
        settings = {"orchestrator": re.search(r"on (\S+),", line)[1]}
    for options in (None, {"level": 4, "weights": np.ones(2, np.float16)}):
        compare_gymnasium(ty.GymnasiumEnv(target, **settings), Curriculum(), episodes=4, options=options)
    assert way != "object" or target.closed


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4", "Pendulum-v1", "Blackjack-v1"])
def test_a_vector_is_gymnasiums_own(name):
    theirs = gymnasium.make_vec(name, 3, vectorization_mode="sync")
    theirs.action_space.seed(0)
    with closing(ty.GymnasiumVectorEnv(f"gymnasium:{name}", 3)) as ours:
        assert_same(ours.reset(seed=5), theirs.reset(seed=5))
        for _ in range(220):
            actions = theirs.action_space.sample()
            assert_same(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("way", ["local", "served"])
@pytest.mark.parametrize("options", [None, {"time": 1}])
def test_agents_that_join_late_leave_early_or_are_truncated_alone(way, options, serve):
    target = serve("pettingzoo:small_games:Shifts", "--config", "share_state=true") if way == "served" else Shifts
    compare_parallel(ty.ParallelEnv(target), Shifts(), options)
    last = {one.actor.name: (one.terminated, one.truncated, one.info["secret"][0]) for one in ty.decisions()}
    assert last == {name: (*shift[2:], name) for name, shift in Shifts.SHIFTS.items() if name != "never"}


@pytest.mark.parametrize("way", ["local", "served"])
@pytest.mark.parametrize("pays", ["both", "last"])
def test_an_aec_game_however_it_pays(way, pays, serve):
    local = functools.partial(Rounds, pays)
    target = serve("pettingzoo:small_games:Rounds", "--config", f"pays={pays}") if way == "served" else local
    compare_aec(ty.AECEnv(target), local())


async def test_the_returns_are_the_same_whichever_way_a_game_pays(embedded):
    games = [ty.game(Rounds, pays=pays).replace(seed=1) for pays in ("both", "last", "rewards")]
    returns = [[actor.total_reward for actor in (await play(embedded, game))[0].actors] for game in games]
    assert returns[0] == returns[1] == returns[2] and all(returns[0])


def test_an_agent_can_be_observed_between_its_turns():
    theirs = pettingzoo.make("aec", "classic/connect_four")
    with closing(ty.AECEnv("pettingzoo:connect_four")) as ours:
        for env in (ours, theirs):
            env.reset(seed=1)
            env.step(3)
        assert_same(ours.observe("player_0"), theirs.observe("player_0"))


async def test_a_time_limit_truncates_the_trial_though_nobody_is_observed(embedded):
    assert (await play(embedded, ty.game(Unobserved)))[0].end.reason == "truncated"


def test_others_finish_a_kept_game_that_the_bridges_seat_has_left():
    with closing(ty.GymnasiumEnv(Shifts, seat="early", inline=False)) as env:
        for _ in range(3):
            env.reset()
            assert [env.step(0)[2] for _ in range(2)] == [False, True]
        env.reset()
    with ty.embedded() as client:
        assert [trial.ticks for trial in client.list()] == [0, 5, 5, 5]


@pytest.mark.parametrize("action", [[2.01], np.array([-7.5], np.float32), np.array([0.1])])
def test_pendulum_takes_an_action_as_it_is_given(action):
    theirs = gymnasium.make("Pendulum-v1")
    with closing(ty.GymnasiumEnv("gymnasium:Pendulum-v1")) as ours:
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        assert_same(ours.step(action), theirs.step(action))


async def test_a_multi_discrete_mask_reaches_the_bridge_and_the_random_actor(embedded):
    assert (await play(embedded, ty.game(Dials).replace(seed=1)))[0].actors[0].total_reward == 5
    with closing(ty.GymnasiumEnv(Dials)) as env:
        _, info = env.reset(seed=1)
        assert env.action_masks().tolist() == info["action_mask"].tolist() == env.game.action_masks().tolist()


async def test_gymnasiums_own_form_of_a_multi_binary_mask(embedded):
    class Switches(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.MultiBinary(3)

        def reset(self, *, seed=None, options=None):
            return 0, {"action_mask": np.array([0, 1, 2], np.int8)}

        def step(self, action):
            return 0, 0, False, False, self.reset()[1]

    _, history = await play(embedded, ty.game(Switches).replace(seed=1, max_steps=20))
    assert {tuple(tick.actions["agent"]) for tick in history[:-1]} == {(0, 1, 0), (0, 1, 1)}


async def test_what_is_optional_in_pettingzoo_is_optional(embedded):
    class Bare(pettingzoo.ParallelEnv):
        observation_spaces = action_spaces = {7: spaces.Discrete(2)}  # noqa: RUF012

        def reset(self, seed=None):
            self.agents = [7]
            return {7: {"observation": 1, "action_mask": [0, 1]}, "common": 0}, None

        def step(self, actions):
            return {7: 0}, {7: actions[7]}, {7: True}, {}, {"common": {"note": 1}}

    result, _ = await play(embedded, ty.game(Bare))
    assert (result.end.reason, result.actor("7").total_reward) == ("completed", 1)


@pytest.mark.parametrize(
    ("method", "replacement", "message"),
    [
        ("reset", lambda self: self.look(), r"reset takes no seed, as in the old Gym API.*seed=None"),
        ("reset", lambda self, **_: np.zeros(2), r"reset returned a ndarray with no info.*\(observation, info\)"),
        ("step", lambda self, action: (self.look(), 0, False, {}), r"step returned four values.*split `done`"),
        ("step", lambda self, action: ([1, 2, 3], 0, False, False, {}), r"'agent': \[1, 2, 3\] cannot be in Box\(0"),
        ("step", lambda self, action: (self.look(), "much", False, False, {}), r"'agent' must be a number.*'much'"),
        ("step", lambda self, action: (self.look(), np.nan, False, False, {}), r"reward for 'agent' is nan"),
        ("step", lambda self, _: (self.look(), 0, False, False, {"action_mask": [1] * 3}), r"3 flags.*has 2 actions"),
    ],
)
def test_a_game_that_breaks_its_api_is_told_how(method, replacement, message):
    broken = type("Broken", (Curriculum,), {method: replacement})
    with (
        closing(ty.GymnasiumEnv(lambda: gymnasium.wrappers.TimeLimit(broken(), 9))) as env,
        pytest.raises(ty.Error, match=message),
    ):
        env.reset()
        env.step(0)


def test_a_replay_says_why_an_episode_of_a_kept_game_differs():
    token = object()
    with closing(ty.GymnasiumEnv("gymnasium:small_games:Curriculum")) as env:
        ids = []
        for options in (None, None, {"level": 5}, {"token": token}):
            assert env.reset(options=options)[1]["options"] == options
            env.step(0)
            ids.append(env.trial_id)
    replies = [
        trialyard("replay", "--verify", one, cwd=SUPPORT, status=s) for one, s in zip(ids, (0, 1, 0, 1), strict=True)
    ]
    assert "kept from earlier episodes" in replies[1].stdout + replies[1].stderr
    assert "options held a object" in replies[3].stdout + replies[3].stderr
    (shown,) = json_lines(trialyard("trials", "show", ids[0], "--json"))
    assert shown["history"][1]["infos"] == {"agent": {"speed": 1, "path": [0]}}
