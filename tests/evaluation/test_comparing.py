"""`trialyard compare` and `ty.compare`."""

import asyncio
import random

import pytest
from commands import json_lines, trialyard
from team_games import stored
from tool_games import TASK, Cancels, Counter, Leaves, Quiz, saying

import trialyard as ty
from trialyard.evaluation.comparing.pairs import by_value, paired_interval, score_pair
from trialyard.evaluation.comparing.sides import Game

TASKS = [{"id": f"t{number}", "question": str(number), "answer": str(number)} for number in range(20)]


def solver(*, wrong=(), down=(), crashes=(), flaky=()):
    """Returns an actor that gives each task's answer, but for those that are named by their numbers."""
    tries = dict.fromkeys(flaky, 0)

    class Solver(ty.Actor):
        def act(self, turn):
            number = int(turn.observation["text"])
            if number in down:
                raise ty.Unavailable("down")
            if number in crashes:
                raise ty.Forfeit("no")
            if number in tries:
                tries[number] += 1
                return str(number) if tries[number] % 2 else "?"
            return "?" if number in wrong else str(number)

    return Solver


def run(name, tasks=TASKS, repeats=1, **faults):
    return ty.evaluate(Quiz, [solver(**faults)], tasks=tasks, name=name, repeats=repeats, retries=0)


def test_the_verdict_the_gate_and_the_tasks_that_changed():
    run("old", wrong=[0], repeats=3)
    run("new", wrong=range(6, 18), flaky=[1], repeats=2, tasks=TASKS[::-1])
    report = ty.compare("new", "old")
    assert (report.pairs, report.better, report.passes_gate, report.warnings) == (20, "b", None, [])
    assert (report.a.success_rate, report.b.success_rate) == (7.5 / 20, 19 / 20)
    assert report.score == pytest.approx(0.5 + report.success_difference / 2)
    assert report.success_interval[0] < report.success_difference < report.success_interval[1] < 0
    assert [(task.task, task.a, task.b) for task in report.changed[-3:]] == [
        ("t6", "0 of 2", "3 of 3"),
        ("t1", "1 of 2", "3 of 3"),
        ("t0", "2 of 2", "0 of 3"),
    ]
    outcomes = {trial.id: trial.actors[0].outcome for trial in stored("new")}
    assert [outcomes[trial] for trial in report.changed[-2].a_trials] == ["loss", "win"]
    turned = ty.compare("old", "new")
    assert turned.better == "a" and turned.interval == pytest.approx([1 - end for end in reversed(report.interval)])

    text = trialyard("compare", "new", "old", "--gate", 0.05, status=3).stdout
    assert all(
        words in text for words in ("worse on 13 tasks, and better on 1", "new is worse than old", "Gate FAILED")
    )
    (shown,) = json_lines(trialyard("compare", "old", "new", "--gate", 0, "--json"))
    assert (shown["passes_gate"], shown["interval"], len(shown["changed"])) == (True, list(turned.interval), 14)


def test_two_agents_of_one_run_get_the_score_that_their_evaluation_gave():
    (pairing,) = ty.evaluate(Quiz, [solver(), solver(wrong=range(9))], tasks=TASKS, name="both").pairings
    report = ty.compare("both", "both", actors=["Solver", "Solver#2"])
    assert (report.score, report.interval) == (pairing.score, pairing.interval)
    run("one")
    assert ty.compare("one", "both", actors="Solver#2").score == pairing.score
    for names, actors, cause in (
        (("one", "both"), (), "choose with --actor among Solver, Solver#2"),
        (("one", "both"), "Solvr", "did you mean 'Solver'"),
        (("one", "one"), (), "with themselves"),
        (("one", "none"), (), "no game of an evaluation 'none'"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            ty.compare(*names, actors=actors)


def test_no_agent_gains_by_failing_or_by_losing_its_failures(no_retry_pause):
    hard = range(12)
    run("old", wrong=range(12, 20))
    run("honest", wrong=hard)
    run("down", down=hard)
    run("quits", crashes=hard)
    run("pruned", wrong=hard)
    with ty.embedded() as client:
        client.delete(properties={"run": "pruned"}, outcome="loss")
    run("subset", tasks=TASKS[12:])
    run("edited", tasks=[task | {"question": "0", "answer": "0"} for task in TASKS[1:12]] + TASKS[12:])
    honest = ty.compare("honest", "old", gate=0.1)
    assert (honest.better, honest.passes_gate) == (None, False)
    for name in ("down", "quits", "pruned"):
        report = ty.compare(name, "old", gate=0.1)
        assert (report.better, report.passes_gate) == (None, False), name
        assert report.interval[0] <= honest.interval[0] + 1e-9
        assert report.no_result == report.a.missing == (0 if name == "quits" else 12)
    assert (
        "no gate passes while games are missing" in trialyard("compare", "down", "old", "--gate", 0.4, status=1).stdout
    )

    subset, edited = (ty.compare(name, "old", gate=0.1) for name in ("subset", "edited"))
    assert (subset.pairs, len(subset.b.own_tasks), subset.passes_gate) == (8, 12, False)
    assert (edited.pairs, len(edited.edited_tasks), edited.b.own_tasks, edited.passes_gate) == (8, 11, ["t0"], False)
    assert "only 'old' has played them: t0, t1" in subset.warnings[0] and "contents differ" in edited.warnings[1]
    assert ty.compare("edited", "old", allow_changes=True).pairs == 19
    assert ty.compare("old", "subset", gate=0.49).warnings == subset.warnings[:1]


def test_runs_that_measure_different_things_are_refused():
    class Other(Quiz):
        pass

    def talk(name, user):
        ty.evaluate(Counter, [Cancels], tasks=[TASK], fixed={"user": user}, name=name)

    few = {"actors": [solver()], "tasks": TASKS[:2]}
    ty.evaluate(Quiz, **few, name="base")
    ty.evaluate(Other, **few, name="game")
    ty.evaluate(ty.game(Quiz).replace(max_steps=5), **few, name="limit")
    ty.evaluate(Quiz, **few, name="rule", success_return=1)
    run("apart", tasks=TASKS[2:4])
    run("renumbered", tasks=[{**TASKS[5], "id": "t0"}])
    ty.evaluate(ty.game(Quiz, task=TASKS[0]), [solver()], trials=2, name="seeds")
    talk("leaves", Leaves)
    talk("random", "random")
    for map_name in ("4x4", "8x8"):
        ty.evaluate(ty.game("gymnasium:FrozenLake-v1", map_name=map_name), ["random"], trials=1, name=map_name)
    for a, b, cause in (
        ("game", "base", "more than the agent: the game"),
        ("limit", "base", "the step limit"),
        ("random", "leaves", "the actors around the agent"),
        ("4x4", "8x8", "the game's config"),
        ("rule", "base", "'rule' has --success-return 1.0, and 'base' has no option"),
        ("apart", "base", "no task in common"),
        ("renumbered", "base", "1 have the same id, and other contents"),
        ("seeds", "base", "'base' has tasks and 'seeds' has none"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            ty.compare(a, b)
    assert "differ in more than the agent" in ty.compare("game", "base", allow_changes=True).warnings[0]


def test_a_fixed_models_options_must_be_the_same(server):
    server.script = lambda _: "Thanks."
    for name, options in {"cold": "temperature=0", "again": "temperature=0", "hot": "temperature=1"}.items():
        params = ty.game(Counter).replace(max_steps=3)
        ty.evaluate(params, [Cancels], tasks=[TASK], fixed={"user": f"llm:m?{options}"}, name=name)
    assert ty.compare("again", "cold").score == 0.5
    with pytest.raises(ty.InputError, match="temperature=1"):
        ty.compare("hot", "cold")


def test_runs_with_no_tasks_are_paired_seed_by_seed():
    game = ty.game("hanoi", disks=3, step_limit=8)
    ty.evaluate(game, ["hanoi-solver"], trials=12, name="solver")
    ty.evaluate(game, ["random"], trials=15, name="chance")
    report = ty.compare("solver", "chance", gate=0)
    assert (report.unit, report.pairs, report.better, report.passes_gate) == ("seed", 12, "a", True)
    assert "different seeds" in report.warnings[0] and "first 12 seeds" in report.warnings[1]


def test_returns_decide_where_nothing_says_what_a_success_is():
    for name, seed in {"one": 1, "same": 1, "other": 2}.items():
        ty.evaluate("gymnasium:CartPole-v1", ["random"], trials=6, seed=seed, name=name)
    same, other = ty.compare("same", "one"), ty.compare("other", "one")
    assert (same.score, same.changed, same.success_means, same.warnings) == (0.5, [], None, [])
    first = other.changed[0]
    assert first.score == 0 and float(first.a.removeprefix("return ")) < float(first.b.removeprefix("return "))


def test_agents_that_met_the_same_opponent_are_compared_by_their_scores_against_it():
    ty.evaluate("tictactoe", ["mine=minimax", "random"], trials=60, seed=1, name="new")
    ty.evaluate("tictactoe", ["random", "mine=random"], trials=60, seed=1, name="old")
    ty.evaluate("tictactoe", ["mine=random", "minimax"], trials=2, name="hard")
    report = ty.compare("new", "old", actors="mine")
    assert (report.pairs, report.better, report.success_means) == (30, "a", None)
    with pytest.raises(ty.InputError, match="the opponents"):
        ty.compare("hard", "old", actors="mine")


def test_a_run_that_stopped_early_counts_up_to_its_stop_and_gets_a_wider_interval():
    tasks = [{"question": str(number), "answer": str(number)} for number in range(40)]
    agents = [solver(), solver(wrong=range(40))]
    for name in ("early", "later"):
        stopped = ty.evaluate(Quiz, agents, tasks=tasks, stop_early=True, name=name).pairings[0]
    run("whole", tasks=tasks, wrong=range(40))
    report = ty.compare("later", "whole", actors="Solver", gate=0)
    assert stopped.stopped_early and (report.pairs, report.interval) == (stopped.wins, stopped.interval)
    assert (report.better, report.passes_gate, report.a.missing) == ("a", True, 0)
    # The two stopped in different orders, so the tasks that both played are no fair sample.
    both = ty.compare("later", "early", actors=["Solver", "Solver#2"])
    assert both.pairs + both.no_result >= stopped.wins and both.no_result and both.better is None


async def test_it_reads_an_orchestrators_runs(orchestrator):
    where = {"orchestrator": orchestrator.address}
    for name, answer in {"new": "0", "old": "1"}.items():
        await asyncio.to_thread(ty.evaluate, Quiz, [saying(answer)], tasks=TASKS[:3], name=name, **where)
    report = await asyncio.to_thread(ty.compare, "new", "old", **where)
    assert [(task.task, task.score) for task in report.changed] == [("t1", 0), ("t0", 1)]


@pytest.mark.parametrize(
    ("tasks", "repeats", "spread", "hidden"),
    [(8, (1, 1), 50, 0), (40, (1, 1), 50, 0), (40, (1, 5), 1, 0), (100, (4, 2), 0.2, 0), (40, (2, 2), 1, 0.8)],
)
def test_equal_agents_are_seldom_called_different(tasks, repeats, spread, hidden):
    """Each task's chance is drawn for each agent apart, which is the worst case. `hidden` failures have no result."""
    rng = random.Random(1)

    def games(count, seed, hidden):
        chance = rng.betavariate(spread, spread)
        values = [float(rng.random() < chance) for _ in range(count)]
        return [Game(seed, None, None if not value and rng.random() < hidden else value) for value in values]

    simulations = 400
    wrong = 0
    for _ in range(simulations):
        scores = [score_pair(games(repeats[0], 0, hidden), games(repeats[1], 1, 0), by_value) for _ in range(tasks)]
        low, high = paired_interval(scores, is_sequential=False)
        wrong += not low <= 0.5 <= high
    assert wrong / simulations <= 0.05
