"""A Gymnasium vector that is given whole: its values pass unchanged, and its episodes read back as they were played."""

import functools
import pickle
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from commands import json_lines, python, trialyard
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stores import query
from vector_games import SPACES, Changed, Listed, Noise, Witness, assert_equal, assert_recorded, recorded

import trialyard as ty
from trialyard.client.results import wire_of
from trialyard.runtime import recording

NEXT_STEP, SAME_STEP, DISABLED = AutoresetMode


def noise(space="box", mode=NEXT_STEP, count=3, **arguments):
    return SyncVectorEnv([lambda: Noise(SPACES[space], **arguments)] * count, autoreset_mode=mode, copy=False)


def cartpoles(count=4):
    return gymnasium.make_vec("CartPole-v1", count, vectorization_mode="vector_entry_point")


def play(envs, steps, seed=0):
    draw = np.random.default_rng(seed)
    for _ in range(steps):
        envs.step(draw.integers(2, size=envs.num_envs))


def commit():
    """Opening the store commits what has been played. Returns all its trials."""
    with ty.embedded() as client:
        return sorted(client.list(), key=lambda trial: trial.id)


def spoil(value):
    """Overwrites every array in a value."""
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            spoil(item)
    elif isinstance(value, np.ndarray):
        if value.dtype == object:
            spoil(list(value))
        value[...] = 1


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_trainer_and_the_record_have_what_the_vector_gives_directly(mode, space):
    seed = list(SPACES).index(space)
    draw = np.random.default_rng(seed)
    direct = Witness(noise(space, mode), mode)
    bridged = ty.GymnasiumVectorEnv(noise(space, mode))
    assert bridged.metadata["autoreset_mode"] is mode and bridged.action_space == direct.action_space
    direct.action_space.seed(seed)
    assert_equal(bridged.reset(seed=seed), direct.reset(seed=seed))
    for _ in range(60):
        actions = direct.action_space.sample()
        theirs = direct.step(actions)
        ours = bridged.step(actions)
        assert_equal(ours, theirs)
        spoil((ours, actions))
        mask = (direct.is_over & (mode is DISABLED)) | (draw.random(3) < 0.03)
        if mask.any():
            ours = bridged.reset(options={"reset_mask": mask.copy()})
            assert_equal(ours[1], direct.reset(options={"reset_mask": mask})[1])
            spoil(ours)
        elif draw.random() < 0.03:
            assert_equal(bridged.reset(), direct.reset())
        if draw.random() < 0.08:  # as the recording does by itself, or as it does for a reader
            bridged._given._book.recording._ask(only_room=draw.random() < 0.5)
    bridged.close()
    assert assert_recorded(direct) > 20
    assert all(trial.end for trial in commit())


@pytest.mark.parametrize("mode", [NEXT_STEP, SAME_STEP])
def test_infos_may_be_a_list(mode):
    direct = Witness(noise(mode=mode), mode)
    direct.action_space.seed(0)
    with closing(ty.GymnasiumVectorEnv(Listed(direct))) as envs:
        envs.reset(seed=0)
        for _ in range(20):
            envs.step(envs.action_space.sample())
    assert assert_recorded(direct) > 5


def test_the_numpy_cartpole_is_recorded_though_it_resets_every_copy_for_a_mask():
    direct = Witness(RecordEpisodeStatistics(cartpoles(300)))
    with closing(ty.GymnasiumVectorEnv(Changed(direct), label="pole", properties={"try": "1"})) as envs:
        envs.reset(seed=0)
        play(envs, 15)
        direct.reset = lambda **_: Witness.reset(direct)
        envs.reset(options={"reset_mask": np.arange(300) == 2})
        play(envs, 3)
    assert assert_recorded(direct, game="gymnasium:CartPole-v1", actor="pole", properties={"try": "1"}) > 600


def test_types_may_change_from_step_to_step_and_infos_may_be_for_all_copies():
    vector = Changed(noise(count=2, end_chance=0))
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        first, _ = envs.reset(seed=0)
        expected = [first[1].tolist()]
        for tick in range(6):
            vector.change = (0, lambda batch: batch.astype(float) / 3) if tick % 2 else (4, lambda _: {"fps": 60})
            actions = np.full((2, 2, 3), 0.1, [np.float32, np.float64][tick % 3 == 0])
            expected.append(envs.step(actions.tolist() if tick == 3 else actions)[0][1].tolist())
    (episode,) = recorded(2)[1]
    assert episode.observations.tolist() == expected and episode.infos[1] == {"fps": 60}
    assert episode.actions[:, 0, 0].tolist() == [0.1, float(np.float32(0.1)), float(np.float32(0.1))] * 2


def test_a_last_observation_keeps_the_precision_that_it_came_with():
    def make():
        return gymnasium.wrappers.TransformObservation(Noise(SPACES["box"]), lambda one: one.astype(float) / 3, None)

    direct = Witness(SyncVectorEnv([make] * 2, autoreset_mode=SAME_STEP), SAME_STEP)
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        envs.reset(seed=0)
        for _ in range(15):
            envs.step(np.zeros((2, 2, 3), np.float32))
    assert assert_recorded(direct) > 4


def test_a_fingerprint_does_not_depend_on_when_commits_come():
    for has_commits in (False, True):
        with closing(ty.GymnasiumVectorEnv(cartpoles(), label=str(has_commits))) as envs:
            envs.reset(seed=0)
            for seed in range(3):
                play(envs, 10, seed)
                if has_commits:
                    commit()
    without, having = (
        sorted(wire_of(one.trial).fingerprint for one in ty.episodes(actor=name)) for name in ("False", "True")
    )
    assert without == having and len(set(without)) == len(without) > 4


def test_every_reader_takes_its_trials_and_nothing_plays_them_again(tmp_path, store):
    with closing(ty.GymnasiumVectorEnv(lambda: RecordEpisodeStatistics(cartpoles()))) as envs:
        envs.reset(seed=5, options={"low": -0.01})
        play(envs, 12)
        commit()
        play(envs, 30)
    episodes = list(ty.episodes())
    steps = sum(len(episode.actions) for episode in episodes)
    first = episodes[0]
    trial = first.trial
    assert trial.info == {"copy": 0, "reset_seed": 5} and trial.end.reason == "completed"
    assert sum(1 for _ in ty.decisions()) == steps
    history = json_lines(trialyard("trials", "show", trial.id, "--json"))[0]["history"]
    assert [tick["observations"]["agent"] for tick in history] == first.observations.tolist()
    assert "with no seed" in trialyard("replay", trial.id).stdout
    for name in ("rows.jsonl", "rows.parquet"):
        assert f"Wrote {steps} rows" in trialyard("export", tmp_path / name).stdout
    trialyard("export", tmp_path / "poles-v0", "--format", "minari")
    import minari

    assert minari.MinariDataset(tmp_path / "poles-v0/data").total_steps == steps
    for command in (["replay", trial.id, "--verify"], ["fork", trial.id, "--tick", 1], ["review", trial.id]):
        assert "an episode of a Gymnasium vector" in trialyard(*command, status=2).stderr
    trialyard("store", "backup", tmp_path / "copy.db")
    trialyard("store", "check", "--store", tmp_path / "copy.db")
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("DELETE FROM parts WHERE trial = 1")
    done = trialyard("store", "check", status=1)
    assert f"0 of its {trial.ticks + 1} ticks" in done.stdout + done.stderr


def test_a_record_is_read_without_numpy():
    with closing(ty.GymnasiumVectorEnv(noise("dict"))) as envs:
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
    code = """if True:
        import os, sqlite3, sys
        sys.modules["numpy"] = None
        from trialyard import pb
        from trialyard.record.codec import expand_routines
        from trialyard.store.parts import unpack
        query = "SELECT id, record, compressed FROM parts"
        row = sqlite3.connect(os.environ["TRIALYARD_STORE"]).execute(query).fetchone()
        record = pb.Record.FromString(unpack(*row, None, 0, None))
        print(*(entry.WhichOneof("kind") for entry in (*record.entries, *expand_routines(record).entries)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "arrays step action step\n"


def test_a_share_of_the_episodes_is_recorded_whole():
    with closing(ty.GymnasiumVectorEnv(cartpoles(8), record=0.25)) as envs:
        envs.reset(seed=0)
        play(envs, 4)
    assert [trial.actors[0].total_reward for trial in commit()] == [4] * 8
    assert [episode.trial.info["copy"] for episode in ty.episodes()] == [0, 4]


def test_it_has_the_vectors_attributes_and_is_pickled_with_it():
    vector = SyncVectorEnv([functools.partial(gymnasium.make, "CartPole-v1")] * 2)
    envs = ty.GymnasiumVectorEnv(vector, 2, label="pole")
    assert envs.unwrapped is vector and envs.games == vector.envs
    assert envs.get_attr("gravity") == (9.8, 9.8) and not hasattr(envs, "nothing")
    twin = pickle.loads(pickle.dumps(envs))
    assert_equal(twin.reset(seed=1), envs.reset(seed=1))
    twin.close()
    envs.close()
    assert vector.closed and [trial.actors[0].label for trial in commit()] == ["pole"] * 4
    assert commit()[0].environment == "gymnasium:CartPole-v1"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"others": ["random"]}, "no `others`"),
        ({"orchestrator": "127.0.0.1:1"}, "no `orchestrator`"),
        ({"inline": False}, "inline=False"),
        ({"forfeit_reward": 0}, "no `forfeit_reward`"),
        ({"seat": "x"}, "only the seat 'agent'"),
        ({"num_envs": 3}, "the vector has 4 copies"),
        ({"record": 2}, "from 0 to 1"),
        ({"target": "tictactoe"}, "give num_envs"),
        ({"target": lambda: gymnasium.make("CartPole-v1")}, "give num_envs"),
        ({"target": lambda: SyncVectorEnv([lambda: Noise(spaces.Sequence(spaces.Discrete(2)))])}, "Sequence space"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ty.InputError, match=cause):
        ty.GymnasiumVectorEnv(**{"target": cartpoles(), **arguments})


def test_an_action_that_cannot_be_played_leaves_the_episodes_as_they_were():
    direct = Witness(noise("discrete", end_chance=0.4))
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        with pytest.raises(ty.ContractError, match="call reset first"):
            envs.step([0, 0, 0])
        envs.reset(seed=0)
        for actions, cause in [
            ([0, 300, 0], "'agent' in copy 1: 300 is not from -100 to 299"),
            ([0.5, 0, 0], "copy 0.*expected an integer"),
            ([0, 0], "not a batch of Discrete.*expected 3"),
            (dict.fromkeys("abc"), "not a batch"),
        ]:
            with pytest.raises(ty.InputError, match=cause):
                envs.step(actions)
        with pytest.raises(ty.InputError, match="reset_mask is an array of 3 booleans"):
            envs.reset(options={"reset_mask": np.array([0, 1])})
        for _ in range(10):
            envs.step(np.where(direct.is_over, 10**6, 1))  # an action that is ignored may be anything
    assert assert_recorded(direct) > 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            (0, lambda batch: batch[:, :2]),
            r"observation for 'agent' in copy 0: array\(.*cannot be in Box.*shape \(4,\)",
        ),
        ((0, lambda batch: [*batch[:3], "fell"]), "observation for 'agent' in copy 3: 'fell' cannot be in Box"),
        ((0, lambda batch: batch[:3]), "not a batch of Box.*expected 4 values"),
        ((1, lambda _: np.array([1, 1, np.nan, 1])), "reward for 'agent' in copy 2 must be a finite number, not nan"),
        ((1, lambda _: [1, None, 1, 1]), "reward for 'agent' in copy 1 must be a finite number, not None"),
        ((1, lambda _: np.ones((4, 2))), r"shape \(4, 2\).*has no reward_space.*vector rewards"),
        ((2, lambda _: False), "terminations for 'agent': False is not a batch"),
        ((4, lambda _: None), "infos for 'agent': None"),
        ((4, lambda _: 1 / 0), "ZeroDivisionError"),
    ],
)
def test_a_vector_that_breaks_its_api_is_told_how_and_its_trials_fail(change, cause):
    vector = Changed(cartpoles())
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        envs.reset(seed=0)
        play(envs, 2)
        vector.change = change
        with pytest.raises(ty.Error, match=cause):
            play(envs, 1)
        with pytest.raises(ty.ContractError, match="call reset"):
            play(envs, 1)
        with pytest.raises(ty.ContractError, match="reset all"):
            envs.reset(options={"reset_mask": np.arange(4) == 0})
        vector.change = None
        envs.reset()
        play(envs, 1)
    ends = [(trial.end.reason, trial.ticks) for trial in commit()]
    assert ends == [("environment_failed", 2)] * 4 + [("terminated", 1)] * 4


@pytest.mark.parametrize(("declared", "cause"), [(None, "set its metadata"), (SAME_STEP, "no 'final_obs'")])
def test_a_mode_that_is_not_the_vectors_own_is_refused(declared, cause):
    vector = Changed(noise(mode=NEXT_STEP if declared else SAME_STEP, end_chance=1))
    vector.metadata = {"autoreset_mode": declared} if declared else {"render_fps": 1}
    if not declared:
        vector = type("Foreign", (), {name: getattr(vector, name) for name in dir(vector) if name[0] != "_"})()
        vector.unwrapped = vector
    with closing(ty.GymnasiumVectorEnv(vector)) as envs, pytest.raises(ty.Error, match=cause):
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())


def test_ctrl_c_in_a_step_interrupts_its_episodes():
    vector = Changed(cartpoles())
    with closing(ty.GymnasiumVectorEnv(vector)) as envs:
        envs.reset(seed=0)
        play(envs, 2)
        vector.change = 0, lambda _: signal.default_int_handler(signal.SIGINT, None)
        with pytest.raises(KeyboardInterrupt):
            play(envs, 1)
    assert [(trial.end.reason, trial.ticks) for trial in commit()] == [("interrupted", 2)] * 4


def test_a_copy_whose_trial_is_terminated_plays_on_in_a_new_trial():
    direct = Witness(noise(count=2, end_chance=0))
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
        first = commit()[0]
        assert first.state == "running" and first.ticks == 1
        with ty.embedded() as client:
            client.terminate(first.id)
            assert client.trial(first.id).result().end.reason == "terminated"
        envs.step(envs.action_space.sample())
    (before, after), (other,) = recorded(2)
    (played,) = direct.played[0]
    assert after.trial.info["continues"] == before.trial.id and other.trial.ticks == 2
    assert_equal(list(after.observations), played.observations[1:])
    assert_equal(after.infos, played.infos[1:])
    assert [*before.rewards, *after.rewards] == played.rewards


def test_memory_is_bounded_when_episodes_never_end_and_keys_never_repeat(store):
    class Endless(Noise):
        tick = 0

        def step(self, action):
            self.tick += 1
            return np.zeros(2**15, np.uint8), 1, False, False, {f"key{self.tick}": np.zeros(2**10)}

    game = Endless(spaces.Box(0, 1, (2**15,), np.uint8))
    game.action_space = spaces.Discrete(2)
    with closing(ty.GymnasiumVectorEnv(SyncVectorEnv([lambda: game]))) as envs:
        envs.reset(seed=0)
        book = envs._given._book
        for _ in range(80):
            play(envs, 10)
            assert sum(frame.size for frame in [*book._news, *book._waiting]) < 3 * recording.COMMIT_BYTES
        assert query(store, "SELECT count(*) FROM parts") != [(0,)]
    (episode,) = ty.episodes()
    assert [list(info) for info in episode.infos[1:]] == [[f"key{tick}"] for tick in range(1, 801)]


def test_a_store_that_fails_raises_in_the_trainer_and_loses_nothing():
    direct = Witness(cartpoles())
    with closing(ty.GymnasiumVectorEnv(direct)) as envs:
        envs.reset(seed=0)
        play(envs, 30)
        shared = envs._given._book.recording
        transactions = shared._store.writer._transactions
        transactions.refuse("its disk is full")
        with pytest.raises(ty.StoreError):
            play(envs, 1)
            shared.flush()
        with pytest.raises(ty.StoreError, match="disk is full"):
            play(envs, 1)
        transactions.refuse("")
        play(envs, 30)
    assert assert_recorded(direct) > 4


PROGRAM = """
import os, signal, gymnasium, numpy as np, trialyard as ty
envs = ty.GymnasiumVectorEnv(gymnasium.make_vec("CartPole-v1", 4))
def play(steps):
    envs.reset(seed=0)
    return sum(envs.step(np.zeros(4, int))[2].sum() for _ in range(steps))
"""


@pytest.mark.parametrize(
    ("ending", "reason"), [("", "terminated"), ("os.kill(os.getpid(), signal.SIGTERM)", "interrupted")]
)
def test_a_program_that_never_closes_its_vector_ends_with_its_trials_stored(ending, reason):
    python("-c", f"{PROGRAM}play(3)\n{ending}")
    assert [(trial.end.reason, trial.ticks) for trial in commit()] == [(reason, 3)] * 4


def test_a_forked_child_commits_each_episode_as_it_ends():
    code = """
play(3)
if not os.fork():
    try:
        envs.step(np.zeros(4, int))
    except ty.UnreachableError:
        print(play(25), flush=True)
    os._exit(0)
os.wait()
"""
    ended = int(python("-c", PROGRAM + code).stdout)
    reasons = [trial.end.reason for trial in commit()]
    assert reasons.count("completed") == ended >= 8 and reasons.count("terminated") == 4
