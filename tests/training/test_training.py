"""Trials behind Gymnasium's and PettingZoo's interfaces, under those libraries' own checks."""

import asyncio
import importlib.util
import pickle
import re
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pettingzoo
import pytest
import supersuit
from commands import ROOT
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env, data_equivalence
from helpers import TABLE, free_ports
from pettingzoo.test import api_test, parallel_api_test, parallel_seed_test, seed_test
from small_games import Curriculum

import trialyard as ty
from trialyard.games.tictactoe.environment import TicTacToe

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
    ["rps", "tictactoe", "pettingzoo:connect_four", "pettingzoo:texas_holdem", "pettingzoo:small_games:Race"],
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
    ("params", "field"),
    [(TABLE, "table.Observation.secret"), (ROOT / "tests/support/orders/trial.yaml", "orders.Book.past")],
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


@pytest.mark.slow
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


def finish(env, **settings):
    env.reset(**settings)
    while not any((step := env.step(env.action_masks().argmax()))[2:4]):
        pass
    return step


def test_trials_take_a_label_and_properties_and_a_share_of_them_is_recorded():
    with closing(ty.GymnasiumEnv("tictactoe", label="ppo", properties={"run": "7"}, record=0.25)) as env:
        for _ in range(8):
            finish(env)
        with ty.embedded() as client:  # while the bridge is open
            trials = client.list()[::-1]
            assert {(t.actors[0].label, t.properties["run"], t.end.reason) for t in trials} == {
                ("ppo", "7", "completed")
            }
            with pytest.raises(ty.InputError, match="only the result"):
                client.trial(trials[1].id).history()
    assert [episode.trial.id for episode in ty.episodes(actor="ppo")] == [trials[0].id, trials[4].id]


def test_a_client_that_was_open_already_finds_the_trial_by_its_id():
    with ty.embedded() as client, closing(ty.GymnasiumEnv("tictactoe")) as env:
        env.reset()
        assert client.get(env.trial_id).state == "running"
        finish(env)
        assert client.get(env.trial_id).state == "ended"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ty.GymnasiumEnv("tictactoe", record=2), "from 0 to 1"),
        (lambda: ty.GymnasiumEnv(7), "a factory or an environment, not int"),
        (lambda: ty.GymnasiumEnv(dict), "not a Gymnasium environment"),
        (lambda: ty.GymnasiumVectorEnv(Curriculum(), 2), "a function that makes one"),
        (lambda: ty.game(Curriculum()), "a function that makes one"),
        (lambda: ty.GymnasiumEnv("tictactoe", properties={"run": 7}).reset(), "properties are text"),
        (lambda: ty.ArrayMapping("tictactoe", "z"), "no seat 'z'"),
    ],
)
def test_bad_arguments(make, cause):
    with pytest.raises(ty.InputError, match=cause):
        make()


def test_an_action_that_cannot_be_played_leaves_the_episode_as_it_was():
    with closing(ty.GymnasiumEnv("gymnasium:Pendulum-v1")) as env:
        env.reset(seed=1)
        with pytest.raises(ty.InputError, match=r"\[1, 2\] cannot be in Box"):
            env.step([1, 2])
        assert env.step([1])[1] < 0


def test_a_forfeit_earns_what_it_is_set_to():
    with closing(ty.GymnasiumEnv("tictactoe", forfeit_reward=-5)) as env:
        env.reset(seed=1)
        rewards = [env.step(0)[1:] for _ in range(4)]
    assert (rewards[3][0] - rewards[2][0], rewards[3][1], rewards[3][3]["end_reason"]) == (-5, True, "forfeit")


def test_options_reach_a_game_of_our_own():
    class Noting(TicTacToe):
        def reset(self, trial):
            step = super().reset(trial)
            step.infos = {"x": trial.options}
            return step

    with closing(ty.GymnasiumEnv(ty.game("tictactoe").with_environment(Noting))) as env:
        assert env.reset(options={"opening": (1, 2)})[1]["opening"] == (1, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ty.GymnasiumEnv(ty.game("hanoi", disks=4)),
        lambda: ty.GymnasiumEnv(target=Curriculum(), label="copy"),
        lambda: ty.GymnasiumVectorEnv(ty.game(Curriculum), 2),
        lambda: ty.ParallelEnv("pettingzoo:rps"),
    ],
)
def test_a_pickled_bridge_plays_the_same_game(make):
    with closing(make()) as env, closing(pickle.loads(pickle.dumps(env))) as copy:
        assert data_equivalence(env.reset(seed=1), copy.reset(seed=1))
        pickle.loads(pickle.dumps(env)).close()


def test_supersuit_makes_a_vector_of_bridges():
    def first_steps(env):
        with closing(supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), 2)) as envs:
            envs.reset(seed=1)
            return [envs.step(np.ones(6, int))[:4] for _ in range(30)]

    ours = first_steps(ty.ParallelEnv("pettingzoo:simple_spread"))
    assert data_equivalence(ours, first_steps(pettingzoo.make("parallel", "mpe/simple_spread")))


def test_a_policy_is_served_with_the_bridges_mapping():
    def policy(observation, mask):
        return (mask * (np.arange(9) + observation["board"].sum()) % 7 + mask).argmax()

    class Served(ty.Actor):
        def act(self, turn):
            mapping = ty.ArrayMapping(turn.seat)
            arrays = mapping.observation_to_array(turn.observation)
            assert mapping.observation_from_array(arrays) == turn.observation
            return mapping.action_from_array(policy(arrays, mapping.action_mask(turn)))

    with closing(ty.GymnasiumEnv("tictactoe")) as env:
        observation, done, played = env.reset(seed=4)[0], False, []
        while not done:
            played.append(policy(observation, env.action_masks()))
            observation, _, done, _, _ = env.step(played[-1])
    with ty.embedded() as client:
        (result,) = client.run([ty.game("tictactoe").with_actors(Served, "random").replace(seed=4)])
        history = client.trial(result.id).history()
    mapping = ty.ArrayMapping("tictactoe")
    assert [mapping.action_to_array(tick.actions["x"]) for tick in history if "x" in tick.actions] == played
    assert mapping.observation_space == env.observation_space


def test_a_game_runs_on_the_callers_thread_and_ctrl_c_in_it_is_the_callers():
    class Interrupted(Curriculum):
        def step(self, action):
            assert threading.current_thread() is threading.main_thread()
            if action:
                raise KeyboardInterrupt
            return super().step(action)

    with closing(ty.GymnasiumEnv(Interrupted)) as env, closing(ty.GymnasiumEnv("tictactoe")) as other:
        env.reset()
        other.reset()
        with pytest.raises(KeyboardInterrupt):
            env.step(1)
        with pytest.raises(ty.Error, match="interrupted"):
            env.step(0)
        other.step(0)
        assert finish(env)[0][0] == 2 and finish(other)[2]
    with ty.embedded() as client:
        reasons = sorted(trial.end.reason for trial in client.list())
    assert reasons == ["completed", "completed", "interrupted", "terminated"]


def test_a_game_can_use_a_bridge_on_its_own_store():
    class Nested(Curriculum):
        def step(self, action):
            with closing(ty.GymnasiumEnv(Curriculum, label="inner")) as inner:
                finish(inner)
            return super().step(action)

    with closing(ty.GymnasiumEnv(Nested)) as env:
        finish(env)
    with ty.embedded() as client:
        assert {(trial.actors[0].label, trial.end.reason) for trial in client.list()} == {
            ("inner", "completed"),
            ("bridge", "completed"),
        }


async def test_bridges_on_many_threads_share_a_store_with_opponents_of_every_kind():
    class Awaiting(ty.Actor):
        async def act(self, turn):
            await asyncio.sleep(0)
            return turn.legal_actions[0]

    class Threaded(ty.Actor):
        @ty.threaded
        def act(self, turn):
            return turn.legal_actions[0]

    class Plain(ty.Actor):
        def act(self, turn):
            return turn.legal_actions[0] if turn.text else None

    def train(other):
        with closing(ty.GymnasiumEnv("tictactoe", others=[other])) as env:
            return {finish(env)[4]["outcome"] for _ in range(30)}

    assert (
        await asyncio.gather(*(asyncio.to_thread(train, one) for one in (Awaiting, Threaded, Plain))) == [{"win"}] * 3
    )
    assert train(Plain) == {"win"}  # inside a running loop, as in a notebook
    assert len(list(ty.episodes(actor="bridge"))) == 120


@pytest.mark.slow
def test_stable_baselines3(need):
    need(importlib.util.find_spec("sb3_contrib"), "the extra test-sb3")
    done = subprocess.run([sys.executable, ROOT / "tests/support/sb3_scenario.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
