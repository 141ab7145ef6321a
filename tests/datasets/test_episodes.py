"""Episodes as arrays, which must agree with decisions, and Minari's datasets."""

import itertools
import re
from contextlib import closing

import gymnasium
import minari
import numpy as np
import pytest
from commands import trialyard
from gymnasium import spaces
from helpers import seat
from same_values import assert_same
from small_games import Curriculum, Dials, Rounds, Shifts
from stores import query

import trialyard as ty

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Frames(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 255, (100, 100, 3), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.np_random.integers(256, size=(100, 100, 3), dtype=np.uint8), 1, False, False, {}


class Erratic(ty.Actor):
    def act(self, turn):
        if (draw := turn.rng.random()) < 0.15:
            raise ty.Forfeit
        return ty.Unreadable("?") if draw < 0.3 else turn.seat.action_space.sample(turn.rng)


GAMES = {
    "cartpole": lambda: ty.game("gymnasium:CartPole-v1"),
    "blackjack": lambda: ty.game("gymnasium:Blackjack-v1"),
    "taxi": lambda: ty.game("gymnasium:Taxi-v4").replace(max_steps=30),
    "frames": lambda: ty.game(Frames).replace(max_steps=40),
    "curriculum": lambda: ty.game(Curriculum),
    "dials": lambda: ty.game(Dials),
    "shifts": lambda: ty.game(Shifts),
    "rounds": lambda: ty.game(Rounds, pays="last"),
    "connect four": lambda: ty.game("pettingzoo:connect_four"),
    "erratic": lambda: ty.game("tictactoe").with_actors(Erratic, Erratic).replace(forfeit_reward=-3),
    "dropped": lambda: seat(ty.game(Shifts).with_actors(None, Erratic), "tired", optional=True, default_action=0),
    "hanoi": lambda: ty.game("hanoi", disks=4).replace(max_steps=25),
}


def play(params, count=6):
    with ty.embedded(inline=True) as client:
        return list(client.run(params.replace(seed=1, id="t").series(count)))


def row(stacked, index):
    if isinstance(stacked, dict):
        return {key: row(member, index) for key, member in stacked.items()}
    return tuple(row(member, index) for member in stacked) if isinstance(stacked, tuple) else stacked[index]


@pytest.mark.parametrize("name", GAMES)
def test_episodes_are_the_decisions_stacked(name):
    play(params := GAMES[name]())
    decisions = sorted(ty.decisions(), key=(owner := lambda one: (one.trial.id, one.actor.name)))
    groups = [list(group) for _, group in itertools.groupby(decisions, owner)]
    assert groups
    for episode, own in zip(sorted(ty.episodes(), key=owner), groups, strict=True):
        mapping = ty.ArrayMapping(params, episode.actor.name)
        assert (owner(episode), episode.seed) == (owner(own[0]), own[0].trial.seed)
        for index, seen in enumerate([*(one.observation for one in own), own[-1].next_observation]):
            assert_same(row(episode.observations, index), mapping.observation_to_array(seen))
        assert_same(episode.actions, np.array([mapping.action_to_array(one.action) for one in own]))
        for field, stacked in {
            "reward": episode.rewards,
            "terminated": episode.terminations,
            "truncated": episode.truncations,
        }.items():
            assert stacked.tolist() == [getattr(one, field) for one in own]
        for one, info in zip(own, episode.infos[1:], strict=True):
            assert_same({key: one.info[key] for key in info}, info)
        assert name != "curriculum" or episode.infos[-1]["is_success"]


def test_episodes_come_from_a_remote_orchestrator_and_a_damaged_one_is_named(store, spawn, caplog):
    play(ty.game(Curriculum), 3)
    query(store, "UPDATE parts SET record = x'ffff' WHERE trial = 2")
    address = re.search(r"on (\S+),", spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening"))[1]
    assert [episode.trial.id for episode in ty.episodes(orchestrator=address)] == ["t-0", "t-2"]
    assert "'t-1' is damaged" in caplog.text


@pytest.mark.parametrize("name", ["cartpole", "blackjack", "taxi", "frames", "connect four", "hanoi"])
def test_minari_loads_what_was_played(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    play(GAMES[name](), 3)
    steps = ty.export(tmp_path / "mine/random-v0", format="minari")
    dataset = minari.load_dataset("mine/random-v0")
    assert (dataset.spec.dataset_id, dataset.total_steps) == ("mine/random-v0", steps)
    for theirs, ours in zip(dataset, ty.episodes(), strict=True):
        for field in ("observations", "actions", "rewards", "terminations", "truncations"):
            assert_same(getattr(theirs, field), getattr(ours, field))
        assert name != "taxi" or theirs.infos["action_mask"].shape == (31, 6)
    if name == "cartpole":
        seed = next(iter(dataset.storage.get_episode_metadata([0])))["seed"]
        assert_same(dataset.recover_environment().reset(seed=seed)[0], dataset[0].observations[0])


def test_minari_from_the_command_line_says_what_it_cannot_hold(tmp_path):
    with closing(ty.GymnasiumEnv(Curriculum)) as env:
        for seed in (4, None):
            env.reset(seed=seed)
            env.step(0)
    assert [episode.seed for episode in ty.episodes()] == [4, None]
    done = trialyard("export", folder := tmp_path / "out/first", "--format", "minari")
    assert "Wrote 2 rows" in done.stdout and "options, seed. " in done.stderr
    infos = minari.MinariDataset(folder / "data")[0].infos
    assert infos["speed"][1:].tolist() == [1] and infos["path"][1:].tolist() == [[0]]
    assert minari.MinariDataset(folder / "data").spec.total_episodes == 2
    assert "there already" in trialyard("export", folder, "--format", "minari", status=2).stderr
    play(ty.game(Dials))
    assert "other spaces" in trialyard("export", tmp_path / "out/mixed", "--format", "minari", status=2).stderr
    assert list(folder.parent.iterdir()) == [folder]
