"""Only the seats that a user means are contested."""

import asyncio
from collections import Counter

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TABLE, One, Table
from team_games import TEAMS, Dealt, Strong, stored, table

import trialyard as ty
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.reporting.analysis import build_report

HUNT = """
import: {proto: [table.proto]}
environment: {config_type: table.Config}
actor_classes:
  - {name: hunter, observation: {space: table.Observation}, action: {space: table.Action}}
  - {name: prey, observation: {space: table.Observation}, action: {space: table.Action}}
trial_params:
  environment: {implementation: "test_fixed_seats:Hunt"}
  actors:
    - {name: h1, actor_class: hunter, implementation: random, endpoint: local}
    - {name: h2, actor_class: hunter, implementation: random, endpoint: local}
    - {name: rabbit, actor_class: prey, implementation: "test_fixed_seats:Number?number=3"}
"""


class Hunt(ty.Environment):
    """The hunters win if their numbers add up to the prey's, or more."""

    resets = 0

    def reset(self, trial):
        Hunt.resets += 1
        return ty.Step(dict.fromkeys(("h1", "h2", "rabbit"), trial.spec.message("table.Observation")()))

    def step(self, actions):
        is_caught = actions["h1"].number + actions["h2"].number >= actions["rabbit"].number
        hunters, prey = ("win", "loss") if is_caught else ("loss", "win")
        return ty.Step({}, outcomes={"h1": hunters, "h2": hunters, "rabbit": prey}, done=True)


class Number(ty.Actor):
    def __init__(self, number=3):
        self.number = number

    def act(self, turn):
        if self.number < 0:
            raise (ty.Forfeit if self.number == -1 else RuntimeError)("no")
        return turn.seat.spec.message("table.Action")(number=self.number)


def number(value):
    return f"n{value}={__name__}:Number?number={value}"


@pytest.fixture
def hunt(tmp_path):
    (tmp_path / "table.proto").write_text((ROOT / "tests/support/table/table.proto").read_text())
    config = TABLE.environment.config.DESCRIPTOR.full_name
    (tmp_path / "trial.yaml").write_text(HUNT.replace("table.Config", config).replace("?number=3", ""))
    return tmp_path / "trial.yaml"


@pytest.mark.parametrize("fixed", ["rabbit", ["prey"], {"prey": number(4)}])
def test_hunters_are_compared_against_the_same_prey_on_the_same_seeds_with_no_probing(hunt, fixed):
    Hunt.resets = 0
    report = ty.evaluate(hunt, [number(2), number(1)], fixed=fixed, trials=10, name="r")
    assert (report.versus, report.fixed, report.pairings[0].better, Hunt.resets) == (False, ["rabbit"], "n2", 20)
    assert [(agent.success_rate, list(agent.by_seat)) for agent in report.agents] == [
        (1, ["h1", "h2"]),
        (0, ["h1", "h2"]),
    ]
    trials = stored("r")
    assert len({trial.actor("rabbit").label for trial in trials}) == 1
    assert set(Counter(trial.seed for trial in trials).values()) == {2}

    async def as_the_page_has_it():
        async with ty.embedded() as client:
            return build_report(await recorded_scores(client, "r")), await client.list(success=True)

    page, successes = asyncio.run(as_the_page_has_it())
    assert page == report and {trial.actor("h1").label for trial in successes} == {"n2"}


def test_unequal_seats_with_named_actors_are_refused_until_the_user_says_which(hunt):
    command = "eval", hunt, "--actor", number(2), "--trials", 2, "--json"
    assert "--fixed rabbit, or give --all-seats" in trialyard(*command, status=2).stderr
    (report,) = json_lines(trialyard(*command, "--fixed", f"rabbit={number(5)}"))
    assert report["agents"][0]["success_rate"] == 0
    report = ty.evaluate(hunt, [number(2)], trials=2, all_seats=True, name="all")
    assert {trial.actor("rabbit").label for trial in stored("all")} == {"n2"} and "--fixed" in report.warnings[0]


def test_a_fixed_seat_may_have_an_agents_label_and_its_faults_are_no_agents(hunt, no_retry_pause):
    report = ty.evaluate(hunt, [number(3)], fixed={"prey": number(3)}, trials=2)
    assert (report.agents[0].success_rate, report.agents[0].moves) == (1, 4)
    for value, why in ((-1, "fixed_seat_forfeit"), (-2, "missing")):
        report = ty.evaluate(hunt, [number(3)], fixed={"prey": number(value)}, trials=2)
        assert (report.no_result, report.agents[0].games) == ([ty.NoResult(why, f"n{value}", 2)], 0)


def test_the_others_still_meet_if_they_are_rivals():
    third = ty.ActorParams(name="carol", actor_class="player", implementation=One)
    report = ty.evaluate(TABLE.replace(actors=(*TABLE.actors, third)), [Strong, One], fixed="carol", trials=8, name="r")
    assert (report.versus, report.pairings[0].wins, list(report.agents[0].by_seat)) == (True, 8, ["alice", "bob"])


@pytest.mark.parametrize(("game", "team"), [(table().with_teams(TEAMS), "south"), ("werewolf", "wolves")])
def test_a_team_is_fixed_whether_it_is_declared_or_dealt(game, team):
    report = ty.evaluate(game, ["a=random", "b=random"], fixed={team: "kept=random"}, trials=6, name="r")
    assert (report.versus, report.pairings[0].draws) == (False, 6)
    for trial in stored("r"):
        assert all((actor.label == "kept") == (actor.team == team) for actor in trial.actors)
    assert ty.evaluate(game, ["a=random", "b=random"], fixed={team: "kept=random"}, trials=6, name="r") == report
    with pytest.raises(ty.InputError, match="other settings"):
        ty.evaluate(game, ["a=random", "b=random"], fixed={team: "kept=random?response_timeout=9"}, trials=6, name="r")


@pytest.mark.parametrize(
    ("game", "options", "cause"),
    [
        ("tictactoe", {"fixed": "z"}, "no seat, actor class or team 'z'"),
        ("tictactoe", {"fixed": ["x", "o"]}, "all the players' seats are fixed"),
        ("tictactoe", {"fixed": "x", "all_seats": True}, "not both"),
        ("tictactoe", {"fixed": {"x": "minimax", "player": "random"}}, "fixed twice"),
        ("werewolf", {"fixed": "wolfs"}, "did you mean 'wolves'"),
        ("werewolf", {"fixed": ["wolves", "village"]}, "all the teams are fixed"),
        (ty.game("werewolf").with_teams({"a": ["p1", "p2"]}), {}, "deals its own teams"),
        (table(Dealt).with_teams(TEAMS), {}, "deals its own teams"),
    ],
)
def test_a_mistake_is_refused_before_the_store_is_touched(store, game, options, cause):
    with pytest.raises(ty.InputError, match=cause):
        ty.evaluate(game, ["random", "random"], **options)
    assert not store.exists()


async def test_teams_for_a_game_that_deals_its_own_are_refused_wherever_they_are_given(embedded):
    with pytest.raises(ty.InputError, match="deals its own teams"):
        await embedded.start(ty.game("werewolf").with_teams({"a": ["p1", "p2"]}))
    seats = [f"--seat={name}=player" for team in TEAMS.values() for name in team]
    command = "run", ROOT / "tests/support/table", "--environment", "team_games:Dealt", *seats, "--team", "north=n1,n2"
    assert "deals its own teams" in trialyard(*command, status=2).stderr and await embedded.list() == []
    end = (await (await embedded.start(table(Dealt).with_teams(TEAMS))).result()).end
    assert (end.reason, end.permanent, "deals its own teams" in end.detail) == ("environment_failed", True, True)


@pytest.mark.parametrize(
    ("declared", "agents", "seats", "versus"),
    [
        ({"competitive": False}, 1, 2, False),
        ({"competitive": True}, 2, 2, True),
        ({"competitive": False, "cooperative": True}, 2, 4, False),
        ({"competitive": True, "deals_teams": False}, 2, 4, True),
    ],
)
def test_a_lone_agent_or_a_game_that_says_what_it_is_is_not_probed(declared, agents, seats, versus):
    resets = []
    counting = type("Counting", (Table,), {**declared, "reset": lambda *given: resets.append(1) or Table.reset(*given)})
    params = table(counting)
    report = ty.evaluate(params.replace(actors=params.actors[:seats]), [One] * agents, trials=4)
    assert (report.versus, len(resets)) == (versus, report.trials)
