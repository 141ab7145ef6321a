"""The bundled games, against exact values."""

import functools
import itertools
import math
from collections import Counter, deque
from fractions import Fraction

import pytest
from commands import json_lines, trialyard
from helpers import play
from tictactoe_values import chances, ending

import trialyard as ty
from trialyard.games.hanoi.solver import next_move
from trialyard.games.tictactoe.board import START, after, best_moves, moves

TICTACTOE = ty.game("tictactoe")


def test_enumerating_tictactoe_gives_the_known_counts():
    @functools.cache
    def games(board):
        return sum((games(after(board, cell)) for cell in moves(board)), Counter()) or Counter([ending(board)])

    assert games(START) == {"x": 131_184, "o": 77_904, "draw": 46_080}
    assert games.cache_info().currsize == 5478


def test_minimax_never_loses_and_has_the_known_odds_against_random_play():
    assert chances(moves, moves) == [Fraction(737, 1260), Fraction(8, 63), Fraction(121, 420)]
    assert chances(moves, lambda board: best_moves(board)[:1]) == [0, Fraction(61, 315), Fraction(254, 315)]
    assert chances(moves, best_moves) == [0, Fraction(757, 3402), Fraction(2645, 3402)]
    assert chances(best_moves, moves)[2] == 0


@pytest.mark.parametrize(
    ("opponent", "trials", "exact"),
    [
        ("random", 5000, [737 / 1260, 8 / 63, 121 / 420]),
        ("minimax", 500, [0, 61 / 315, 254 / 315]),
        ("minimax?ties=random", 500, [0, 757 / 3402, 2645 / 3402]),
    ],
)
@pytest.mark.slow
async def test_real_trials_agree_with_the_exact_odds(embedded, opponent, trials, exact):
    series = TICTACTOE.with_actors("random", opponent).replace(seed=0).series(trials)
    count = Counter([result.actors[0].outcome async for result in embedded.run(series, concurrency=256)])
    for outcome, chance in zip(("win", "draw", "loss"), exact, strict=True):
        assert abs(count[outcome] / trials - chance) <= 3.3 * math.sqrt(chance * (1 - chance) / trials)


async def test_the_published_episode_replays_through_the_text_environment():
    async with ty.TextEnv("tictactoe", others=["minimax"]) as env:
        assert "1 | 2 | 3" in await env.reset()
        steps = [
            await env.step(reply)
            for reply in ["<Action> 5", "<Action> 2", "<Action> 9", "<Action> 4", "Hmm.", "<Action> 7"]
        ]
        assert [reward for _, reward, _, _ in steps] == [0.5, 0.5, 0.5, 0.5, 0, 0.5]
        assert [done for _, _, done, _ in steps] == [False] * 5 + [True]
        assert "rejected: the reply has no <Action>" in steps[4][0]
        assert (steps[-1][3]["outcome"], env.is_done()) == ("draw", True)
        with pytest.raises(ty.ContractError, match="call reset"):
            await env.step("<Action> 1")
    async with ty.embedded() as client:
        history = await client.trial(env.trial_id).history()
    assert [tick.actions["o"].cell for tick in history if "o" in tick.actions] == [1, 8, 3, 6]


async def test_an_illegal_move_earns_nothing_and_three_forfeit():
    async with ty.TextEnv("tictactoe", others=["minimax"]) as env:
        await env.reset()
        steps = [await env.step(f"<Action> {cell}") for cell in (5, 5, 10, 1)]
    assert [step[1:3] for step in steps] == [(0.5, False), (0, False), (0, False), (-1, True)]
    assert (steps[1][3], steps[3][3]) == (
        {"rejection": "cell 5 is taken"},
        {"end_reason": "forfeit", "outcome": "loss"},
    )


def test_the_solver_takes_1023_moves_for_ten_disks():
    (result,) = json_lines(trialyard("run", "hanoi", "--config", "disks=10", "--actor", "hanoi-solver", "--json"))
    assert (result["ticks"], result["actors"][0]["outcome"]) == (1023, "win")
    assert result["info"] == {"moves": 1023, "optimal_moves": 1023, "invalid_moves": 0}


def test_the_solver_takes_the_shortest_way_from_every_position():
    def moved(pegs, source, target):
        disk = pegs.index(source)
        assert target not in pegs[:disk]
        return (*pegs[:disk], target, *pegs[disk + 1 :])

    distance, frontier = {(2,) * 5: 0}, deque([(2,) * 5])
    while frontier:
        pegs = frontier.popleft()
        for source, target in itertools.permutations(range(3), 2):
            if (
                source in pegs
                and target not in pegs[: pegs.index(source)]
                and moved(pegs, source, target) not in distance
            ):
                distance[moved(pegs, source, target)] = distance[pegs] + 1
                frontier.append(moved(pegs, source, target))
    assert len(distance) == 3**5
    assert all(distance[moved(pegs, *next_move(pegs))] == steps - 1 for pegs, steps in distance.items() if steps)


async def test_invalid_hanoi_moves_change_nothing_and_only_the_step_limit_bounds_them(embedded):
    class Clumsy(ty.Actor):
        def act(self, turn):
            return turn.seat.action_space.from_text(["0 1", "2 0", "1 1", "0 3", "0 1"][turn.tick])

    result, history = await play(embedded, ty.game("hanoi", disks=2, step_limit=5).with_actors(Clumsy))
    assert (result.end.reason, result.actors[0].outcome, result.info["moves"], result.info["invalid_moves"]) == (
        "truncated",
        None,
        1,
        4,
    )
    assert {tuple(tick.observations["player"].pegs) for tick in history[1:]} == {(1, 0)}
    assert history[4].rejected == {"player": "disk 2 cannot go on the smaller disk 1"}


@pytest.mark.parametrize("game", ["tictactoe", "hanoi"])
def test_the_games_are_listed_served_and_pass_the_check(game, spawn):
    assert game in [entry["name"] for entry in json_lines(trialyard("games", "--json"))]
    address = spawn("trialyard", "serve", game, "--port", 0).wait_for("Serving").split()[-1]
    assert "passed" in trialyard("check", address).stdout
    assert len(json_lines(trialyard("run", f"{address}/{game}", "--trials", 3, "--json"))) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tictactoe", "--actor", "minimax?ties=first"], "'lowest' or 'random'"),
        (["hanoi", "--actor", "minimax"], "tictactoe.Observation"),
        (["hanoi", "--config", "disks=0"], "from 1 to 32"),
        (["tictacto"], "did you mean 'tictactoe'"),
    ],
)
def test_bad_input(arguments, cause):
    assert cause in trialyard("run", *arguments, status=2).stderr
