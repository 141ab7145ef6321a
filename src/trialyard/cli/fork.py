"""`trialyard fork`."""

import difflib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.identifiers import new_ids
from trialyard.cli import options
from trialyard.cli.record_text import heading
from trialyard.cli.running import run_until_signal
from trialyard.cli.terminal import say, say_json, warn
from trialyard.cli.trials import full_id
from trialyard.cost.budgets import Budget
from trialyard.errors import InputError, choose_from

if TYPE_CHECKING:
    from trialyard.client.client import Client
    from trialyard.client.forks import Forks
    from trialyard.client.results import TrialInfo, TrialResult
    from trialyard.spec.params import TrialParams

ACTOR = "[SEAT=]WHAT[?KEY=VALUE&...]"
environment = click.option("--environment", metavar=options.WHO, help="Default: the recorded one.")


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option("--tick", type=click.IntRange(0), required=True, metavar="T", help="Go on from this tick's observations.")
@click.option("--actor", "actors", multiple=True, metavar=ACTOR, help="Plays this seat, or the next one, from there.")
@click.option("--action", "actions", multiple=True, metavar="SEAT=MOVE", help="Is played at that tick.")
@click.option("--seed", type=click.IntRange(0, 2**53 - 1), metavar="S", help="For later chance. Default: the parent's.")
@click.option("--max-steps", type=click.IntRange(0, 2**63), metavar="N", help="Default: the parent's. 0: no limit.")
@click.option("--id", "own_id", help="The fork's id. An id that exists is not run again.")
@environment
@options.own_spending
@options.cache
@options.properties
@options.where
@options.as_json
def fork(
    trial_id: str,
    tick: int,
    actors: tuple[str, ...],
    actions: tuple[str, ...],
    seed: int | None,
    max_steps: int | None,
    own_id: str | None,
    environment: str | None,
    max_cost: float | None,
    properties: tuple[str, ...],
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
) -> None:
    """Play a trial on from one of its ticks, with other actors or a given move."""
    from trialyard.core.participants import KEPT_SEED

    budget = None if max_cost is None else Budget(max_cost)

    async def play() -> "TrialResult":
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            forks = await read_forks(client, await client.get(await full_id(client, trial_id)), actors, environment)
            if not orchestrator and (seats := forks.open_seats):
                raise InputError(f"nobody can join the open seat '{seats[0]}' here: say who plays it, with --actor")
            moves, labels = _read_moves(forks, actions), options.read_properties(properties)
            params = forks.at(tick, moves, seed, max_steps, id=own_id or next(new_ids(1)), properties=labels)
            result = await _play(client, params, budget)
            if moves:
                await _warn_of_rejections(client, result, moves)
            return result

    result = run_until_signal(play())
    if as_json:
        say_json(result.to_json())
    else:
        say(heading(result))
    if result.info.get(KEPT_SEED):
        warn("warning: the game took no new seed, so any chance in it follows the parent's. The actors' does not")
    if budget and budget.stopped_by:
        warn(f"error: the fork was stopped: {budget.stopped_by}")
    sys.exit(0 if result.end.ok and not (budget and budget.stopped_by) else 1)


async def _play(client: "Client", params: "TrialParams", budget: Budget | None) -> "TrialResult":
    import contextlib

    from trialyard.client.spending import settle

    with contextlib.closing(budget.watch(str(params.id))) if budget else contextlib.nullcontext() as account:
        async with contextlib.aclosing(client.run([params])) as results:
            result = await anext(results)
        if account:
            settle(account, result)
    return result


async def read_forks(client: "Client", parent: "TrialInfo", actors: Sequence[str], environment: str | None) -> "Forks":
    """An actor whose label is a seat's name plays that seat. The others fill the remaining seats in order."""
    from trialyard.client.client import session_of
    from trialyard.client.forks import Forks

    names, chosen, unplaced = [actor.name for actor in parent.actors], dict[str, str](), []
    for actor in actors:
        name, equals, what = actor.partition("=")
        if equals and name in chosen:
            raise InputError(f"the seat '{name}' is given two actors")
        if equals and name in names:
            chosen[name] = what
        elif equals and difflib.get_close_matches(name, names, cutoff=0.8):
            raise InputError(f"there is no seat '{name}'; {choose_from(name, names)}")
        else:
            unplaced.append(actor)
    if len(unplaced) > len(free := [name for name in names if name not in chosen]):
        raise InputError(f"{len(actors)} actors were given, but the seats are: {', '.join(names)}")
    return await Forks.of(session_of(client), parent.id, chosen | dict(zip(free, unplaced, strict=False)), environment)


def _read_moves(forks: "Forks", pairs: Sequence[str]) -> dict[str, Any]:
    moves = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in moves:
            raise InputError(f"cannot read the action '{pair}': write SEAT=MOVE, once for a seat")
        moves[name] = forks.action_space(name).from_text(text)
    return moves


async def _warn_of_rejections(client: "Client", result: "TrialResult", moves: dict[str, Any]) -> None:
    import contextlib

    async with contextlib.aclosing(client.trial(result.id).follow()) as ticks:
        async for tick in ticks:
            if tick.tick == result.fork_tick:
                for name in moves.keys() & tick.rejected.keys():
                    warn(f"warning: the game rejected the move of '{name}': {tick.rejected[name]}")
                return
