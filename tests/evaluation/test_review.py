"""`trialyard review`."""

import functools
import json

import pytest
from commands import json_lines, trialyard
from dice_games import SeededDice

import trialyard as ty
from trialyard.client.client import session_of
from trialyard.client.forks import Forks
from trialyard.evaluation.review.runner import recorded_review, review, usual_seat

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@functools.cache
def value_for_x(cells):
    """By minimax, of the cells that have been played in turn."""
    for value, own in ((1, cells[0::2]), (0, cells[1::2])):
        if any(set(line) <= set(own) for line in LINES):
            return value
    values = [value_for_x((*cells, cell)) for cell in range(9) if cell not in cells]
    return (min if len(cells) % 2 else max)(values, default=0.5)


def test_it_finds_the_losing_move_of_tic_tac_toe_and_its_forks_feed_the_preference_export(tmp_path):
    with ty.embedded() as client:
        games = client.run(ty.game("tictactoe").with_actors("random", "minimax").replace(seed=1).series(20))
        lost = max((one for one in games if one.actor("x").outcome == "loss"), key=lambda one: (one.ticks, one.seed))
        cells = tuple(move.cell - 1 for tick in client.trial(lost.id).history() for move in tick.actions.values())
    (found,) = json_lines(trialyard("review", lost.id, "--actor", "minimax", "--forks", 3, "--json"))
    expected = [(value_for_x(cells[:tick]), value_for_x(cells[: tick + 1])) for tick in range(0, len(cells), 2)]
    assert [(move["before"]["value"], move["after"]["value"]) for move in found["moves"]] == expected
    assert (found["seat"], found["costliest"]["tick"]) == ("x", tick := 2 * expected.index((0.5, 0)))
    assert found["lost_from"] == tick
    assert ty.export(tmp_path / "pairs.jsonl", format="preference", metadata=True) == 1
    pair = json.loads((tmp_path / "pairs.jsonl").read_text())
    assert (pair["tick"], pair["rejected"][0]["content"]) == (tick, f"<Action> {cells[tick] + 1}")
    assert (set(pair["chosen_outcomes"]), set(pair["rejected_outcomes"])) == ({"draw"}, {"loss"})


def test_a_game_with_no_winner_goes_by_its_returns():
    trialyard("run", "gymnasium:CartPole-v1", "--seed", 1, "--id", "pole")
    shown = trialyard("review", "pole", "--every", 8, "--forks", 4).stdout
    assert "'agent' in trial pole: its mean return" in shown and "\n8  " in shown and "\n1  " not in shown


def test_a_game_that_does_not_repeat_itself_stops_it():
    with ty.embedded() as client:
        client.start(ty.game(SeededDice, source="none").replace(id="dice")).result()
    done = trialyard("review", "dice", "--environment", "dice_games:SeededDice", "--forks", 2, status=1)
    assert "tick 1 differs" in done.stderr


class Unsteady(ty.Actor):
    def __init__(self, crashes):
        self.crashes = crashes

    def act(self, turn):
        if (draw := turn.rng.random()) < self.crashes:
            raise RuntimeError("oops")
        if draw < 0.3:
            raise ty.Forfeit
        return "roll"


def test_crashes_are_not_counted_and_a_forfeit_does_not_give_a_game_winners():
    with ty.embedded() as client:
        client.start(ty.game(SeededDice).replace(id="dice")).result()
    command = "review", "dice", "--environment", "dice_games:SeededDice", "--forks", 10, "--actor"
    (found,) = json_lines(trialyard(*command, "test_review:Unsteady?crashes=0.1", "--json"))
    assert found["by_return"] and found["moves"][0]["before"]["forks"] < 10
    assert "no move has forks" in trialyard(*command, "test_review:Unsteady?crashes=1", status=1).stderr


async def test_the_latest_review_is_worked_out_again_from_the_store(embedded):
    trial = await (await embedded.start(ty.game("tictactoe").replace(seed=2))).result()
    assert await recorded_review(embedded, trial) is None
    forks = await Forks.of(session_of(embedded), trial.id, {}, None)
    for seat, every in (("x", 1), ("o", 2)):
        options = {"count": 3, "every": every, "seed": None, "concurrency": 4, "progress": lambda *_: None}
        played = await review(embedded, forks, seat, **options)
        assert await recorded_review(embedded, trial) == played
    with pytest.raises(ZeroDivisionError):
        await review(embedded, forks, "x", **{**options, "progress": lambda *_: 1 / 0})
    assert await recorded_review(embedded, trial) == played  # one that was cut short does not replace it


def test_the_usual_seat_is_a_loser_that_moved():
    with ty.embedded() as client:
        games = list(client.run(ty.game("werewolf").replace(seed=1).series(20)))
    first_losers = [next(actor for actor in game.actors if actor.outcome == "loss") for game in games]
    chosen = [game.actor(usual_seat(game)) for game in games]
    assert not all(one.answers for one in first_losers) and all(one.answers and one.outcome == "loss" for one in chosen)
