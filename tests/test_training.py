"""Trials behind Gymnasium's and PettingZoo's interfaces, under those libraries' own checks."""

import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from support import ROOT, TABLE, free_ports

import trialyard as ty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the checkers' advice on style


def params_of(name):
    if name != "rps":
        return ty.game(name)
    params = ty.game(ROOT / "trial.yaml").with_environment("environment_service.main:RockPaperScissors")
    return params.with_actors("random", "agent_service.main:Heuristic")


@pytest.fixture
def address(spawn):
    return re.search(r"on (\S+),", spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening"))[1]


@pytest.mark.parametrize("name", ["rps", "tictactoe", "hanoi", "pettingzoo:connect_four", "gymnasium:Pendulum-v1"])
def test_gymnasiums_checker(name):
    with closing(ty.GymnasiumEnv(params_of(name), render_mode="ansi")) as env:
        check_env(env)
        assert env.trial_id


@pytest.mark.parametrize(
    "name",
    ["rps", "tictactoe", "pettingzoo:connect_four", "pettingzoo:texas_holdem", "pettingzoo:test_outside_games:Race"],
)
def test_pettingzoos_checkers(name):
    params = params_of(name)
    if "Race" in name:
        params = params.with_environment(name).replace(max_steps=1)
    with closing(ty.AECEnv(params)) as env:
        api_test(env, 100)
        assert env.trial_id
    seed_test(lambda: ty.AECEnv(params), 50)
    if name in ("rps", "tictactoe"):
        with closing(ty.ParallelEnv(params)) as env:
            parallel_api_test(env, 100)
        parallel_seed_test(lambda: ty.ParallelEnv(params), 50)


def test_the_usual_loop_against_a_remote_game_gives_what_it_gives_directly(address, spawn):
    service = spawn("trialyard", "serve", "pettingzoo:connect_four", "--port", 0).wait_for("Serving").split()[-1]

    def loop(env):
        env.reset(seed=7)
        rng, seen = np.random.default_rng(0), {}
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            seen.setdefault(agent, []).append((observation, float(reward), terminated, truncated))
            env.step(None if terminated or truncated else rng.choice(np.flatnonzero(observation["action_mask"])))
        env.close()
        return seen

    assert data_equivalence(
        loop(ty.AECEnv(service, orchestrator=address)), loop(pettingzoo.make("aec", "classic/connect_four"))
    )


def test_a_seat_has_masks_and_its_rewards_sum_to_the_recorded_return(address):
    with closing(ty.GymnasiumEnv("tictactoe", seat="o", others=["minimax"], orchestrator=address)) as env:
        observation, _ = env.reset(seed=1)
        assert env.action_space == spaces.Discrete(9)
        total, terminated = 0, False
        while not terminated:
            assert env.action_masks().tolist() == (observation["board"] == 0).tolist()
            observation, reward, terminated, _, info = env.step(env.action_masks().argmax())
            total += reward
        with ty.connect(address) as client:
            recorded = client.trial(env.trial_id).result().actor("o")
    assert (recorded.total_reward, recorded.outcome) == (total, info["outcome"]) == (total, "loss")


def test_a_vector_env_is_its_single_envs_side_by_side():
    with closing(ty.GymnasiumVectorEnv("tictactoe", 8)) as envs, closing(ty.GymnasiumEnv("tictactoe")) as single:
        observations, _ = envs.reset(seed=10)
        steps = [envs.step(envs.action_masks().argmax(axis=1)) for _ in range(7)]
        assert envs.observation_space.contains(observations)
        for index in range(8):
            single.reset(seed=10 + index)
            for number, (batch, rewards, terminations, _, _) in enumerate(steps):
                observation, reward, terminated, _, _ = single.step(single.action_masks().argmax())
                assert (batch["board"][index].tolist(), rewards[index], terminations[index]) == (
                    observation["board"].tolist(),
                    reward,
                    terminated,
                )
                if terminated:
                    assert not steps[number + 1][0]["board"][index].any()
                    break
            assert terminated


@pytest.mark.parametrize(
    ("params", "field"), [(TABLE, "table.Observation.secret"), (ROOT / "tests/orders/trial.yaml", "orders.Book.past")]
)
def test_a_space_that_cannot_be_mapped_is_refused_by_field(params, field):
    with pytest.raises(ty.InputError, match=f"the field {field} has no Gymnasium space"):
        ty.GymnasiumEnv(params)


def test_a_failed_trial_raises_instead_of_passing_for_an_episode():
    broken = type("Broken", (ty.Actor,), {"act": lambda self, turn: 1 / 0})
    with closing(ty.GymnasiumEnv("tictactoe", others=[broken])) as env:
        env.reset()
        with pytest.raises(ty.Error, match=r"actor_failed \(o\): ZeroDivisionError"):
            env.step(0)
    with (
        closing(ty.GymnasiumEnv("tictactoe", others=[f"grpc://127.0.0.1:{free_ports(1)[0]}/gone"])) as env,
        pytest.raises(ty.Error, match="unreachable"),
    ):
        env.reset()


def test_a_program_that_never_closes_its_env_still_exits_with_its_trials_stored():
    subprocess.run(
        [sys.executable, "-c", "import trialyard as ty; ty.GymnasiumEnv('hanoi').reset()"], check=True, timeout=60
    )
    with ty.embedded() as client:
        assert [trial.end.reason for trial in client.list()] == ["terminated"]


def test_the_training_example_beats_the_random_player():
    output = subprocess.check_output(
        [sys.executable, "examples/train_tictactoe.py", "--steps", "150", "--trials", "300"], cwd=ROOT, text=True
    )
    assert float(re.search(r"trained as X against random: ([\d.]+)% win", output)[1]) > 80  # random wins 58%


def test_a_vector_env_resets_only_what_its_mask_says():
    with closing(ty.GymnasiumVectorEnv("tictactoe", 2)) as envs:
        envs.reset(seed=[None, 3])
        envs.step([0, 0])
        observations, _ = envs.reset(options={"reset_mask": np.array([True, False])})
        assert observations["board"].any(axis=1).tolist() == [False, True]


def test_forked_workers_get_clients_of_their_own():
    code = (
        "import gymnasium, trialyard as ty; make = lambda: ty.GymnasiumEnv('tictactoe'); make().reset()\n"
        "envs = gymnasium.vector.AsyncVectorEnv([make] * 2); print(envs.reset(seed=1)[0]['board'].shape); envs.close()"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "(2, 9)\n"
