"""The application's game and players, in this process."""

from pathlib import Path

import trialyard as ty
from agent_service.main import BEATEN_BY, Heuristic, Random
from environment_service.main import RockPaperScissors

TRIAL_FILE = Path(__file__).parent.parent / "trial.yaml"


def play(**config):
    params = ty.TrialParams.load(TRIAL_FILE).with_config(**config).replace(seed=7, max_steps=200)
    with ty.embedded(store=":memory:") as client:
        trial = client.start(params.with_environment(RockPaperScissors).with_actors(Random, Heuristic))
        return trial.result(), trial.history()


def test_the_first_to_the_target_score_wins():
    result, history = play(target_score=3)
    assert result.end.reason == "completed"
    loser, winner = sorted(result.actors, key=lambda actor: actor.total_reward)
    assert (winner.total_reward, winner.outcome, loser.total_reward, loser.outcome) == (1, "win", -1, "loss")
    assert sum(tick.observations[winner.name].me.won_last for tick in history) == 3


def test_the_heuristic_repeats_a_win_and_answers_a_loss():
    result, history = play(target_score=0)
    assert (result.end.reason, result.ticks) == ("truncated", 200)
    for tick in history[:-1]:
        seen, move = tick.observations["player_2"], tick.actions["player_2"].move
        if seen.me.won_last:
            assert move == seen.me.last_move
        elif seen.them.won_last:
            assert move == BEATEN_BY[seen.them.last_move]
