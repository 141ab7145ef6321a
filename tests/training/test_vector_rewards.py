"""A game with a reward space gives its vectors to the trainer, the record and the exports."""

import json
from contextlib import closing

import gymnasium
import minari
import mo_gymnasium
import numpy as np
import objective_games
import pyarrow.parquet as pq
import pytest
from commands import trialyard
from gymnasium import spaces
from helpers import play
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from objective_games import Paid, Shares, Turns
from same_values import assert_same

import trialyard as ty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEA = "deep-sea-treasure-v0"
NAME = f"gymnasium:mo_gymnasium:{SEA}"
ACTIONS = [3, 3, 1, 1, 1]  # to the third treasure


def dive(env):
    with closing(env):
        env.reset(seed=1)
        return [env.step(action)[1] for action in ACTIONS]


@pytest.mark.parametrize("way", ["in place", "orchestrated", "served"])
def test_the_trainer_and_every_reader_get_the_games_vectors(way, spawn):
    target = NAME
    if way == "served":
        target = spawn("trialyard", "serve", NAME, "--port", 0).wait_for("Serving").split()[-1]
    env = ty.GymnasiumEnv(target, inline=way != "orchestrated")
    direct = mo_gymnasium.make(SEA)
    assert (env.reward_space, env.reward_dim) == (direct.unwrapped.reward_space, 2)
    vectors = dive(direct)
    assert vectors[-1][0] > 1
    assert_same(dive(env), vectors)

    (episode,) = ty.episodes()
    assert_same(episode.reward_vectors, np.array(vectors))
    assert episode.rewards.tolist() == [sum(vector.tolist()) for vector in vectors]
    assert episode.actor.total_reward == episode.rewards.sum()
    assert_same([decision.reward_vector for decision in ty.decisions()], vectors)
    with ty.embedded() as client:
        ticks = list(client.trial(episode.trial.id).history())
    assert_same([tick.reward_vectors for tick in ticks], [*({"agent": vector} for vector in vectors), {}])
    assert "replays exactly" in trialyard("replay", episode.trial.id, "--verify").stdout
    assert "agent earns by objective 0, -1" in trialyard("replay", episode.trial.id).stdout


def test_the_exports_have_the_vectors(tmp_path):
    vectors = np.array(dive(ty.GymnasiumEnv(NAME)))
    for name in ("rows.jsonl", "rows.parquet"):
        ty.export(tmp_path / name)
    ty.export(tmp_path / "sea-v0", format="minari")
    lines = (tmp_path / "rows.jsonl").read_text().splitlines()
    assert [json.loads(line)["reward_vector"] for line in lines] == vectors.tolist()
    assert pq.read_table(tmp_path / "rows.parquet")["reward_vector"].to_pylist() == vectors.tolist()
    assert_same(minari.MinariDataset(tmp_path / "sea-v0/data")[0].infos["trialyard_reward_vector"][1:], vectors)


def test_linear_reward_works_around_the_bridge_and_within_it():
    weight = np.array([0.25, 2.0])
    expected = dive(LinearReward(mo_gymnasium.make(SEA), weight))
    assert dive(LinearReward(ty.GymnasiumEnv(NAME), weight)) == expected
    assert dive(ty.GymnasiumEnv(LinearReward(mo_gymnasium.make(SEA), weight))) == expected
    around, within = ty.episodes()
    assert around.reward_vectors.shape == (5, 2)
    assert (within.reward_vectors, within.rewards.tolist()) == (None, expected)


@pytest.mark.parametrize("inline", [True, False])
def test_a_vector_of_copies_has_a_row_for_each(inline):
    theirs = MOSyncVectorEnv([lambda: mo_gymnasium.make(SEA)] * 3)
    with closing(ty.GymnasiumVectorEnv(NAME, 3, inline=inline)) as ours:
        assert (ours.reward_space, ours.reward_dim) == (theirs.reward_space, 2)
        ours.reset(seed=1)
        theirs.reset(seed=1)
        for actions in [np.ones(3, int)] * 2 + list(np.random.default_rng(0).integers(4, size=(12, 3))):
            assert_same(ours.step(actions)[:4], theirs.step(actions)[:4])


@pytest.mark.parametrize("vector", [np.array([0.1, 2]), np.array([1, 2], np.int8), np.ones((2, 2)), np.ones(1)])
def test_a_vector_keeps_its_own_dtype_and_shape_and_is_not_shared(vector):
    given = vector.copy()
    with closing(ty.GymnasiumEnv(Paid([given, 0], spaces.Box(-9, 9, vector.shape)))) as env:
        env.reset()
        reward = env.step(0)[1]
        assert_same(reward, vector)
        reward += 1
        given += 1
        assert_same(env.step(0)[1], np.zeros_like(vector))
    (episode,) = ty.episodes()
    assert_same(episode.reward_vectors, np.array([vector, np.zeros_like(vector)]))


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize(
    ("game", "message"),
    [
        (Paid([np.ones(2)], None), r"'agent' must be a number.*\[1\., 1\.\].*no reward_space"),
        (Paid([np.ones(3)]), r"'agent': .*1\., 1\., 1\..* cannot be in Box\(-9.*shape \(2,\)"),
        (Paid([np.array([1, np.nan])]), r"'agent': .*nan.* cannot be in Box\(-9.*not finite"),
        (Paid([["a", "b"]]), r"'agent': .*'a'.* cannot be in Box"),
        (Paid([np.ones(2), 5.0, 0]), r"'agent': 5.0 cannot be in Box.*both vectors and numbers"),
    ],
)
def test_a_reward_that_cannot_be_in_the_space_is_refused(game, message, inline):
    with closing(ty.GymnasiumEnv(game, inline=inline)) as env:
        env.reset()
        with pytest.raises(ty.Error, match=message):
            for _ in game.rewards:
                env.step(0)


def test_a_replay_notices_another_vector_with_the_same_sum():
    trialyard("run", "gymnasium:objective_games:forwards", "--id", "one")
    verify = "replay", "one", "--verify", "--environment"
    assert "replays exactly" in trialyard(*verify, "gymnasium:objective_games:forwards").stdout
    done = trialyard(*verify, "gymnasium:objective_games:backwards", status=1)
    assert "for 'agent' was [1.0, 2.0] and is now [2.0, 1.0]" in done.stdout + done.stderr


async def test_an_actor_reads_the_vector_in_its_turn(embedded):
    seen = []

    class Reader(ty.Actor):
        def act(self, turn):
            seen.append((turn.reward, turn.reward_vector))
            return 0

    await play(embedded, ty.game(objective_games.forwards).with_actors(Reader))
    assert_same(seen, [(0.0, None), (3.0, np.array([1, 2], np.float32))])


def test_a_step_limit_of_the_trials_keeps_the_last_vector():
    for inline in (True, False):
        with closing(ty.GymnasiumEnv(ty.game(NAME).replace(max_steps=1), inline=inline)) as env:
            env.reset(seed=1)
            assert_same(env.step(3)[1:4], (np.array([0, -1], np.float32), False, True))
    assert [episode.reward_vectors.tolist() for episode in ty.episodes()] == [[[0, -1]]] * 2


@pytest.mark.parametrize("inline", [True, False])
def test_a_parallel_game_of_several_agents(inline):
    theirs = Shares()
    with closing(ty.ParallelEnv(Shares, inline=inline)) as ours:
        assert ours.reward_space("a") == ours.reward_spaces["b"] == theirs.reward_space("a")
        assert_same(ours.reset(seed=1), theirs.reset(seed=1))
        while theirs.agents:
            actions = {agent: place + theirs.steps for place, agent in enumerate(theirs.agents)}
            assert_same(ours.step(actions), theirs.step(actions))
    assert [episode.reward_vectors.tolist() for episode in ty.episodes(actor="a")] == [[[0, -3], [1, -6]]]


@pytest.mark.parametrize("inline", [True, False])
def test_a_game_of_turns_sums_the_vectors_between_an_agents_moves(inline):
    theirs = Turns()
    with closing(ty.AECEnv(Turns, inline=inline)) as ours:
        ours.reset(seed=1)
        theirs.reset(seed=1)
        for agent in theirs.agent_iter():
            assert ours.agent_selection == agent
            assert_same(ours.last(), last := theirs.last())
            action = None if last[2] else theirs.steps + 1
            ours.step(action)
            theirs.step(action)
    episodes = list(ty.episodes())
    assert episodes[1].reward_vectors.tolist() == [[2, -2], [5, -1]]
    for episode in episodes:
        assert episode.reward_vectors.sum(axis=1).tolist() == episode.rewards.tolist()


async def test_a_seat_that_is_shown_nothing_more_does_not_earn_its_last_vector_twice(embedded):
    class Quitter(ty.Actor):
        def act(self, turn):
            if turn.tick == 4:
                raise ty.Forfeit("enough")
            return 1

    result, _ = await play(embedded, ty.game(Turns).with_actors(Quitter, Quitter, Quitter).replace(forfeit_reward=-9))
    assert result.end.reason == "forfeit"
    (episode,) = ty.episodes(actor="a")
    assert episode.reward_vectors.tolist() == [[1, -2], [0, 0]]


def test_a_game_with_no_reward_space_has_no_vectors():
    with closing(ty.GymnasiumEnv(gymnasium.make("CartPole-v1"))) as env:
        assert not hasattr(env, "reward_space")
        env.reset(seed=1)
        env.step(0)
    assert [episode.reward_vectors for episode in ty.episodes()] == [None]
