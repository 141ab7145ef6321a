"""A game's names for its actions, as people, models and records use them."""

import random
import shutil

import gymnasium
import pytest
from commands import ROOT, json_lines, trialyard
from model_server import calls

import trialyard as ty
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.spec.params import classes_of

NAMES = "{space: orders.Action, names: {wait: {hold: {}}, Undo first: {cancel: 1}, rest: {hold: {}}}}"


@pytest.fixture
def orders(tmp_path):
    def write(names=NAMES):
        path = shutil.copytree(ROOT / "tests/support/orders", tmp_path / "orders", dirs_exist_ok=True) / "trial.yaml"
        path.write_text(path.read_text().replace("{space: orders.Action}", names))
        return path

    return write


def test_a_trial_file_names_actions_for_people_and_records(orders):
    done = trialyard("run", orders(), "--actor", "human", "--id", "a", stdin="wat\nREST\nundo_first\ncancel=2\n")
    assert "Actions with names: wait, Undo first" in done.stderr
    assert "'wat' is not the name of an action (wait, Undo first)" in done.stderr
    shown = [line.strip() for line in trialyard("trials", "show", "a").stdout.splitlines() if " plays " in line]
    assert shown == ["trader plays wait", "trader plays Undo first", 'trader plays {"cancel": 2}']
    history = json_lines(trialyard("trials", "show", "a", "--json"))[0]["history"]
    assert [tick["actions"]["trader"] for tick in history[:3]] == [{"hold": {}}, {"cancel": 1}, {"cancel": 2}]


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        ("{'3': {cancel: 3}}", "'3' cannot be the name of an action"),
        ("{a_b: {cancel: 1}, AB: {cancel: 2}}", "'a_b' and 'AB', which read the same"),
        ("{undo: {cancle: 1}}", "did you mean 'cancel'"),
    ],
)
def test_a_bad_name_is_refused_with_its_line(orders, names, problem):
    with pytest.raises(ty.InputError, match=f"trial.yaml:6: .*{problem}"):
        ty.game(orders(f"{{space: orders.Action, names: {names}}}"))


def test_a_model_calls_a_tool_with_a_name(orders, server):
    server.script = [calls(("act_by_name", {"action": "wait"})), calls(("cancel", {"cancel": 4}))] * 2
    with ty.embedded() as client:
        trial = client.start(ty.game(orders()).with_actors("react:tiny?think=false"))
        assert trial.result().end.ok
        assert [tick.to_json()["actions"]["trader"] for tick in trial.history()[:2]] == [{"hold": {}}, {"cancel": 4}]


def opened(name, **config):
    """The environment, and each seat's action space."""
    (adapter := PettingZooGame(name, **config)).open()
    adapter.env.reset(seed=1)
    return adapter, {
        seat: one.action_space for seat, one in classes_of(ty.game(f"pettingzoo:{name}", **config)).items()
    }


def test_each_legal_chess_move_has_its_uci_name_for_both_colours():
    (adapter, spaces), rng, promotions = opened("chess"), random.Random(1), set()
    env = adapter.env
    while len(promotions) < 2:
        if env.terminations[seat := env.agent_selection]:
            env.reset()
            continue
        space, board = spaces[seat], env.unwrapped.board
        offered = {space.to_text(action) for action in env.observe(seat)["action_mask"].nonzero()[0]}
        assert offered == {move.uci().removesuffix("q") for move in board.legal_moves}
        move = rng.choice(list(board.legal_moves))
        env.step(space.from_text(move.uci()))
        assert board.peek() == move
        promotions |= {seat} if move.promotion else set()


@pytest.mark.parametrize(
    ("game", "config", "moves", "seen"),
    [
        ("connect_four", {}, ["column 6", "6"], ". O\n   . . . . . . X\n   0 1 2 3 4 5 6"),
        ("tictactoe", {}, ["c1", "A2"], " 1 . . X\n 2 O . .\n"),
        ("texas_holdem", {}, ["raise", "call", "raise"], "Pot: 10\nPut in: player_0 4, player_1 6\nTo call: 2"),
        ("texas_holdem_no_limit", {}, ["all-in"], "To call: 98\nChips left: player_0 0, player_1 98"),
        ("leduc_holdem", {}, ["call", "check"], "Table: K♠"),
        ("hanabi", {}, ["tell player_1 green"], "XX || GX|G12345"),
        ("rps", {"num_actions": 5}, ["rock", "Spock"], "The other's last move was spock"),
    ],
)
def test_a_classic_games_names_make_the_moves_that_they_say(game, config, moves, seen):
    adapter, spaces = opened(game, **config)
    for move in moves:
        adapter.env.step(spaces[adapter.env.agent_selection].from_text(move))
    assert seen in adapter.text(adapter.env.agent_selection)
    assert "#" not in adapter.rules() and len(adapter.rules()) < 700


@pytest.mark.parametrize("moves", ["B4 C2 pass pass", "B4 C2 B4", "B4 C2 pass C2"])
def test_gos_view_has_the_right_colours_however_it_ends(moves):
    script, seen = iter(moves.split()), []

    class Scripted(ty.Actor):
        uses = ("text",)

        def act(self, turn):
            return turn.seat.action_space.from_text(next(script))

        def on_observation(self, turn):
            seen.append(turn.text)

    with ty.embedded() as client:
        client.start(ty.game("pettingzoo:go", board_size=5).with_actors(Scripted, Scripted)).result()
    assert len(seen) == 2 and all(" 4 . X . . .\n 3 . . . . .\n 2 . . O . .\n" in text for text in seen)


def test_the_rules_of_rps_say_what_the_game_pays():
    adapter, spaces = opened("rps", num_actions=5, max_cycles=30)
    for rule in adapter.rules().partition(": ")[2].partition(".")[0].split(", "):
        winner, _, losers = rule.partition(" beats ")
        for loser in losers.split(" and "):
            for move in (winner, loser):
                adapter.env.step(spaces["player_0"].from_text(move))
            assert adapter.env.rewards == {"player_0": 1, "player_1": -1}


def test_models_play_chess_by_name_and_a_strict_one_by_number(server):
    server.script = ["<Action> f2f3", calls(("act", {"action": "e7e5"})), "<Action> g2g9", "<Action> G2-G4"]
    server.script += [calls(("act", {"action": "d8h4"})), "<Action> 2421"]
    with ty.embedded() as client:
        chess = ty.game("pettingzoo:chess")
        result = client.start(chess.with_actors("llm:tiny", "react:tiny?think=false").replace(id="mate")).result()
        assert (result.actor("player_1").outcome, result.actor("player_0").unreadable) == ("win", 1)
        client.start(chess.with_actors("llm:tiny?strict=true").replace(id="strict", max_steps=1)).result()
    prompts = [request["messages"][-1]["content"] for request in server.requests]
    assert "e2e4" in prompts[0] and "e7e5" in prompts[1] and "'g2g9' is not the name" in prompts[3]
    assert "2421" in prompts[5] and "e2e4" not in prompts[5].partition("Legal")[2]
    assert "player_1 plays d8h4" in trialyard("trials", "show", "mate").stdout
    assert "player_0 plays e2e4" in trialyard("trials", "show", "strict").stdout


class Swapped(gymnasium.ActionWrapper):
    def action(self, action):
        return 1 - action


def test_a_wrapper_that_changes_actions_has_no_names_but_its_own():
    def names(wrap=Swapped, **metadata):
        def make():
            env = wrap(gymnasium.make("CartPole-v1"))
            env.metadata = {**env.metadata, **metadata}
            return env

        return ty.game(make).spec.actor_classes["player"].action_space.names

    assert names(gymnasium.wrappers.FlattenObservation) == ["push left", "push right"]
    assert names() == []
    assert names(action_names=["right", "left"]) == ["right", "left"]
    with pytest.raises(ty.InputError, match="a name for each action"):
        names(action_names=["right"])
