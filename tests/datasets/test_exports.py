"""An export says what the record says, or is refused."""

import contextlib
import json

import gymnasium
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import TABLE, TIMEOUT, Action, Observation, One, Table, overrun, seat
from records import lines, record

import trialyard as ty


class Informative(Table):
    def reset(self, trial):
        step = super().reset(trial)
        step.rewards, step.info = {"alice": -1e17}, {"dealt": True}
        return step

    def step(self, actions):
        step = super().step(actions)
        step.info = {"after": self.tick}
        return step


def test_a_row_has_its_own_steps_reward_and_info_and_its_trials_config(tmp_path):
    record(TABLE.with_environment(Informative).replace(properties={"k": "v"}))
    ty.export(tmp_path / "rows.jsonl", actor="alice")
    ty.export(tmp_path / "rows.parquet", actor="alice")
    names = ("info", "config", "properties")
    expected = [(1, {"after": tick}, {"ticks": 3}, {"k": "v"}) for tick in (1, 2, 3)]
    assert [(row["reward"], *map(row.get, names)) for row in lines(tmp_path / "rows.jsonl")] == expected
    rows = pq.read_table(tmp_path / "rows.parquet").to_pylist()
    assert [(row["reward"], *(json.loads(row[name]) for name in names)) for row in rows] == expected


@pytest.mark.parametrize(
    ("trouble", "end"), [(KeyError(), (True, False)), (ty.Unavailable(), (False, True)), (None, (True, False))]
)
@pytest.mark.parametrize("default", [None, {"number": 7}])
def test_the_last_row_of_a_seat_that_stops_playing_has_an_end(trouble, end, default):
    class Leaving(ty.Actor):
        def act(self, turn):
            if turn.tick >= 2 and trouble:
                raise trouble
            return Action(number=2) if turn.tick < 2 else overrun()

    params = TABLE.with_config(ticks=4).with_actors(Leaving)
    record(seat(params, "alice", optional=True, default_action=default, response_timeout=TIMEOUT))
    rows = [(d.reward, d.next_observation.tick, d.terminated, d.truncated) for d in ty.decisions(actor="alice")]
    if default:  # with which the seat plays the game out
        assert rows == [(2, 1, False, False), (2, 2, False, False), (7, 3, False, False), (7, 4, True, False)]
    else:
        assert rows == [(2, 1, False, False), (2, 4, *end)]


class FlakyOnce(One):
    def act(self, turn):
        if turn.tick == 2 and turn.seat.trial_id.endswith("-0"):
            raise ty.Unavailable("down")
        return Action(number=2)


def test_only_the_tries_that_counted_are_exported_whatever_the_filter():
    actors = ["flaky=test_exports:FlakyOnce?optional=true", "helpers:One"]
    report = ty.evaluate(TABLE, actors, trials=200, stop_early=True, concurrency=64, versus=True, name="cup")
    with ty.embedded() as client:
        assert len(client.list()) > 2 * report.trials
    for wanted in ({}, {"run": "cup"}, {"actor": "flaky", "outcome": "win"}):
        exported = {decision.trial.id for decision in ty.decisions(**wanted)}
        assert len(exported) == report.trials and all(one.endswith("-1") for one in exported)


@pytest.mark.parametrize("victim", ["t-0", "t-1", "t-1100"])
def test_a_deletion_while_a_dataset_is_read_fails_it(victim):
    class Long(Table):
        def observe(self):
            return {"alice": Observation(secret="x" * 300_000)}

    long = TABLE.with_environment(Long).with_config(ticks=80).replace(id="t-0")
    record(long, list(TABLE.replace(id="t").series(1101))[1:])
    with contextlib.closing(ty.decisions()) as found:
        next(found)
        with ty.embedded() as client:
            client.delete(victim)
        with pytest.raises(ty.NotFoundError, match=f"'{victim}'"):
            for _ in found:
                pass


def test_a_trial_that_ends_while_a_dataset_is_read_is_not_in_it():
    record(list(TABLE.series(1001)))
    with contextlib.closing(ty.decisions(actor="alice")) as found:
        next(found)
        record(TABLE)
        assert len(list(found)) == 3 * 1001 - 1


class Loose(gymnasium.Env):
    """Its observations are not of its space's dtype."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, declared, value):
        self.observation_space = gymnasium.spaces.Dict(it=gymnasium.spaces.Box(0, 9, (2, 3), declared))
        self.seen = {"it": np.arange(6).reshape(2, 3) * value}

    def reset(self, seed):
        return self.seen, {}

    def step(self, action):
        return self.seen, 0, True, False, {}


@pytest.mark.parametrize(
    ("declared", "value", "fits"),
    [("float32", 0.5, True), ("float32", 0.1, False), ("uint8", 2, True), ("uint8", -1, False), ("int8", 0.5, False)],
)
def test_an_array_is_written_exactly_or_refused_by_name(tmp_path, declared, value, fits):
    record(ty.game("gymnasium:test_exports:Loose", declared=declared, value=value).replace(id="loose"))
    path, expected = tmp_path / "rows.parquet", Loose(declared, value).seen["it"]
    if fits:
        ty.export(path)
        assert pq.read_table(path)["observation"].to_pylist() == [{"it": expected.tolist()}]
    else:
        with pytest.raises(ty.InputError, match=r"observation of 'agent' at tick 0 of trial 'loose'.*\['it'\]"):
            ty.export(path)
        assert not list(tmp_path.glob("*rows*"))
    ty.export(path, arrays="bytes")
    array = pq.read_table(path)["observation"].to_pylist()[0]["it"]
    assert np.array_equal(np.frombuffer(array["data"], array["dtype"]).reshape(array["shape"]), expected)
