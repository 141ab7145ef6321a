"""PettingZoo and Gymnasium environments inside trials, against the same environments run directly."""

import random
import subprocess
import sys
from collections import Counter

import gymnasium
import numpy as np
import pettingzoo
import pytest
from commands import json_lines, trialyard
from gymnasium import spaces
from helpers import play, until

import trialyard as ty

CLASSIC = [
    "chess",
    "connect_four",
    "go",
    "hanabi",
    "leduc_holdem",
    "rps",
    "texas_holdem",
    "texas_holdem_no_limit",
    "tictactoe",
]


def directly(name, seed, cheat_from):
    """The usual loop. From turn `cheat_from` on, it plays an illegal move as soon as there is one."""
    env, rng = pettingzoo.make("aec", f"classic/{name}"), random.Random(seed)
    env.reset(seed=seed)
    turns, last, returns, cheated = [], {}, Counter(), False
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        returns[agent] += reward
        if terminated or truncated:
            last[agent] = (observation, reward)
            env.step(None)
            continue
        mask = observation["action_mask"] if isinstance(observation, dict) else np.ones(3)
        cheated = len(turns) >= cheat_from and not mask.all()
        action = rng.choice(np.flatnonzero(mask == 0 if cheated else mask).tolist())
        turns.append((agent, observation, reward, np.flatnonzero(mask).tolist(), action))
        env.step(action)
    return turns, last, returns, "completed" if terminated else "truncated", cheated


def same(ours, theirs):
    if isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, tuple):
        return isinstance(ours, tuple) and all(same(*pair) for pair in zip(ours, theirs, strict=True))
    return np.asarray(ours).dtype == np.asarray(theirs).dtype and np.array_equal(ours, theirs)


@pytest.mark.parametrize("name", CLASSIC)
async def test_a_classic_game_through_grpc_is_the_game_played_directly(remote, name):
    script, seen, ends, cheats = [], [], {}, 0

    class Scripted(ty.Actor):
        def act(self, turn):
            seen.append((turn.seat.name, turn.observation, turn.reward, turn.legal_actions))
            return script[turn.tick]

        def on_end(self, ending):
            ends[ending.seat.name] = (ending.observation, ending.reward)

    params = ty.game(f"pettingzoo:{name}").with_actors(Scripted, Scripted)
    for seed, cheat_from in ((1, 10**6), (2, 10**6), (3, 0), (4, 1)):
        turns, last, returns, reason, cheated = directly(name, seed, cheat_from)
        script[:], seen[:], cheats = [turn[-1] for turn in turns], [], cheats + cheated
        ends.clear()
        result = await (await remote.start(params.replace(seed=seed))).result()
        await until(lambda: len(ends) == 2)
        assert (result.end.reason, result.ticks) == (reason, len(turns))
        assert {actor.name: actor.total_reward for actor in result.actors} == returns
        for ours, theirs in zip(seen, turns, strict=True):
            assert (ours[0], ours[2], ours[3]) == (theirs[0], theirs[2], theirs[3])
            assert same(ours[1], theirs[1])
        assert all(
            same(ends[agent][0], observation) and ends[agent][1] == reward
            for agent, (observation, reward) in last.items()
        )
        outcomes = {actor.name: actor.outcome for actor in result.actors}
        if name in ("hanabi", "rps"):
            assert set(outcomes.values()) == {None}
        elif len(set(returns.values())) == 1:
            assert set(outcomes.values()) == {"draw"}
        else:
            assert outcomes == {max(returns, key=returns.get): "win", min(returns, key=returns.get): "loss"}
    assert cheats or name == "rps"


async def test_an_action_out_of_range_is_the_actors_fault(embedded):
    wild = type("Wild", (ty.Actor,), {"act": lambda self, turn: 7})
    result, _ = await play(embedded, ty.game("pettingzoo:connect_four_v3").with_actors(wild))
    assert (result.end.reason, [actor.outcome for actor in result.actors]) == ("actor_failed", ["loss", "win"])


async def test_hanabi_takes_a_large_seed_and_says_what_became_of_it(embedded):
    result, _ = await play(embedded, ty.game("pettingzoo:hanabi", players=3).replace(seed=2**40 + 5))
    assert (result.end.reason, result.info, len(result.actors)) == ("completed", {"reduced_seed": 5}, 3)


EVERYTHING = spaces.Dict(
    pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Text(5, charset="abé")]),
    box=spaces.Box(-np.inf, 2, (2, 3), np.float32),
    image=spaces.Box(0, 255, (2, 2, 3), np.uint8),
    scalar=spaces.Box(0, 1, (), np.float64),
    counts=spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int32),
    flags=spaces.MultiBinary(4),
)


class Echo(gymnasium.Env):
    """Shows each action back."""

    observation_space = action_space = EVERYTHING

    def __init__(self, length=3):
        self.left = length

    def reset(self, *, seed=None, options=None):
        EVERYTHING.seed(0)
        return EVERYTHING.sample(), {}

    def step(self, action):
        assert EVERYTHING.contains(action)
        self.left -= 1
        return action, 1.0, False, not self.left, {}


async def test_every_kind_of_space_travels_with_its_dtype_and_shape(remote):
    params = ty.game(f"gymnasium:{__name__}:Echo", length=20)
    result, history = await play(remote, params)
    assert (result.end.reason, result.ticks) == ("truncated", 20)
    EVERYTHING.seed(0)
    assert same(history[0].observations["agent"], EVERYTHING.sample())
    space = params.spec.actor_classes["player"].action_space
    for tick, following in zip(history, history[1:], strict=False):  # noqa: RUF007
        assert same(tick.actions["agent"], following.observations["agent"])
        assert same(space.from_text(space.to_text(tick.actions["agent"])), tick.actions["agent"])
    env = ty.GymnasiumEnv(params)
    assert env.observation_space == EVERYTHING


async def test_a_parallel_environment_with_an_early_leaver(embedded):
    result, history = await play(embedded, ty.game("pettingzoo:small_games:Race"))
    assert [list(tick.actions) for tick in history] == [["hare", "tortoise"], ["tortoise"], ["tortoise"], []]
    assert [(actor.total_reward, actor.outcome) for actor in result.actors] == [(-1, "loss"), (1, "win")]


def test_cartpole_served_remotely_is_cartpole(spawn):
    address = spawn("trialyard", "serve", "gymnasium:CartPole-v1", "--port", 0).wait_for("Serving").split()[-1]
    (result,) = json_lines(
        trialyard("run", "gymnasium:CartPole-v1", "--environment", address, "--seed", 2**50, "--json")
    )
    history = json_lines(trialyard("trials", "show", result["id"], "--json"))[0]["history"]
    env = gymnasium.make("CartPole-v1")
    observation, terminated = env.reset(seed=2**50)[0], False
    for tick in history[:-1]:
        assert not terminated and tick["observations"]["agent"] == observation.tolist()
        observation, _, terminated, _, _ = env.step(tick["actions"]["agent"])
    assert terminated and result["actors"][0]["return"] == result["ticks"]


async def test_renderings_reach_the_seats_that_may_see_them(embedded):
    views = {}

    class Looking(ty.Actor):
        uses = ("legal_actions", "text", "image")

        def act(self, turn):
            self.on_observation(turn)
            return turn.legal_actions[0]

        def on_observation(self, turn):
            views.setdefault(turn.seat.name, (turn.text, turn.image))

    await play(embedded, ty.game("pettingzoo:chess").with_actors(Looking).replace(max_steps=1))
    text, image = views.pop("player_0")
    assert text.startswith("r n b q k b n r") and image.startswith(b"\x89PNG")

    poker = ty.game("pettingzoo:leduc_holdem").with_actors(Looking).replace(seed=1)
    await play(
        embedded,
        poker.replace(
            actors=(*poker.actors, ty.ActorParams(name="crowd", actor_class="spectator", implementation=Looking))
        ),
    )
    await until(lambda: len(views) == 2)
    assert views["player_0"][0].startswith("Your cards: K♥\nTable: none\n") and views["player_0"][1] is None
    assert views["crowd"][1].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pettingzoo:conect_four"], "did you mean 'connect_four'"),
        (["pettingzoo:connect_four_v1"], "it has classic/connect_four-v3"),
        (["pettingzoo:go", "--config", "size=9"], "unexpected keyword argument 'size'"),
        (["gymnasium:CartPol-v1"], "CartPole"),
    ],
)
def test_bad_input(arguments, cause):
    assert cause in trialyard("run", *arguments, status=2).stderr


def test_a_missing_extra_gets_its_install_command(tmp_path):
    hidden = (
        "import importlib.util as u; real = u.find_spec; u.find_spec = lambda n: None if n == 'pettingzoo' else real(n)"
    )
    code = f"{hidden}\nfrom trialyard.cli.main import main; main(['run', 'pettingzoo:go'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{sys.executable} -m pip install " in done.stderr and "'pettingzoo[classic]>=" in done.stderr
