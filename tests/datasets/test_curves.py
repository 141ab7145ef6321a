"""Learning curves, from real bridges, and from made-up results where times and ends must be exact."""

import csv
import importlib.util
import random
import re
import sqlite3
import statistics
import sys
from contextlib import closing

import gymnasium
import mo_gymnasium
import numpy as np
import pytest
from commands import json_lines, trialyard
from gymnasium.vector import AutoresetMode
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from objective_games import Paid
from small_games import Shifts

import trialyard as ty
from trialyard import pb
from trialyard.store.base import WholeTrials
from trialyard.store.lineups import lineup_of
from trialyard.store.opening import open_store

CARTPOLE = "gymnasium:CartPole-v1"
EPOCH = 1_700_000_000


def play(env, episodes, seed=0):
    """Plays at random, closes the bridge, and returns each episode's return, length and outcome."""
    rng = random.Random(seed)
    played = []
    for episode in range(episodes):
        _, info = env.reset(seed=seed + episode)
        rewards = []
        while "end_reason" not in info:
            _, reward, _, _, info = env.step(rng.choice(env.action_masks().nonzero()[0]))
            rewards.append(reward)
        played.append((sum(rewards), len(rewards), info["outcome"]))
    env.close()
    return played


def seat(total_reward=0.0, answers=10, **fields):
    fields = {"name": "me", "label": "learner", "implementation": "_BridgeActor", **fields}
    return pb.ActorInfo(total_reward=total_reward, answers=answers, **fields)


def end(reason, **fields):
    return pb.End(reason=f"END_REASON_{reason.upper()}", **fields)


@pytest.fixture
def add(store):
    """Stores a made-up result. By default it lasts for a second, and follows the one before."""
    ids = []

    def add(*seats, bridge="a", during=None, **fields):
        started, ended = during or (len(ids), len(ids) + 1)
        ids.append(f"{bridge * 16}-{len(ids):08}")
        fields = {"id": ids[-1], "environment": "game", "end": end("completed"), **fields}
        info = pb.TrialInfo(
            state="TRIAL_STATE_ENDED", actors=seats, started_at=EPOCH + started, ended_at=EPOCH + ended, **fields
        )
        whole = WholeTrials(
            ("spec", b""),
            list(info.properties.items()),
            ids=[info.id],
            params=[b""],
            infos=[info.SerializeToString()],
            records=[b""],
            reasons=[info.end.reason],
            lineups=[lineup_of(info)],
        )
        opened.writer.add_whole([whole])
        return info.id

    with closing(open_store(store)) as opened:
        yield add


def returns(curve):
    return [point.mean_return for point in curve.points]


@pytest.mark.parametrize(("game", "others"), [(CARTPOLE, []), ("tictactoe", ["random"])])
def test_a_curve_has_what_the_trainer_saw_though_few_records_are_kept(game, others):
    played = play(ty.GymnasiumEnv(game, others=others, label="learner", record=0.01), 60)
    (curve,) = ty.curves(points=4)
    assert (curve.label, curve.episodes, curve.left_out, len(curve.points)) == ("learner", 60, {}, 4)
    assert curve.steps == sum(length for _, length, _ in played)
    done = 0
    for number, point in enumerate(curve.points, 1):
        totals, lengths, outcomes = zip(*played[done : done + point.episodes], strict=True)
        assert point.first_trial == f"{curve.training_run}-{done:08}"
        done += point.episodes
        assert point.last_trial == f"{curve.training_run}-{done - 1:08}"
        assert point.steps == sum(length for _, length, _ in played[:done])
        assert point.steps <= curve.steps * number / 4 < point.steps + (played[done][1] if done < 60 else 1)
        assert (point.mean_return, point.std_return) == pytest.approx(
            (statistics.fmean(totals), statistics.stdev(totals))
        )
        assert (point.min_return, point.max_return) == (min(totals), max(totals))
        assert point.mean_length == statistics.fmean(lengths)
        assert point.win_rate == (outcomes.count("win") / len(outcomes) if others else None)


SEA = "deep-sea-treasure-v0"
VECTORS = {
    "numpy": lambda: (gymnasium.make_vec("CartPole-v1", 8, max_episode_steps=20),),
    "same step": lambda: (gymnasium.make_vec("CartPole-v1", 8, "sync", {"autoreset_mode": AutoresetMode.SAME_STEP}),),
    "objectives": lambda: (MOSyncVectorEnv([lambda: mo_gymnasium.make(SEA)] * 8),),
    "objectives by name": lambda: (f"gymnasium:mo_gymnasium:{SEA}", 8),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", VECTORS)
def test_a_vectors_curve_has_what_its_trainer_saw_with_the_objectives_summed(kind):
    finished = []
    returns = np.zeros(8)
    lengths = np.zeros(8, int)
    is_playing = np.ones(8, bool)
    with closing(ty.GymnasiumVectorEnv(*VECTORS[kind](), record=0.1)) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        for _ in range(70):
            _, rewards, terminated, truncated, _ = envs.step(envs.action_space.sample())
            returns += rewards.reshape(8, -1).sum(axis=1, dtype=float)
            lengths += is_playing
            is_over = terminated | truncated
            finished += zip(returns[is_over].tolist(), lengths[is_over].tolist(), strict=True)
            returns[is_over] = lengths[is_over] = 0
            is_playing = ~is_over | (kind == "same step")
    (curve,) = json_lines(trialyard("curve", "--json", "--points", 4))
    assert curve["steps"] == sum(length for _, length in finished) + lengths.sum()
    assert curve["left_out"] == {"terminated": np.count_nonzero(lengths)}
    assert curve["episodes"] == len(finished) > 15 and len(curve["points"]) == 4
    (point,) = ty.curves(points=1)[0].points
    totals, steps = zip(*finished, strict=True)
    assert (point.mean_return, point.std_return, point.mean_length) == pytest.approx(
        (statistics.mean(totals), statistics.stdev(totals), statistics.mean(steps))
    )
    assert (point.min_return, point.max_return, point.win_rate) == (min(totals), max(totals), None)


def test_two_vectors_in_turn_are_two_runs():
    for _ in range(2):
        with closing(ty.GymnasiumVectorEnv(gymnasium.make_vec("CartPole-v1", 4))) as envs:
            envs.reset(seed=0)
            envs.step(np.zeros(4, int))
    assert [curve.steps for curve in ty.curves()] == [4, 4]


def test_the_rest_of_a_vectors_episode_whose_trial_was_terminated_counts_only_as_steps():
    with closing(ty.GymnasiumVectorEnv(gymnasium.vector.SyncVectorEnv([lambda: Paid([-1] * 4, None)]))) as envs:
        envs.reset()
        for step in range(9):
            envs.step([0])
            if step == 2:
                with ty.embedded() as client:
                    client.terminate(client.list()[0].id)
    (curve,) = ty.curves(points=1)
    (point,) = curve.points
    assert (point.mean_return, point.mean_length) == (-4, 4)
    assert (curve.steps, curve.episodes, curve.left_out) == (8, 1, {"terminated": 2})


def test_a_script_that_is_started_twice_has_two_curves_unless_they_are_joined():
    runs = [play(ty.GymnasiumEnv(CARTPOLE), count) for count in (3, 5)]
    first, second = ty.curves()
    assert [first.steps, second.steps] == [sum(length for _, length, _ in run) for run in runs]
    (joined,) = ty.curves(join=True)
    assert (joined.episodes, joined.training_run, joined.bridges) == (8, None, first.bridges + second.bridges)


def test_a_vector_of_bridges_is_one_run_and_a_bridge_that_steps_later_is_another():
    later = ty.GymnasiumEnv(CARTPOLE)
    later.reset(seed=0)  # as a script seeds the environment that it will evaluate in
    envs = gymnasium.vector.SyncVectorEnv([lambda: ty.GymnasiumEnv(CARTPOLE)] * 3)
    envs.reset(seed=0)
    for _ in range(25):
        envs.step([0, 0, 0])
    play(later, 2)
    envs.close()
    assert [len(curve.bridges) for curve in ty.curves()] == [3, 1]


def test_a_run_that_starts_while_another_goes_on_is_apart(add):
    for start in range(6):
        add(seat(start), during=(start, start + 1))
    for start in range(3, 6):
        add(seat(start - 3), bridge="b", during=(start, start + 1))
    assert [returns(curve) for curve in ty.curves()] == [[0, 1, 2, 3, 4, 5], [0, 1, 2]]


def test_a_vector_of_bridges_stays_one_run_where_the_game_deals_the_teams(add):
    for start, bridge, team in [(0, "a", "red"), (0, "b", "blue"), (1, "a", "blue"), (1, "b", "red")]:
        add(seat(team=team), bridge=bridge, during=(start, start + 1))
    assert [(curve.side, curve.episodes) for curve in ty.curves()] == [("red", 2), ("blue", 2)]


def test_episodes_count_in_the_order_of_their_ends_also_when_they_are_sorted_on_disk(add, monkeypatch):
    monkeypatch.setattr("trialyard._util.disk_sort._RUN_BYTES", 1000)
    monkeypatch.setattr("trialyard.store.sqlite.reader.PAGE", 7)
    for number in random.Random(1).sample(range(30), 30):
        add(seat(number), during=(0, 1 + number / 1e5))
    (curve,) = ty.curves(points=10**6)
    assert [(point.steps, point.mean_return) for point in curve.points] == [(10 * n + 10, n) for n in range(30)]


def test_an_episode_that_a_reset_or_close_cuts_short_counts_only_as_steps():
    env = ty.GymnasiumEnv(CARTPOLE)
    env.reset(seed=0)
    env.reset(seed=0)
    env.step(0)
    ((total, length, _),) = play(env, 1)
    (curve,) = ty.curves(points=1)
    assert (curve.steps, curve.episodes, curve.left_out, returns(curve)) == (length + 1, 1, {"terminated": 1}, [total])
    assert "Counted only as steps: 1 unfinished episode (1 terminated)" in trialyard("curve").stdout


@pytest.mark.parametrize("inline", [True, False])
def test_a_seat_that_has_left_counts_though_the_others_game_is_cut_short(inline):
    with closing(ty.ParallelEnv(Shifts, inline=inline)) as env:
        env.reset(seed=0)
        paid = [env.step(dict.fromkeys(env.agents, 1))[1]["early"] for _ in range(2)]
        assert "early" not in env.agents
    curves = {curve.side: curve for curve in ty.curves(points=1)}
    assert (curves["early"].left_out, returns(curves["early"])) == ({}, [sum(paid)])
    assert (curves["tired"].episodes, curves["tired"].left_out) == (0, {"terminated": 1})


@pytest.mark.parametrize(
    ("ending", "dropped", "left_out", "forfeits"),
    [
        (end("truncated"), None, {}, 0),
        (end("forfeit", actor="me"), None, {}, 1),
        (end("actor_failed", actor="me"), None, {}, 1),
        (end("actor_timeout", actor="me"), None, {}, 1),
        (end("actor_failed", actor="me", scored=True), None, {}, 0),
        (end("forfeit", actor="other"), None, {}, 0),
        (end("actor_failed", actor="other"), None, {"actor_failed": 1}, 0),
        (end("interrupted"), None, {"interrupted": 1}, 0),
        (end("environment_failed"), None, {"environment_failed": 1}, 0),
        (end("completed"), end("unreachable", actor="me"), {"unreachable": 1}, 0),
        (end("terminated"), end("forfeit", actor="me"), {}, 1),
    ],
)
def test_a_seats_own_fault_counts_and_what_is_not_its_doing_does_not(add, ending, dropped, left_out, forfeits):
    add(seat(4, outcome="OUTCOME_WIN"))
    add(seat(-2, dropped=dropped), end=ending)
    (curve,) = ty.curves(points=1)
    assert (curve.steps, curve.left_out, curve.forfeits) == (20, left_out, forfeits)
    assert (returns(curve), curve.points[0].win_rate) == (([4], 1) if left_out else ([1], 0.5))


def test_a_curve_with_no_finished_episode_or_no_step_is_shown(add):
    add(seat(), end=end("terminated"))
    add(seat(-1, answers=0), end=end("forfeit", actor="me"), bridge="b")
    assert [returns(curve) for curve in ty.curves()] == [[None], [-1]]
    assert "Counted with what they earned: 1 forfeit" in trialyard("curve").stdout


def test_self_play_has_a_curve_for_each_side():
    env = ty.AECEnv("pettingzoo:tictactoe_v3", label="self")
    env.reset(seed=0)
    for _ in env.agent_iter():
        observation, _, terminated, _, _ = env.last()
        env.step(None if terminated else observation["action_mask"].argmax())
    env.close()
    seen = [(curve.side, curve.steps, returns(curve)) for curve in ty.curves()]
    assert seen == [("player_1", 4, [1]), ("player_2", 3, [-1])]


def test_games_labels_and_teams_are_never_mixed_and_a_team_is_one_curve(add):
    team = [seat(1, 2, name="a", team="red"), seat(3, 4, name="b", team="red")]
    add(*team, seat(-5, name="c", team="blue"), seat(name="judge", observer=True))
    add(seat(7), environment="another")
    add(seat(8, label="rival"))
    seen = [(curve.game, curve.label, curve.side, curve.steps, *returns(curve)) for curve in ty.curves(join=True)]
    assert seen == [
        ("game", "learner", "red", 6, 2),
        ("game", "learner", "blue", 10, -5),
        ("another", "learner", "me", 10, 7),
        ("game", "rival", "me", 10, 8),
    ]
    assert ty.curves()[0].points[0].mean_length == 3


def test_a_property_parts_curves_and_filters_choose_seats(add):
    add(seat(1, outcome="OUTCOME_WIN"), seat(-1, name="you", outcome="OUTCOME_LOSS"), properties={"rate": "0.1"})
    add(seat(2, outcome="OUTCOME_LOSS"), properties={"rate": "0.2", "run": "cup"})
    add(seat(3, outcome="OUTCOME_WIN"))
    parted = [(curve.properties, returns(curve)) for curve in ty.curves(by="rate", actor="me")]
    assert parted == [({"rate": "0.1"}, [1]), ({"rate": "0.2"}, [2]), ({}, [3])]
    for options, expected in {
        "--outcome win": [[1, 3]],
        "--failed": [[2], [-1]],
        "--run cup": [[2]],
        "--property rate=0.1 --actor you": [[-1]],
        "--game another": [],
    }.items():
        printed = json_lines(trialyard("curve", "--json", *options.split()))
        assert sorted([point["mean_return"] for point in one["points"]] for one in printed) == sorted(expected)


def test_other_actors_have_curves_only_by_name_and_forks_have_none():
    trialyard("run", "tictactoe", "--actor", "random", "--actor", "minimax", "--trials", 3, "--id", "a")
    trialyard("fork", "a-0", "--tick", 2)
    assert trialyard("curve").stdout.startswith("No episodes.")
    (curve,) = ty.curves(actor="minimax")
    assert (curve.side, curve.episodes, curve.bridges) == ("o", 3, ())
    assert "may be of several training runs" in trialyard("curve", "--actor", "minimax").stdout


def test_an_orchestrator_gives_the_same_curves(add, spawn):
    add(seat(1))
    add(seat(2))
    address = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening")
    port = re.search(r"127\.0\.0\.1:(\d+)", address)[1]
    printed = json_lines(trialyard("curve", "--json", "--orchestrator", f"127.0.0.1:{port}"))
    assert printed == [curve.to_json() for curve in ty.curves()] != []


def test_a_damaged_trial_is_named_and_left_out(add, store, caplog):
    ids = [add(seat(number)) for number in range(3)]
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE trials SET checksum = 1 WHERE id = ?", [ids[1]])
    assert returns(ty.curves()[0]) == [0, 2]
    assert ids[1] in caplog.text


def test_the_table_has_a_row_and_a_bar_for_each_point_of_the_latest_curves(add):
    add(seat(label="early"))
    for total in (0, 0, 0, 10, 10, 10):
        add(seat(total, label="a\x1b[2J\nb", outcome="OUTCOME_WIN" if total else "OUTCOME_LOSS"), bridge="b")
    heading, *lines = trialyard("curve", "--points", 3, "--limit", 1).stdout.splitlines()
    assert heading.startswith(f"game: a\\x1b[2J b as me, training run {'b' * 16}, started 2023-11-")
    assert lines == [
        "60 steps, 6 finished episodes",
        "",
        "steps  episodes  return  std    length  wins",
        "20     2         0.00    0.000  10.0    0.0%    #",
        "40     2         5.00    7.071  10.0    50.0%   " + "#" * 15,
        "60     2         10.00   0.000  10.0    100.0%  " + "#" * 30,
        "",
        "Not shown: 1 earlier curve. See --limit and --join.",
    ]


def test_returns_that_overflow_are_shown_as_they_are(add):
    for total in (1.7e308, -1.7e308, float("inf"), 1):
        add(seat(total))
    assert "inf" in trialyard("curve").stdout
    assert "nan" in trialyard("curve", "--points", 1).stdout  # the spread
    assert json_lines(trialyard("curve", "--json"))[0]["points"][2]["mean_return"] == "Infinity"


def test_csv_has_a_row_for_each_point_and_keeps_names_as_text(add, tmp_path):
    trial_id = add(seat(-1.5, label='=HYPERLINK("x"),é', name=" @me"), properties={"rate": "-1"})
    add(seat(2, label='=HYPERLINK("x"),é', name=" @me"), properties={"rate": "-1+A1"})
    assert trialyard("curve", "--by", "rate", "--csv", "a.csv", cwd=tmp_path).stdout == "Wrote 2 curves to a.csv\n"
    with open(tmp_path / "a.csv", encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["label"], first["side"]) == ('\'=HYPERLINK("x"),é', "' @me")
    assert (first["property"], first["value"], second["value"]) == ("rate", "-1", "'-1+A1")
    assert (first["steps"], first["mean_return"], first["win_rate"], first["last_trial"]) == (
        "10",
        "-1.5",
        "",
        trial_id,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--csv", "trials.db"], "is a store"),
        (["--csv", "trials.db-wal"], "belongs to the store"),
        (["--tensorboard", "trials.db-weights"], "belongs to the store"),
        (["--csv", "no/a.csv"], "cannot write"),
        (["--tensorboard", ""], "the path is empty"),
        (["--csv", "a.csv", "--actor", "nobody"], "nothing was written"),
        (["--by", "rate"], "no trial that matches has the property 'rate'"),
        (["--by", ""], "the key of a property"),
        (["--points", "0"], "--points"),
        (["--store", "missing.db"], "there is no store"),
    ],
)
def test_bad_input_is_refused_by_name(add, tmp_path, arguments, message):
    add(seat(1))
    assert message in trialyard("curve", *arguments, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "a.csv").exists()
    assert returns(ty.curves()[0]) == [1]


@pytest.mark.parametrize("points", [0, 2.5, True, "3"])
def test_points_are_a_whole_number(add, points):
    with pytest.raises(ty.InputError, match="points is a whole number"):
        ty.curves(points=points)


def test_event_files_stay_in_their_folder_and_replace_only_their_own(add, tmp_path, need):
    need(importlib.util.find_spec("tensorboardX"), "the extra tensorboard")
    labels = ["../../up", "a/b", "a_b", "A_B", "..", "長" * 300]
    for label in labels:
        add(seat(label=label), environment="..")
    trialyard("curve", "--tensorboard", "s3:logs", cwd=tmp_path)
    folders = [path.parent for path in tmp_path.rglob("*tfevents*")]
    assert {folder.parent for folder in folders} == {tmp_path / "s3:logs/_"}
    assert len({folder.name.lower() for folder in folders}) == len(labels)
    (folders[0] / "events.out.tfevents.1.host").write_text("the trainer's own")
    for _ in range(3):
        trialyard("curve", "--tensorboard", "s3:logs", cwd=tmp_path)
    assert (folders[0] / "events.out.tfevents.1.host").read_text() == "the trainer's own"
    assert [bool(path.stat().st_size) for path in sorted(folders[1].iterdir())] == [False, True]
    (tmp_path / "file").touch()
    assert "cannot write" in trialyard("curve", "--tensorboard", "file", cwd=tmp_path, status=2).stderr


def test_a_missing_extra_is_named(add, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorboardX", raising=False)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert "trialyard[tensorboard]" in trialyard("curve", "--tensorboard", tmp_path / "logs", status=2).stderr


def test_tensorboard_reads_each_point_once_as_a_run_grows(add, tmp_path, need):
    need(importlib.util.find_spec("tensorboardX"), "the extra tensorboard")
    reading = pytest.importorskip("tensorboard.backend.event_processing.event_multiplexer")

    def written(reader):
        trialyard("curve", "--tensorboard", tmp_path / "logs", "--points", 2)
        reader.AddRunsFromDirectory(str(tmp_path / "logs")).Reload()
        scalars = [reader.Scalars(run, "return/mean") for run in reader.Runs()]
        return sorted([(one.step, one.wall_time - EPOCH, one.value) for one in run] for run in scalars)

    running = reading.EventMultiplexer()
    add(seat(1))
    add(seat(2))
    assert written(running) == written(running) == [[(10, 1, 1), (20, 2, 2)]]
    add(seat(3))
    add(seat(4))
    add(seat(9, answers=50), bridge="b")
    expected = [[(20, 2, 1.5), (40, 4, 3.5)], [(50, 5, 9)]]
    assert written(running) == written(reading.EventMultiplexer()) == expected
