"""`textarena:`, against TextArena's own loop."""

import random
import re
import socket
import threading

import pytest
from helpers import play

import trialyard as ty

SEEDS = range(8)
# The moves that are tried, of which some are invalid.
GAMES = {
    "TicTacToe-v0": (2, [f"I play [{cell}]" for cell in range(9)]),
    "PigDice-v0": (2, ["[roll]"] * 6 + ["[hold]"] * 3 + ["hm"]),
    "LiarsDice-v0": (3, ["[call]", *(f"[Bid: {count}, {face}]" for count in (1, 3, 6) for face in (2, 5))]),
    "SecretMafia-v0": (6, [f"I suspect [{player}]." for player in range(6)]),
    "Blackjack-v0": (1, ["[Hit]", "[Stand]", "[Stand]"]),
}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    looked_up = []

    def refuse(host, *_, **__):
        looked_up.append(host)
        raise OSError("offline")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    yield
    assert not looked_up


def choose(moves, seed, tick):
    return random.Random(f"{seed} {tick}").choice(moves)


def own_loop(name, seed):
    import textarena

    (count, moves), views, done = GAMES[name], [], False
    env = textarena.make(name)
    env.reset(num_players=count, seed=seed)
    while not done:
        views.append(env.get_observation())
        done, _ = env.step(choose(moves, seed, len(views) - 1))
    rewards, _ = env.close()
    return views, [rewards[player] for player in range(count)]


@pytest.fixture
def disturbed():
    """Starts a thread that keeps drawing from the global generator."""
    stop = threading.Event()

    def draw():
        while not stop.wait(0.0002):
            random.seed(random.random())

    thread = threading.Thread(target=draw)
    yield thread.start
    stop.set()


@pytest.mark.parametrize("name", GAMES)
async def test_views_and_rewards_are_textarenas_own_at_any_concurrency(embedded, disturbed, name):
    count, moves = GAMES[name]
    expected, views = {seed: own_loop(name, seed) for seed in SEEDS}, {}

    class Player(ty.Actor):
        def act(self, turn):
            player = [one.name for one in turn.seat.actors].index(turn.seat.name)
            views.setdefault(turn.seat.trial_id, []).append((player, turn.observation))
            return choose(moves, int(turn.seat.trial_id.split("-")[1]), turn.tick)

    params = ty.game(f"textarena:{name}", players=count).with_actors(*[Player] * count)
    disturbed()
    for at_once in (1, 8):
        trials = [params.replace(seed=seed, id=f"{at_once}-{seed}") for seed in SEEDS]
        results = [one async for one in embedded.run(trials, concurrency=at_once)]
        assert {one.seed: (views[one.id], [actor.total_reward for actor in one.actors]) for one in results} == expected


@pytest.mark.slow
async def test_most_games_reset_and_take_a_move_and_the_rest_say_why_not(embedded):
    from textarena.envs.registration import ENV_REGISTRY

    played, before = [], random.getstate()
    for name in (one for one in list(ENV_REGISTRY) if one.endswith("-v0")):
        try:
            params = ty.game(f"textarena:{name}")
        except ty.InputError as error:
            assert re.search("wants the network|does not import here|FileNotFoundError", str(error))
        else:
            played.append((await play(embedded, params.replace(seed=1, max_steps=1)))[0])
    assert sum(result.ticks == 1 and result.end.ok for result in played) >= 70
    assert random.getstate() == before


async def test_a_models_reply_reaches_the_game_raw_and_invalid_moves_are_counted(embedded, server):
    server.script = ["Not [0], that is weak. I play [4]", "[0]", "Again [0]"]
    result, history = await play(embedded, ty.game("textarena:TicTacToe").with_actors("llm:m", "llm:m"))
    assert history[0].actions == {"player_0": "Not [0], that is weak. I play [4]"}
    assert server.requests[0]["messages"][-1]["content"] == history[0].observations["player_0"]
    assert "already occupied" in server.requests[2]["messages"][-1]["content"]
    assert [(one.outcome, one.total_reward, one.rejected) for one in result.actors] == [("win", 1, 0), ("loss", -1, 2)]
    assert history[-1].observations.keys() == {"player_0", "player_1"}


async def test_teams_and_roles_are_dealt_and_a_team_wins_together(embedded):
    result, _ = await play(embedded, ty.game("textarena:SecretMafia-v0", players=8).replace(seed=1))
    teams = {(one.role, one.team) for one in result.actors}
    assert teams == {("Mafia", "Mafia"), *((role, "Village") for role in ("Doctor", "Detective", "Villager"))}
    assert {(one.outcome, one.total_reward) for one in result.actors} == {("win", 1), ("loss", -1)}
    assert len({(one.team, one.outcome) for one in result.actors}) == 2
    result, _ = await play(embedded, ty.game("textarena:Taboo-v0").replace(max_steps=1))
    assert [(one.team, one.role) for one in result.actors][1:3] == [("Team 0", "Guesser"), ("Team 1", "Clue Giver")]


async def test_games_that_misuse_textarenas_api_still_end_rightly(embedded):
    assert len(ty.game("textarena:QuantumTicTacToe").actors) == 2  # it takes any number, and has two
    result, history = await play(embedded, ty.game("textarena:ThreeCardMonte"))  # it swaps reason and reward
    assert (result.actors[0].total_reward, history[0].rejected) == (0, {"player": "Bad action. Use `[k]`."})
    result, _ = await play(embedded, ty.game("textarena:Poker"))  # it asks for ever
    assert (result.end.reason, result.actor(result.end.actor).total_reward) == ("forfeit", -1)
    result, _ = await play(embedded, ty.game("textarena:PublicGoodsGame", players=1))  # it would hang
    assert result.end.reason == "truncated"


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("Klondike-v0", {}, "does not import here, on Python .*SyntaxError"),
        ("Debate-v0", {}, "wants the network: it asks a model at OpenRouter"),
        ("Wordle-v0", {}, "wants the network, to download NLTK's 'words'"),
        ("PigDise-v0", {}, "has no game 'PigDise-v0'.*PigDice-v0"),
        ("PigDice-v0", {"players": 3}, "cannot start with players=3: .*has to be 2"),
        ("PigDice-v0", {"sides": 3}, "unexpected keyword argument 'sides'"),
        ("PigDice-v0-raw", {}, "leave out its '-raw'"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_with_the_cause(monkeypatch, name, config, cause):
    monkeypatch.setattr("nltk.data.path", [])
    with pytest.raises(ty.InputError, match=cause):
        ty.game(f"textarena:{name}", **config)
