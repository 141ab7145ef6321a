"""Teams, roles and mixed tables: in outcomes, and in evaluations."""

import asyncio
import itertools
import json
from collections import Counter

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TABLE, Action, Observation, One, play, seat
from team_games import NAMES, TEAMS, Dealt, Strong, Tug, fixed, stored, table

import trialyard as ty


class Race(ty.Environment):
    competitive = True

    def reset(self, trial):
        self.luck = {actor.name: 3 * trial.rng.random() for actor in trial.actors}
        return ty.Step(dict.fromkeys(self.luck, Observation()))

    def step(self, actions):
        return ty.Step(rewards={name: action.number + self.luck[name] for name, action in actions.items()}, done=True)


class Crashing(ty.Actor):
    def act(self, turn):
        return Action(number=9) if turn.seat.name.endswith("1") else 1 / 0


def stating(outcomes):
    return type("Stating", (Tug,), {"step": lambda self, actions: ty.Step(outcomes=outcomes, done=True)})


@pytest.mark.parametrize(
    ("params", "outcomes"),
    [
        (table().with_actors(Strong).with_teams(TEAMS), "win win loss loss"),
        (table().with_actors(Strong), "draw draw loss loss"),  # without teams, a tie for first draws
        (table().with_teams(TEAMS), "draw draw draw draw"),
        (table().with_actors(None, Crashing).with_teams(TEAMS), "loss loss win win"),
        (seat(table().with_actors(Crashing, Crashing).with_teams(TEAMS), "n2", optional=True), "loss loss win win"),
        (table(stating({"n1": "loss", "n2": "win"})).with_teams(TEAMS), "win win loss loss"),
        (
            table(stating(dict(zip(NAMES, ["draw"] * 2 + ["loss"] * 2, strict=True)))).with_teams(TEAMS),
            "win win loss loss",
        ),
        (
            table(names=["n1", "n2", "s1"]).with_actors(None, None, fixed(3)).with_teams({"n": ["n1", "n2"]}),
            "loss loss win",
        ),
        (
            table()
            .with_teams(TEAMS)
            .with_environment(type("Idle", (Tug,), {"step": lambda *_: ty.Step(truncated=True)})),
            "None None None None",
        ),
    ],
)
async def test_teams_win_and_lose_together(inline, params, outcomes):
    result, _ = await play(inline, params)
    assert " ".join(str(actor.outcome) for actor in result.actors) == outcomes


async def test_dealt_teams_and_roles_are_recorded_recovered_and_exported_and_reach_no_actor(remote, tmp_path):
    seen = []

    class Prying(One):
        def on_observation(self, turn):
            seen.append(repr((turn.seat, turn.observation, turn.info)))

        def on_end(self, ending):
            seen.append(repr(ending))

    result, history = await play(remote, table(Dealt).with_actors(Prying).replace(seed=3, reconnect_timeout=9))
    teams = {actor.name: actor.team for actor in result.actors}
    assert sorted(teams.values()) == ["blue", "blue", "red", "red"] and history[0].teams == teams
    assert history[0].roles["n1"] == result.actor("n1").role == f"{teams['n1']} player"
    assert seen and not any("'red" in text or "'blue" in text for text in seen)
    assert "replays exactly" in trialyard("replay", result.id, "--verify", "--environment", "team_games:Dealt").stdout
    trialyard("export", tmp_path / "rows.jsonl")
    rows = map(json.loads, (tmp_path / "rows.jsonl").read_text().splitlines())
    assert {row["seat"]: row["team"] for row in rows} == teams


def test_the_stronger_agent_scores_one_and_without_teams_there_is_a_warning():
    report = ty.evaluate(table().with_teams(TEAMS), [Strong, One], trials=20, name="teams")
    (pairing,) = report.pairings
    assert (pairing.score, pairing.better, report.versus) == (1, "Plays2", True)
    assert {team: (one.wins, one.score) for team, one in pairing.by_team.items()} == {
        "north": (10, 1),
        "south": (10, 1),
    }
    assert report.agents[1].by_team["north"].losses == 10 and 0.5 < pairing.by_team["north"].interval[0] < 1
    lineups = Counter("".join(actor.label[0] for actor in trial.actors) for trial in stored("teams"))
    assert lineups == {"PPOO": 10, "OOPP": 10}
    blind = ty.evaluate(table(), [Strong, One], trials=20)
    assert blind.pairings[0].score == 0.5
    assert any("--team team1=n1,n2 --team team2=s1,s2" in warning for warning in blind.warnings)
    assert not any("--team" in warning for warning in ty.evaluate(table(Race), [Strong, One], trials=20).warnings)


def test_one_members_fault_is_its_agents_loss():
    report = ty.evaluate(table().with_teams(TEAMS), [Crashing, One], trials=6)
    assert (report.pairings[0].losses, report.agents[0].failures) == (6, 6)


def test_teams_from_the_command_line_and_the_trial_file(tmp_path):
    game = [
        ROOT / "tests/support/table",
        "--environment",
        "team_games:Tug",
        *(f"--seat={name}=player" for name in NAMES),
    ]
    teams = ["--team", "north=n1,n2", "--team", "south=s1, s2"]
    assert (
        "north  1 "
        in trialyard(
            "run", *game, *teams, *(["--actor", "team_games:Strong"] * 2), *(["--actor", "helpers:One"] * 2)
        ).stdout
    )
    agents = ["--actor", "team_games:Strong", "--actor", "helpers:One", "--trials", 8, "--name", "n"]
    assert "north  " in trialyard("eval", *game, *teams, *agents).stdout
    assert "teams was" in trialyard("eval", *game, *agents, status=2).stderr
    assert "'n1' is in two teams" in trialyard("eval", *game, *teams, "--team", "x=n1", *agents, status=2).stderr
    (tmp_path / "table.proto").write_text((ROOT / "tests/support/table/table.proto").read_text())
    text = (ROOT / "tests/support/table/trial.yaml").read_text()
    (tmp_path / "trial.yaml").write_text(text.replace("name: alice,", "name: alice, team: red,"))
    assert [actor.team for actor in ty.game(tmp_path).actors] == ["red", None]
    (tmp_path / "trial.yaml").write_text(text.replace("name: alice,", "name: alice, team: red, team: blue,"))
    with pytest.raises(ty.InputError, match=r"trial\.yaml:\d+: .*team"):
        ty.game(tmp_path)


@pytest.mark.parametrize("versus", [None, True])
def test_an_agent_fills_the_team_that_the_game_deals(versus):
    report = ty.evaluate(table(Dealt), [Strong, One], trials=20, seed=1, versus=versus, name="dealt")
    assert (report.pairings[0].score, report.warnings) == (1, [])
    assert {role: one.wins for role, one in report.agents[0].by_role.items()} == {"blue player": 10, "red player": 10}
    trials = stored("dealt")
    assert len(trials) == 20 and len({tuple(actor.team for actor in trial.actors) for trial in trials}) > 2
    assert ty.evaluate(table(Dealt), [Strong, One], trials=20, seed=1, name="dealt") == report


async def test_a_game_that_has_dialled_in_is_asked_for_its_deals(orchestrator, remote):
    await remote.serve(TABLE.spec, environments={"dealt": Dealt})
    params = table().with_environment("service:dealt")
    settings = {"trials": 6, "versus": True, "orchestrator": orchestrator.address}
    report = await asyncio.to_thread(ty.evaluate, params, [Strong, One], **settings)
    assert (report.pairings[0].score, len(await remote.list())) == (1, 6)


def test_a_deal_that_does_not_follow_from_the_seed_is_not_scored():
    deals = itertools.cycle(
        [["red", "red", "blue", "blue"], ["red", "blue", "red", "blue"], ["red", "blue", "blue", "red"]]
    )
    unseeded = type("Unseeded", (Dealt,), {"deal": lambda self, trial: next(deals)})
    report = ty.evaluate(table(unseeded), [Strong, One], trials=12, concurrency=1)
    assert report.pairings[0].undecided and not report.pairings[0].draws and "--tables mixed" in report.warnings[0]


@pytest.mark.parametrize(("agents", "seats"), [(4, 4), (6, 3), (2, 4), (3, 4)])
def test_mixed_tables_are_balanced_and_rated_from_their_ranks(agents, seats):
    everyone, trials = [fixed(number) for number in range(agents)], 24 * seats
    report = ty.evaluate(table(Race, NAMES[:seats]), everyone, tables="mixed", trials=trials, seed=1, name="mixed")
    assert (report.trials, report.rating_model, report.warnings) == (trials, "Plackett-Luce", [])
    games = [[actor.label for actor in trial.actors] for trial in stored("mixed")]
    assert {len(set(game)) for game in games} == {min(agents, seats)}
    places = Counter(place for game in games for place in enumerate(game))
    assert len(places) == agents * seats and set(places.values()) == {trials // agents}
    ratings, ranks = zip(*((agent.rating, -agent.mean_rank) for agent in report.agents), strict=True)
    assert (
        list(ratings) == sorted(ratings) and list(ranks) == sorted(ranks) and sum(ratings) == pytest.approx(0, abs=1e-6)
    )
    weakest_and_strongest = report.pairings[agents - 2]
    assert weakest_and_strongest.interval[1] < 0.5


def test_at_a_mixed_table_a_fault_ranks_last():
    crashing = type("Crashing", (ty.Actor,), {"act": lambda self, turn: 1 / 0})
    report = ty.evaluate(table(Race, NAMES[:3]), [crashing, One, Strong], tables="mixed", trials=6)
    assert [agent.mean_rank for agent in report.agents] == [3, 1.5, 1.5]
    assert [(one.score, one.undecided) for one in report.pairings] == [(0, 0), (0, 0), (None, 6)]
    with pytest.raises(ty.InputError, match="too few"):
        ty.evaluate(TABLE, [One, Strong], tables="mixed")


def test_mixed_tables_from_the_command_line():
    actors = [f"--actor={label}=random" for label in "abc"] + ["--actor=werewolf-scripted"]
    command = ["eval", "werewolf", "--config", "players=5", *actors, "--tables", "mixed", "--trials", 20, "--name", "m"]
    assert "Plackett-Luce" in trialyard(*command).stdout
    (report,) = json_lines(trialyard(*command, "--json"))
    assert report["trials"] == 20 and set(report["agents"][0]["by_team"]) == {"village", "wolves"}
