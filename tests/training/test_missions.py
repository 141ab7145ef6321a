"""A space of strings that is no Text, such as Minigrid's mission, is recorded and passed on."""

import random
from contextlib import closing

import gymnasium
import minari
import minigrid.wrappers
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import trialyard
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from same_values import assert_same
from vector_games import Witness, assert_recorded

import trialyard as ty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FETCH = "MiniGrid-Fetch-5x5-N2-v0"
NAME = f"gymnasium:minigrid:{FETCH}"


def walk(env, seeds=(1, None)):
    results = []
    with closing(env):
        for seed in seeds:
            results += [env.reset(seed=seed), *(env.step(action) for action in (0, 2, 1))]
    return results


def missions_in(results):
    return [result[0]["mission"] for result in results]


@pytest.mark.parametrize("game", [FETCH, "BabyAI-GoToObj-v0"])
@pytest.mark.parametrize("inline", [True, False])
def test_a_local_game_keeps_its_own_space_and_its_episodes_replay(game, inline):
    env = ty.GymnasiumEnv(f"gymnasium:minigrid:{game}", inline=inline)
    direct = gymnasium.make(game)
    assert env.observation_space == direct.observation_space
    assert type(env.observation_space["mission"]) is type(direct.observation_space["mission"])
    expected = walk(direct)
    assert_same(walk(env), expected)
    episodes = list(ty.episodes())
    assert [text for episode in episodes for text in episode.observations["mission"]] == missions_in(expected)
    assert "replays exactly" in trialyard("replay", episodes[1].trial.id, "--verify").stdout


def test_gymnasiums_checker_passes_here_and_served(spawn):
    served = spawn("trialyard", "serve", NAME, "--port", 0).wait_for("Serving").split()[-1]
    for target in (NAME, served):
        with closing(ty.GymnasiumEnv(target)) as env:
            check_env(env)
    assert_same(walk(ty.GymnasiumEnv(served)), walk(gymnasium.make(FETCH)))
    with closing(ty.GymnasiumVectorEnv(served, 2)) as envs:
        observations, _ = envs.reset(seed=1)
        assert observations in envs.observation_space


def test_a_vector_of_copies_batches_missions_as_gymnasium_does():
    theirs = gymnasium.make_vec(FETCH, 3, "sync")
    with closing(ty.GymnasiumVectorEnv(NAME, 3)) as ours:
        assert ours.observation_space == theirs.observation_space
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        for actions in np.random.default_rng(0).integers(4, size=(20, 3)):
            assert_same(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_that_is_given_whole_is_recorded_with_its_missions(mode, tmp_path):
    theirs, vector = (
        gymnasium.make_vec(FETCH, 3, "sync", vector_kwargs={"autoreset_mode": mode}, max_steps=6) for _ in range(2)
    )
    direct = Witness(theirs, mode)
    with closing(ty.GymnasiumVectorEnv(vector)) as ours:
        assert ours.observation_space == direct.observation_space
        assert_same(ours.reset(seed=1), direct.reset(seed=1))
        for actions in np.random.default_rng(0).integers(4, size=(30, 3)):
            assert_same(ours.step(actions)[:4], direct.step(actions)[:4])
            if mode is AutoresetMode.DISABLED and (mask := direct.is_over.copy()).any():
                assert_same(ours.reset(options={"reset_mask": mask}), direct.reset(options={"reset_mask": mask}))
    assert assert_recorded(direct, game=f"gymnasium:{FETCH}") > 10
    missions = [episode.observations["mission"] for episode in ty.episodes()]
    acted_on = [text for own in missions for text in own[:-1]]
    assert len(set(acted_on)) > 3
    assert [decision.observation["mission"] for decision in ty.decisions()] == acted_on
    ty.export(tmp_path / "rows.parquet")
    assert [row["mission"] for row in pq.read_table(tmp_path / "rows.parquet")["observation"].to_pylist()] == acted_on
    ty.export(tmp_path / "fetch-v0", format="minari")
    dataset = minari.MinariDataset(tmp_path / "fetch-v0/data")
    assert [list(episode.observations["mission"]) for episode in dataset] == missions


def test_minigrids_wrappers_work_around_the_bridge():
    ours, theirs = (minigrid.wrappers.FlatObsWrapper(env) for env in (ty.GymnasiumEnv(NAME), gymnasium.make(FETCH)))
    assert_same(walk(ours), walk(theirs))


def test_the_exports_have_the_missions(tmp_path):
    missions = missions_in(walk(ty.GymnasiumEnv(NAME), [1, 2, 3]))
    assert len(set(missions)) > 1
    ty.export(tmp_path / "rows.parquet")
    rows = pq.read_table(tmp_path / "rows.parquet")["observation"].to_pylist()
    assert [row["mission"] for row in rows[::3]] == missions[::4]
    ty.export(tmp_path / "fetch-v0", format="minari")
    dataset = minari.MinariDataset(tmp_path / "fetch-v0/data")
    assert [text for episode in dataset for text in episode.observations["mission"]] == missions
    assert all(mission in dataset.observation_space["mission"] for mission in missions)


def test_a_model_is_told_the_mission(server):
    server.script = lambda request: "<Action> 0"
    trialyard("run", NAME, "--actor", "llm:m", "--seed", 1, "--max-steps", 1)
    mission = gymnasium.make(FETCH).reset(seed=1)[0]["mission"]
    assert mission in str(server.requests[0])


class Declared(spaces.Space[str]):
    """Says only by its type what its values are."""


class Sampled(spaces.Space):
    def sample(self):
        return "word"


class Echo(gymnasium.Env):
    def __init__(self, space):
        self.observation_space = self.action_space = space

    def reset(self, seed=None, options=None):
        return "", {}

    def step(self, action):
        return action, 0, False, False, {}


@pytest.mark.parametrize("space", [Declared(), Sampled(), spaces.Space(dtype=str)])
def test_any_space_of_strings_holds_any_text(space):
    text = "Größe \N{SNOWMAN}\n" * 500
    with closing(ty.GymnasiumEnv(Echo(space))) as env:
        assert type(env.observation_space) is type(env.action_space) is type(space)
        env.reset()
        assert env.step(text)[0] == text
        with pytest.raises(ty.InputError, match="expected a string"):
            env.step(5)
    assert next(ty.episodes()).actions == [text]
    actions = ty.game(lambda: Echo(space)).spec.actor_classes["player"].action_space
    assert actions.schema() == {"type": "string"}
    assert actions.from_json(drawn := actions.sample(random.Random(0))) == drawn


def test_a_space_of_other_values_is_still_refused():
    for space in (spaces.Space(), spaces.Sequence(spaces.Text(3))):
        with pytest.raises(ty.InputError, match=f"observation of 'agent' is a {type(space).__name__} space"):
            ty.GymnasiumEnv(Echo(space))
