"""A Gymnasium vector with a reward space is recorded with its vector rewards, as the same game is by its name."""

import json
from contextlib import closing

import minari
import mo_gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import trialyard
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import TransformReward
from mo_gymnasium.wrappers import LinearReward
from mo_gymnasium.wrappers.vector import MOAsyncVectorEnv, MORecordEpisodeStatistics, MOSyncVectorEnv
from objective_games import SPACE, Paid
from vector_games import SPACES, Changed, Noise, Witness, assert_equal, assert_recorded, recorded

import trialyard as ty
from trialyard import pb
from trialyard.record.arrays import unfolded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEA = "deep-sea-treasure-v0"
VECTORS = {
    "sync": lambda: MOSyncVectorEnv([sea] * 3),
    "async": lambda: MOAsyncVectorEnv([sea] * 3, context="fork"),
    "wrapped": lambda: Changed(MORecordEpisodeStatistics(MOSyncVectorEnv([sea] * 3))),
}


def sea():
    return mo_gymnasium.make(SEA)


def dive(envs):
    with closing(envs):
        envs.reset(seed=1)
        return [envs.step(actions)[:4] for actions in np.random.default_rng(0).integers(4, size=(25, 3))]


def paying(mode=AutoresetMode.NEXT_STEP, space=SPACE, end_chance=0.0):
    """A vector of three copies that declares a reward space, and gives what its `change` says."""
    vector = Changed(SyncVectorEnv([lambda: Noise(SPACES["discrete"], end_chance)] * 3, autoreset_mode=mode))
    vector.reward_space = space
    return vector


def pay(envs, vector, rewards):
    vector.change = 1, lambda _: rewards
    assert envs.step([0, 0, 0])[1] is rewards


def read_back(label, folder):
    """Returns what each reader says of each episode, in an order that does not depend on the trials' ids."""
    folder.mkdir()
    for name in ("rows.jsonl", "rows.parquet"):
        ty.export(folder / name, actor=label)
    ty.export(folder / "sea-v0", format="minari", actor=label)
    rows = [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]
    table = pq.read_table(folder / "rows.parquet").to_pylist()
    decisions = list(ty.decisions(actor=label))
    dataset = minari.MinariDataset(folder / "sea-v0/data")
    found = []
    with ty.embedded() as client:
        for episode, exported in zip(ty.episodes(actor=label), dataset, strict=True):
            own = episode.trial.id
            ticks = client.trial(own).history()
            readers = {
                "episode": [episode.actions, episode.observations, episode.rewards, episode.reward_vectors],
                "result": [episode.actor.total_reward, episode.trial.end.reason],
                "decisions": [(one.reward, one.reward_vector) for one in decisions if one.trial.id == own],
                "ticks": [(tick.rewards, tick.reward_vectors) for tick in ticks],
                "rows": [(row["reward"], row["reward_vector"]) for row in rows + table if row["trial"] == own],
                "minari": [exported.rewards, exported.infos["trialyard_reward_vector"]],
            }
            assert len(readers["rows"]) == 2 * len(readers["decisions"]) == 2 * len(episode.reward_vectors)
            found.append(readers)
    return sorted(found, key=lambda readers: readers["episode"][0].tolist())


@pytest.mark.parametrize("kind", VECTORS)
def test_it_reads_back_as_the_same_game_does_by_its_name(kind, tmp_path):
    envs = ty.GymnasiumVectorEnv(VECTORS[kind](), label="whole")
    named = ty.GymnasiumVectorEnv(f"gymnasium:mo_gymnasium:{SEA}", 3, label="named")
    assert (envs.reward_space, envs.reward_dim) == (named.reward_space, 2)
    assert_equal(dive(envs), dive(VECTORS[kind]()))
    dive(named)
    whole = read_back("whole", tmp_path / "whole")
    assert len(whole) > 6
    assert_equal(whole, read_back("named", tmp_path / "named"))
    assert "agent earns by objective" in trialyard("replay", next(ty.episodes(actor="whole")).trial.id).stdout
    trialyard("store", "check")


def test_mo_gymnasiums_wrapper_works_around_the_bridge():
    direct = Witness(VECTORS["sync"]())
    envs = MORecordEpisodeStatistics(ty.GymnasiumVectorEnv(direct))
    dive(envs)
    assert assert_recorded(direct) > 6
    returns = [one.reward_vectors.sum(axis=0).tolist() for one in ty.episodes() if one.terminations[-1]]
    assert sorted(returns) == sorted(own.tolist() for own in envs.return_queue)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("shape", "dtype"), [((1,), "f4"), ((3,), "i1"), ((2, 2), "f2"), ((150,), "f8")])
def test_vectors_keep_their_dtype_and_shape_through_resets_and_commits(mode, shape, dtype):
    draw = np.random.default_rng(0)
    vector = paying(mode, spaces.Box(-99, 99, shape), end_chance=0.15)
    direct = Witness(vector, mode)
    rewards = np.zeros((3, *shape), dtype, order="F")  # one array, as a vector may reuse its own
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        envs.reset(seed=0)
        for _ in range(40):
            rewards[...] = draw.normal(0, 9, rewards.shape)
            pay(envs, vector, rewards)
            mask = (direct.is_over & (mode is AutoresetMode.DISABLED)) | (draw.random(3) < 0.05)
            if mask.any():
                envs.reset(options={"reset_mask": mask})
            if draw.random() < 0.15:
                envs._given._book.recording._ask(only_room=draw.random() < 0.5)
    assert assert_recorded(direct) > 15


def test_zero_stands_for_a_vector_of_zeros_and_the_dtype_may_change():
    vector = paying()
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        envs.reset(seed=0)
        for rewards in (np.zeros(3), np.ones((3, 2), np.int8), [0, [0.1, 2], (3, 4)], [[0.1, 0]] * 3, [0, 0, 0]):
            pay(envs, vector, rewards)
    (first,), (second,), _ = recorded(3)
    assert first.reward_vectors.tolist() == [[0, 0], [1, 1], [0, 0], [0.1, 0], [0, 0]]
    assert second.reward_vectors[2].tolist() == [0.1, 2] and second.rewards.tolist() == [0, 2, 2.1, 0.1, 0]


@pytest.mark.parametrize(
    "make",
    [
        lambda: TransformReward(VECTORS["sync"](), lambda rewards: rewards @ [0.25, 2]),
        lambda: SyncVectorEnv([lambda: LinearReward(sea(), np.array([0.25, 2]))] * 3),
    ],
)
def test_objectives_that_were_weighed_inside_the_bridge_are_numbers(make):
    direct = Witness(make())
    dive(ty.GymnasiumVectorEnv(direct))
    assert assert_recorded(direct) > 6
    assert all(episode.reward_vectors is None for episode in ty.episodes())


def test_a_trial_that_plays_on_has_none_of_the_last_ones_vectors():
    game = [np.array([step, 1], np.float32) for step in range(3)]
    with closing(ty.GymnasiumVectorEnv(MOSyncVectorEnv([lambda: Paid(game)]))) as envs:
        envs.reset()
        envs.step([0])
        with ty.embedded() as client:
            client.terminate(client.list()[0].id)
        envs.step([0])
        envs.step([0])
    ((before, after),) = recorded(1)
    assert_equal([*before.reward_vectors, *after.reward_vectors], game)
    assert after.actor.total_reward == 5


@pytest.mark.parametrize(
    ("space", "steps", "cause"),
    [
        (None, [np.ones((3, 2))], r"shape \(3, 2\).*has no reward_space"),
        (spaces.Discrete(2), [np.ones((3, 2))], "has no reward_space of arrays"),
        (SPACE, [np.ones((3, 3))], r"'agent' in copy 0: .*cannot be in Box\(-9.*shape \(2,\)"),
        (SPACE, [np.ones((3, 1))], r"copy 0: .*cannot be in Box.*shape \(2,\)"),
        (SPACE, [np.ones((2, 3))], "not a batch of 3 rewards"),
        (SPACE, [[[1, 2], [1, 2], [1]]], r"copy 2: \[1\] cannot be in Box.*shape \(2,\)"),
        (SPACE, [np.array([[1, 2], [1, np.nan], [1, 2]])], "copy 1: .*nan.* cannot be in Box.*not finite"),
        (SPACE, [np.array([[1, 2], [1, 2], [np.inf, -np.inf]])], "copy 2: .*inf.* cannot be in Box.*not finite"),
        (SPACE, [np.full((3, 2), 1e308)], "copy 0 must be a finite number, not inf"),
        (SPACE, [np.full((3, 2), "a")], "copy 0: .*'a'.* cannot be in Box"),
        (SPACE, [np.full((3, 2), 1j)], "copy 0: .*1j.* cannot be in Box"),
        (SPACE, [[[1, 2], None, [1, 2]]], "copy 1 must be a finite number, not None"),
        (SPACE, [np.array([0, np.nan, 0])], "copy 1 must be a finite number, not nan"),
        (SPACE, [np.ones((3, 2)), np.array([0, 5, 0])], "copy 1: 5.0 cannot be in Box.*both vectors and numbers"),
        (SPACE, [np.array([0, 5, 0]), np.ones((3, 2))], "both vectors and numbers"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_rewards_that_cannot_be_in_the_space_fail_the_trials(space, steps, cause):
    vector = paying(space=space)
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        envs.reset(seed=0)
        with pytest.raises(ty.Error, match=cause):
            for rewards in steps:
                pay(envs, vector, rewards)
    with ty.embedded() as client:
        ends = [(trial.end.reason, trial.ticks) for trial in client.list()]
    assert ends == [("environment_failed", len(steps) - 1)] * 3


@pytest.mark.parametrize(("size", "cause"), [(0, "differ in length"), (4, "differ in length"), (3, "do not fit")])
def test_a_damaged_table_of_vectors_is_refused(size, cause):
    one = pb.Table(payloads=[pb.Value(integer=1).SerializeToString()])
    vectors = pb.Table(layout=pb.Column(dtype="int8", shape=[2]).SerializeToString(), rows=bytes(size))
    arrays = pb.Arrays(
        tick=1, steps=1, observations=one, actions=one, rewards=b"\0", reward_dtype="int8", reward_vectors=vectors
    )
    with pytest.raises(ValueError, match=cause):
        list(unfolded(pb.Record(entries=[pb.Entry(arrays=arrays)])))
