"""Ways of failing that could pay, beyond those of the property test."""

import asyncio
import dataclasses
import json
from collections import Counter

import pytest
from answer_games import evaluate
from commands import json_lines, trialyard
from scored_games import Marked, marked

import trialyard as ty


class Costs(ty.TextGame):
    """Each move costs what it says. The game lasts three ticks."""

    players = range(1, 7)
    competitive = True
    forfeit_reward = -100

    def reset(self, trial):
        self.ticks, self.names = 0, [actor.name for actor in trial.actors]
        return ty.Step(dict.fromkeys(self.names, "0"))

    def step(self, actions):
        self.ticks += 1
        rewards = {name: -int(action) for name, action in actions.items()}
        return ty.Step(dict.fromkeys(self.names, str(self.ticks)), rewards=rewards, done=self.ticks == 3)


class Pays(ty.Actor):
    def __init__(self, amount=1, then=""):
        self.amount, self.then = amount, then

    async def act(self, turn):
        if turn.tick and self.then == "be late":
            await asyncio.Event().wait()
        if turn.tick and self.then == "forfeit":
            raise ty.Forfeit("no")
        if turn.tick and self.then == "say nothing":
            raise ty.Unavailable("no words", cause="empty_reply")
        return "boom" if turn.tick and self.then == "break it" else str(self.amount)


def pays(label, options=""):
    return f"{label}={__name__}:Pays?{options}"


def test_an_optional_seat_that_is_late_loses():
    game = ty.game(Costs, players=2)
    game = game.replace(actors=[dataclasses.replace(one, optional=True) for one in game.actors])
    (pairing,) = ty.evaluate(game, [pays("late", "then=be late&response_timeout=0.2"), pays("a")], trials=2).pairings
    assert (pairing.wins, pairing.losses) == (0, 2)


def test_at_a_mixed_table_all_the_seats_of_an_agent_that_gives_up_are_last():
    def mean_rank(last):
        agents = [last, pays("a", "amount=1"), pays("b", "amount=2")]
        return ty.evaluate(ty.game(Costs, players=6), agents, tables="mixed", trials=6, seed=1).agents[0].mean_rank

    assert mean_rank(pays("c", "amount=3")) == mean_rank(pays("c", "amount=3&then=forfeit")) == 5.5


@pytest.mark.usefixtures("no_retry_pause")
@pytest.mark.parametrize("then", ["say nothing", "break it"])
def test_an_export_prices_a_failed_try_as_the_report_does(tmp_path, then):
    class Unpriced(Costs):
        forfeit_reward = None

    def returns(name, **options):
        ty.export(path := tmp_path / "rows.jsonl", run=name, **options)
        sums = Counter()
        for row in map(json.loads, path.read_text().splitlines()):
            sums[row["actor"]] += row["reward"]
        return sums

    agents, options = [pays("plays"), pays("fails", f"then={then}")], {"trials": 1, "versus": False}
    report = ty.evaluate(ty.game(Costs, players=1), agents, name="priced", **options)
    assert returns("priced") == {one.label: one.mean_return for one in report.agents} == {"plays": -3, "fails": -101}
    ty.evaluate(ty.game(Unpriced, players=1), agents, name="unpriced", **options)
    with pytest.raises(ty.InputError, match="giving up earned -1"):
        returns("unpriced")
    assert returns("unpriced", forfeit_reward=-9) == {"plays": -3, "fails": -10}


@pytest.mark.parametrize(
    ("own", "other", "score"),
    [("truncated 0", "done -1", None), ("truncated 0", "done 0", 0.5), ("truncated 500", "done 30", 1)],
)
def test_with_no_outcomes_stalling_wins_only_if_it_has_earned_something(own, other, score):
    class Other(ty.Actor):
        def act(self, turn):
            return other

    assert evaluate(own, others=[Other]).pairings[0].score == score


def test_to_lose_a_game_makes_no_other_game_a_failure():
    assert evaluate("done 1", "done 0 loss").agents[0].success_rate == 0.5
    assert evaluate("done 1", "done 1 win").agents[0].success_rate == 0.5


def test_where_agents_meet_the_filters_follow_the_comparison():
    class Friendly(Costs):
        competitive = False

    def found(name, **filters):
        with ty.embedded() as client:
            return len(client.list(properties={"run": name}, **filters))

    game, agents = ty.game(Friendly, players=2), [pays("cheap", "amount=0"), pays("dear")]
    ty.evaluate(game, agents, trials=2, versus=True, name="whole")
    counts = [found("whole", actor=actor, success=success) for actor in ("cheap", "dear") for success in (True, False)]
    assert counts == [2, 0, 0, 2]
    ty.evaluate(game.replace(max_steps=1), agents, trials=2, versus=True, name="undecided")
    assert found("undecided", success=True) == found("undecided", success=False) == 0


def test_an_agent_gains_nothing_by_crashing_the_run_again_and_again(tmp_path):
    (tmp_path / "crashing.py").write_text(
        "import os, pathlib, trialyard as ty\n"
        "class Crashes(ty.Actor):\n"
        "    def act(self, turn):\n"
        "        if self.seat.trial_id in ('r-0-0', 'r-1-0'):\n"
        "            os._exit(9)\n"
        "        return 'done 1 win'\n"
    )
    command = ["eval", "answer_games:Says", "--actor", "crashing:Crashes", "--trials", "3", "--name", "r"]
    command += ["--concurrency", "1", "--json"]
    for _ in range(2):
        trialyard(*command, cwd=tmp_path, status=9, new_process=True)
    (report,) = json_lines(trialyard(*command, cwd=tmp_path))
    assert report["no_result"] == [{"why": "restarted", "whose": None, "games": 2}]


GOOD = {"success": True, "polite": True, "profit": 5}
BAD = {"success": False, "polite": False, "profit": -1000}


@pytest.mark.usefixtures("no_retry_pause")
@pytest.mark.parametrize("way", ["forfeit", "crash", "filter", "outage", "words that break the scorer", {"other": 0}])
def test_no_score_looks_better_for_a_game_that_lacks_it(way):
    def own(last, **options):
        return marked(GOOD, GOOD, {**GOOD, "profit": 3}, last, retries=0, store=":memory:", **options).agents[0]

    played, failed, priced = own(BAD), own(way), own(way, worst={"profit": -1000})
    for name in ("success", "polite"):
        assert (failed.scores[name].mean, failed.scores[name].lacking) == (played.scores[name].mean, 1) == (0.75, 1)
        assert failed.scores[name].interval[0] <= played.scores[name].interval[0]
    # The lowest profit that was seen is 3, so neither that nor 0 could stand in for the -1000 that was dodged.
    assert (failed.scores["profit"].mean, failed.scores["profit"].interval) == (None, None)
    assert priced.scores["profit"].mean == played.scores["profit"].mean == -246.75
    assert priced.scores["profit"].interval[0] <= played.scores["profit"].interval[0]


def test_a_truth_value_that_is_bad_cannot_be_hidden_by_failing():
    clean, leaky = {"success": True, "leaked": False}, {"success": True, "leaked": True}
    played = marked(*[clean] * 4, *[leaky] * 16).agents[0].scores["leaked"]
    says = [*[clean] * 4, *["forfeit"] * 16]
    assert marked(*says, name="r").agents[0].scores["leaked"].interval[1] == played.interval[1]
    assert marked(*says, name="r", worst={"leaked": True}).agents[0].scores["leaked"].mean == played.mean == 0.8


@pytest.mark.parametrize("own", ["forfeit", {"success": True}])
def test_to_lack_the_chosen_score_loses_to_any_value_of_it(own):
    class Poor(ty.Actor):
        def act(self, turn):
            return json.dumps(BAD)

    assert marked(own, others=[Poor], success="profit").pairings[0].score == 0


@pytest.mark.usefixtures("no_retry_pause")
def test_to_break_the_scorer_earns_no_second_try_where_a_game_cannot_be_continued():
    class Once(Marked):
        replayable = False

    class Lucky(ty.Actor):
        def act(self, turn):
            return "words" if turn.seat.trial_id.endswith("-0") else "true"

    (own,) = ty.evaluate(ty.game(Once, task={"say": "Go."}), [Lucky], trials=2).agents
    assert (own.success_rate, own.failed_tries) == (0, {"score_error": 2})
