"""Checks that two runs measure the same thing, and pairs their tasks or their seeds."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from trialyard.client.results import TrialResult
from trialyard.client.scoring.parts import contested
from trialyard.errors import InputError
from trialyard.evaluation.comparing.sides import Block, Side, config_digest
from trialyard.record.run_properties import SETTINGS

_SETTINGS = {  # the stored settings that decide how hard a run's games are, with the words for each
    "game": "the game, its config or the seats around the agent",
    "max_steps": "the step limit",
    "by_return": "--by-return",
    "teams": "the teams",
    "fixed": "which seats are fixed",
    "fixed_teams": "the fixed teams",
}


@dataclass(frozen=True)
class Matching:
    """The pairs of two runs' blocks, and the blocks that are left over."""

    pairs: list[tuple[Block, Block]]
    unnamed: int
    """The most pairs that could be added by the tasks that have no trial yet, whose ids are not known."""
    only_a: list[str]
    only_b: list[str]
    edited: list[str]
    """The ids of the tasks whose contents differ."""
    lacking: int
    """The number of the second run's tasks that the first is sure not to have, as they are."""


def check_comparable(a: Side, b: Side) -> None:
    """Refuses two sides whose results are not of one kind, which no option can mend."""
    if (a.schedule.name, a.agent) == (b.schedule.name, b.agent):
        raise InputError("that compares an agent's games with themselves: give two runs, or two agents with --actor")
    for one, other in ((a, b), (b, a)):
        first = f"the run '{one.schedule.name}'"
        if one.schedule.tasks and not other.schedule.tasks:
            raise InputError(f"{first} has tasks and '{other.schedule.name}' has none, so they cannot be paired")
        if one.schedule.versus and not other.schedule.versus:
            raise InputError(f"the agents meet in {first}, and play alone in '{other.schedule.name}'")
    if _success_options(a) != _success_options(b):
        told = ", and ".join(f"'{side.schedule.name}' has {_success_options(side)}" for side in (a, b))
        raise InputError(
            f"the runs count a success differently: {told}. Give one run's `eval` command again with the other's "
            "options, which plays no game twice"
        )


def _success_options(side: Side) -> str:
    """Returns the options by which a run was last told what a success is, as they are typed."""
    given = [
        f"--{key.replace('_', '-')} {value if isinstance(value, str) else float(value)}"
        for key, value in sorted(side.reporting.items())
        if key.startswith("success")
    ]
    return " ".join(given) or "no option for that"


def differences(a: Side, b: Side) -> Iterator[str]:
    """Yields the words for each thing, other than the agent and the tasks, that the runs' trials do not share."""
    stored = [list(map(json.loads, {trial.properties[SETTINGS] for trial in side.trials})) for side in (a, b)]
    for key, words in _SETTINGS.items():
        own, other = ({json.dumps(settings.get(key), sort_keys=True) for settings in side} for side in stored)
        if own != other:
            yield words
    if not a.schedule.tasks and set(map(config_digest, a.trials)) != set(map(config_digest, b.trials)):
        yield "the game's config"
    own_names, other_names = ({next(iter(trial.scores)) for trial in side.trials if trial.scores} for side in (a, b))
    if own_names and other_names and own_names.isdisjoint(other_names):
        yield "the name of the main score"
    if a.opponents != b.opponents:
        yield "the opponents"
    own_actors, other_actors = (set().union(*map(_other_actors, side.trials)) for side in (a, b))
    if own_actors != other_actors:
        yield f"the actors around the agent ({', '.join(sorted(own_actors ^ other_actors))})"


def _other_actors(trial: TrialResult) -> set[str]:
    """Returns the labels of a trial's fixed actors and judges, which show their options, with their weights."""
    agents = {seat.name for seat in contested(trial)}
    others = [seat for seat in trial.actors if seat.name not in agents]
    return {f"{seat.label} with {seat.weights}" if seat.weights else seat.label for seat in others}


def match_blocks(a: Side, b: Side, *, with_edited: bool) -> Matching:
    """Pairs the blocks that have the same name. Tasks whose contents differ are paired only `with_edited`."""
    # A run's early stop may end the comparison too. Two stops in different orders of the tasks would pick the tasks by
    # their results, so then the second run's other tasks stay in, as games with no result.
    is_one_order = a.settings.get("task_file") == b.settings.get("task_file")
    own = a.blocks(a.stop)
    other = b.blocks(b.stop if is_one_order or a.stop == a.size else b.size)
    by_name = {block.name: block for block in other if block.name}
    named = {block.name: block for block in own if block.name}
    pairs = [(block, by_name[name]) for name, block in named.items() if name in by_name]
    edited = [one.name for one, two in pairs if one.contents and two.contents and one.contents != two.contents]
    if not with_edited:
        left_out = set(edited)
        pairs = [pair for pair in pairs if pair[0].name not in left_out]
    if not a.schedule.tasks:  # further seeds are as good as the first ones, so nobody gains by lacking them
        return Matching(pairs, unnamed=0, only_a=[], only_b=[], edited=[], lacking=0)
    only_a = [name for name in named if name not in by_name]
    only_b = [name for name in by_name if name not in named]
    unnamed_a = len(own) - len(named)
    unnamed_b = len(other) - len(by_name)
    return Matching(
        pairs,
        unnamed=min(unnamed_a + len(only_a), unnamed_b + len(only_b), unnamed_a + unnamed_b),
        only_a=only_a,
        only_b=only_b,
        edited=edited,
        lacking=max(len(only_b) - (a.size - len(named)), 0) + (0 if with_edited else len(edited)),
    )
