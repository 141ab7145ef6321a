"""A bridge that is given a function or an object records what makes its game again, or says what is missing."""

import enum
import functools
import json
import subprocess
import sys
from contextlib import closing

import gymnasium
import made_games
import minigrid.wrappers
import mo_gymnasium  # noqa: F401 (it registers its games)
import mpe2  # noqa: F401 (it registers its games)
import numpy as np
import pettingzoo
import pytest
from commands import SUPPORT, json_lines, trialyard
from gymnasium import make, wrappers
from made_games import Bonus, Deep, Forgetful, Pickled
from pettingzoo.classic import connect_four_v3, tictactoe_v3
from pettingzoo.utils import TerminateIllegalWrapper

import trialyard as ty
from trialyard import pb
from trialyard.runtime.names.recorded import is_harmless
from trialyard.spec.notation import with_recorded_options

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def record(target, **settings):
    """Plays a seeded episode and an unseeded one, and returns the result of the last."""
    with closing(ty.GymnasiumEnv(target, **settings)) as env:
        env.action_space.seed(0)
        for seed in (1, None):
            env.reset(seed=seed)
            for _ in range(12):
                if any(env.step(env.action_space.sample())[2:4]):
                    break
    return latest()


def latest():
    with ty.embedded() as client:
        return client.list()[0]


def verify(trial, *arguments, status=0):
    done = trialyard("replay", trial.id, "--verify", *arguments, status=status)
    return done.stdout + done.stderr


def lake(**arguments):
    return make("FrozenLake-v1", is_slippery=False, max_episode_steps=5, **arguments)


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("target", [lambda: lake(), lake(), functools.partial(lake, render_mode=None)])
def test_the_name_and_arguments_are_recorded_and_the_episode_replays_and_forks(target, inline):
    trial = record(target, inline=inline)
    assert (trial.environment, trial.config) == (
        "gymnasium:FrozenLake-v1",
        {"is_slippery": False, "max_episode_steps": 5},
    )
    assert "replays exactly" in verify(trial)
    (fork,) = json_lines(trialyard("fork", trial.id, "--tick", 1, "--actor", "random", "--json"))
    assert fork["config"] == trial.config and fork["ticks"] <= 5


def test_a_new_interpreter_imports_the_module_that_registers_the_game_and_its_wrapper():
    trial = record(minigrid.wrappers.ImgObsWrapper(make("MiniGrid-Empty-Random-5x5-v0", max_steps=8)))
    command = [sys.executable, "-m", "trialyard", "replay", trial.id, "--verify"]
    assert "replays exactly: 8 ticks" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("target", "config"),
    [
        (lambda: make("CartPole-v1"), []),
        (lambda: wrappers.RecordEpisodeStatistics(make("CartPole-v1")), []),
        (lambda: make("CartPole-v1").unwrapped, ["disable_env_checker", "max_episode_steps"]),
        (lambda: make("deep-sea-treasure-concave-v0"), []),
        (lambda: wrappers.TimeLimit(Bonus(make("CartPole-v1"), 2), 4), ["additional_wrappers"]),
        (lambda: wrappers.ReshapeObservation(make("CartPole-v1"), (2, 2)), ["additional_wrappers"]),
        (
            lambda: wrappers.FrameStackObservation(wrappers.ClipAction(make("Pendulum-v1", g=3)), 2),
            ["additional_wrappers", "g"],
        ),
        (lambda: make("Bonused-v0", pay=3), ["pay"]),
        (lambda: Bonus(make("Prewrapped-v0"), 1), ["additional_wrappers"]),
    ],
)
def test_wrappers_are_made_again_in_their_order(target, config):
    trial = record(target)
    assert sorted(trial.config or {}) == config
    assert "replays exactly" in verify(trial)


def test_a_class_that_keeps_its_arguments_is_found_in_the_current_folder():
    trial = record(Bonus(Pickled(7), 1))
    assert (trial.environment, trial.config["pay"]) == ("gymnasium:made_games:Pickled", 7)
    assert "replays exactly" in trialyard("replay", trial.id, "--verify", cwd=SUPPORT).stdout
    assert "cannot be found from the record alone" in verify(trial, status=2)


def changed(env, **attributes):
    vars(env.unwrapped).update(attributes)
    return env


class Pay(enum.IntEnum):
    HIGH = 3


def local_wrapper():
    class Local(gymnasium.Wrapper): ...

    return Local(make("CartPole-v1"))


@pytest.mark.parametrize(
    ("target", "missing"),
    [
        (lambda: made_games.doubled(), "the argument func of the wrapper TransformReward"),
        (lambda: Forgetful(make("CartPole-v1")), "the arguments of the wrapper Forgetful"),
        (lambda: Deep(make("CartPole-v1"), 2), "the arguments of the wrapper Deep"),
        (lambda: local_wrapper(), "the wrapper Local (it cannot be imported)"),
        (
            lambda: wrappers.NormalizeReward(make("CartPole-v1")),
            "the running statistics of the wrapper NormalizeReward",
        ),
        (lambda: make("FrozenLake-v1", desc=np.array([list("SF"), list("FG")])), "desc"),
        (lambda: make("FrozenLake-v1", map_name=None), "the changed attribute desc"),
        (lambda: changed(make("CartPole-v1"), gravity=1.0), "the changed attribute gravity"),
        (lambda: changed(make("Acrobot-v1"), LINK_MASS_1=5.0), "the changed attribute LINK_MASS_1"),
        (lambda: make("Walk-v0", pay=Pay.HIGH), "pay"),
        (lambda: make("Walk-v0", api_key="hunter2"), "api_key"),
        (lambda: make("Walk-v0", prices={"a": 1}, pay=[{"token": "hunter2"}]), "pay"),
        (lambda: make("Walk-v0", prices={"a": 1}, pay="db://me:hunter2@localhost"), "pay"),
        (lambda: make("Walk-v0", prices={"a": 1}, pay=[0.5] * 10_000), "pay"),
        (lambda: make("Prewrapped-v0").unwrapped, "what took the place of the registered wrapper Bonus"),
    ],
)
def test_what_cannot_be_recorded_is_named_and_no_other_game_is_played(target, missing, store):
    trial = record(target)
    assert trial.config["unrecorded"] == [missing]
    assert f"leaves out {missing}" in verify(trial, status=2)
    for named in ((), ("--environment", trial.environment)):
        done = trialyard("fork", trial.id, "--tick", 0, "--actor", "random", *named, status=2)
        assert f"leaves out {missing}" in done.stderr
    assert not any(b"hunter2" in path.read_bytes() for path in store.parent.glob("trials.db*") if path.is_file())


def test_what_is_missing_can_be_given():
    trial = record(lambda: made_games.doubled())
    assert "replays exactly" in verify(trial, "--environment", "gymnasium:made_games:doubled")
    trial = record(make("Walk-v0", pay=2, api_key="hunter2"))
    assert "replays exactly" in verify(trial, "--environment", "gymnasium:Walk-v0?api_key=hunter2")


def test_an_environment_that_has_been_played_is_still_its_registered_game():
    env = make("Taxi-v4")
    env.reset(seed=3)
    env.step(0)
    assert not record(env).config


def test_a_game_that_cannot_be_looked_into_is_still_played(caplog):
    env = make("CartPole-v1")
    env.unwrapped.spec.kwargs = None
    trial = record(env)
    assert "Cannot tell how the game was made" in caplog.text
    assert "cannot be found from the record alone" in verify(trial, status=2)


def test_an_importable_function_keeps_its_own_name():
    trial = record(made_games.doubled)
    assert (trial.environment, bool(trial.config)) == ("gymnasium:made_games:doubled", False)
    assert "replays exactly" in trialyard("replay", trial.id, "--verify", cwd=SUPPORT).stdout


@pytest.mark.parametrize("inline", [True, False])
def test_each_copy_records_its_own_arguments_also_when_it_is_made_again(inline):
    pays = iter(range(1, 9))
    envs = ty.GymnasiumVectorEnv(lambda: make("Walk-v0", pay=next(pays)), 2, inline=inline)
    for _ in range(2):
        envs.reset(seed=1)
        envs.step(np.zeros(2, int))
        envs.close_extras()
    episodes = list(ty.episodes())
    assert sorted((episode.trial.config["pay"], episode.rewards[0]) for episode in episodes) == [
        (n, n) for n in (1, 2, 3, 4)
    ]


def test_copies_of_different_games_are_not_named_as_one():
    names = iter(["CartPole-v1", "CartPole-v0"])
    with closing(ty.GymnasiumVectorEnv(lambda: make(next(names)), 2)) as envs:
        envs.reset(seed=1)
    assert "cannot be found from the record alone" in verify(latest(), status=2)


def test_a_replay_opens_no_window(monkeypatch):
    from gymnasium.envs.toy_text import FrozenLakeEnv

    drawn = []
    monkeypatch.setattr(FrozenLakeEnv, "render", lambda self: drawn.append(self.render_mode))
    trials = [record(lake(render_mode="human")), record(ty.game("gymnasium:FrozenLake-v1", render_mode="human"))]
    assert "human" in drawn
    drawn.clear()
    for trial in trials:
        assert "replays exactly" in verify(trial)
        trialyard("fork", trial.id, "--tick", 1, "--actor", "random")
    assert "human" not in drawn


@pytest.mark.parametrize(
    ("target", "name", "config"),
    [
        (connect_four_v3.env, "connect_four_v3", []),
        (lambda: tictactoe_v3.env(), "tictactoe_v3", []),
        (lambda: pettingzoo.make("aec", "classic/go", board_size=5), "go_v", ["board_size"]),
        (
            lambda: TerminateIllegalWrapper(connect_four_v3.raw_env(), -5),
            "connect_four_v3",
            ["additional_wrappers", "unwrapped"],
        ),
        (lambda: pettingzoo.make("parallel", "mpe/simple_spread", N=2), "simple_spread_v", ["N"]),
        (
            lambda: pettingzoo.make("aec", "mpe/simple_spread", max_cycles=2),
            "simple_spread_v",
            ["max_cycles", "unwrapped"],
        ),
    ],
)
def test_pettingzoos_games(target, name, config):
    with closing(ty.AECEnv(target)) as env:
        env.reset(seed=1)
        for _ in env.agent_iter(16):
            env.step(None if any(env.last()[2:4]) else 0)  # which is soon illegal on a board
    trial = latest()
    assert trial.environment.startswith(f"pettingzoo:{name}")
    assert sorted(trial.config or {}) == config
    assert "replays exactly" in verify(trial)


def test_a_pettingzoo_game_within_supersuit_says_so():
    import supersuit

    with closing(ty.AECEnv(supersuit.clip_reward_v0(connect_four_v3.env()))) as env:
        env.reset(seed=1)
    assert "of the wrapper aec_reward_lambda" in verify(latest(), status=2)


def test_a_filter_finds_a_game_however_it_was_named():
    grids = "gymnasium:MiniGrid-Empty-5x5-v0", "gymnasium:minigrid:MiniGrid-Empty-5x5-v0"
    boards = "pettingzoo:connect_four", "pettingzoo:connect_four_v3", "pettingzoo:classic/connect_four-v3"
    for target in (*grids, make("MiniGrid-Empty-5x5-v0"), make("MiniGrid-Empty-6x6-v0")):
        with closing(ty.GymnasiumEnv(target)) as env:
            env.reset()
    for target in (*boards, connect_four_v3.env(), tictactoe_v3.env()):
        with closing(ty.AECEnv(target)) as env:
            env.reset()
    with ty.embedded() as client:
        assert [len(client.list(game=name)) for name in (*grids, *boards)] == [3, 3, 4, 4, 4]
        assert len(client.list(game="gymnasium:other:MiniGrid-Empty-5x5-v0")) == 2
        assert len(client.list(game="pettingzoo:connect_four_v2")) == 1
        assert not client.list(game="pettingzoo:connect") and not client.list(game="gymnasium:*")


def wrapped_in(path):
    options = json.dumps({"additional_wrappers": [{"entry_point": path}]})
    return pb.ParticipantParams(implementation="gymnasium:CartPole-v1", options=options, inferred=True)


@pytest.mark.parametrize("path", ["made_games:Forgetful", "gymnasium.wrappers.rendering:RecordVideo", 5])
def test_only_a_trusted_record_names_a_wrapper_that_may_have_effects_and_the_page_asks_first(path):
    assert not is_harmless(wrapped_in(path))
    with pytest.raises(ty.InputError, match="came over the network"):
        with_recorded_options({}, wrapped_in(path), trusted=False, named="gymnasium:CartPole-v1")
    assert is_harmless(wrapped_in("gymnasium.wrappers.transform_observation:FlattenObservation"))


def test_a_wrapper_is_never_just_any_function():
    with pytest.raises(ty.InputError, match="not the class of a wrapper"):
        ty.game("gymnasium:CartPole-v1", additional_wrappers=[{"entry_point": "builtins:print"}])
