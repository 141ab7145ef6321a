"""The vectors of EnvPool and ALE, which are too large to be among the tests' requirements."""

from contextlib import closing

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from vector_games import Witness, assert_recorded, recorded

import trialyard as ty


def play(envs, steps):
    draw = np.random.default_rng(0)
    return [envs.step(draw.integers(2, size=envs.num_envs)) for _ in range(steps)]


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1"])
def test_envpools_games_are_read_back(name):
    envpool = pytest.importorskip("envpool")
    direct = Witness(envpool.make(name, env_type="gymnasium", num_envs=4, seed=1, max_episode_steps=20))
    with closing(
        ty.GymnasiumVectorEnv(envpool.make(name, "gymnasium", num_envs=4, seed=1, max_episode_steps=20))
    ) as envs:
        for one in (direct, envs):
            one.reset()
            play(one, 50)
    assert assert_recorded(direct) > 8


def test_envpool_returns_only_the_copies_that_a_mask_resets():
    envpool = pytest.importorskip("envpool")
    with closing(ty.GymnasiumVectorEnv(envpool.make("CartPole-v1", "gymnasium", num_envs=3))) as envs:
        envs.reset()
        play(envs, 2)
        (observation,), _ = envs.reset(options={"reset_mask": np.array([False, True, False])})
        play(envs, 1)
        with pytest.raises(ty.InputError, match="no record of it"):
            envs.send(np.zeros(3, int))
        assert "CartPole" in repr(envs)
    episodes = recorded(3)
    assert [[episode.trial.ticks for episode in own] for own in episodes] == [[3], [2, 1], [3]]
    assert episodes[1][1].observations[0].tolist() == observation.tolist()


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [("CartPole-v1", {"batch_size": 2}, "asynchronous"), ("TicTacToe-v1", {}, "several players")],
)
def test_envpools_other_forms_are_refused(name, arguments, cause):
    envpool = pytest.importorskip("envpool")
    with pytest.raises(ty.InputError, match=cause):
        ty.GymnasiumVectorEnv(envpool.make(name, "gymnasium", num_envs=4, **arguments))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ales_vector_is_read_back(mode):
    atari = pytest.importorskip("ale_py.vector_env").AtariVectorEnv
    vector = atari("breakout", 2, autoreset_mode=mode, episodic_life=True, img_height=8, img_width=8)
    vector.metadata["autoreset_mode"] = AutoresetMode.DISABLED  # as the next vector of ALE's overwrites it
    direct = Witness(vector, mode)
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        envs.reset(seed=1)
        play(envs, 10)
        envs.reset(options={"reset_mask": np.array([False, True])})
        play(envs, 50)
    del vector.metadata["autoreset_mode"]
    assert assert_recorded(direct) > 4


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_ale_plays_on_after_a_lost_life_and_no_step_is_dropped(mode):
    atari = pytest.importorskip("ale_py.vector_env").AtariVectorEnv
    vector = atari("breakout", 1, autoreset_mode=mode, life_loss_info=True)
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        seen = [envs.reset(seed=1)[0][0], *(returned[0][0] for returned in play(envs, 60))]
    del vector.metadata["autoreset_mode"]
    (lives,) = recorded(1)
    assert len(lives) > 1 and lives[1].trial.info["continues"] == lives[0].trial.id
    assert np.array_equal(np.concatenate([lives[0].observations[:1], *(life.observations[1:] for life in lives)]), seen)
    assert np.array_equal(lives[1].observations[0], lives[0].observations[-1])
    assert ty.curves()[0].episodes == sum(life.terminations[-1] for life in lives) > 1
