"""The command `trialyard fork`, which plays a stored trial on from one of its ticks."""

import difflib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.identifiers import new_ids
from trialyard.cli import options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.record_text import heading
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
environment = click.option(
    "--environment", metavar=options.WHO, help="The environment to play in. Default: the recorded one."
)


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option("--tick", type=click.IntRange(0), required=True, metavar="T", help="Go on from this tick's observations.")
@click.option("--actor", "actors", multiple=True, metavar=ACTOR, help="Plays this seat, or the next one, from there.")
@click.option("--action", "actions", multiple=True, metavar="SEAT=MOVE", help="A move to play at that tick.")
@click.option(
    "--seed", type=click.IntRange(0, 2**53 - 1), metavar="S", help="The seed from that tick on. Default: the parent's."
)
@click.option(
    "--max-steps",
    type=click.IntRange(0, 2**63),
    metavar="N",
    help="Truncate after N steps. 0: never. Default: the parent's.",
)
@click.option("--id", "own_id", help="The fork's id. An id that exists is not run again.")
@environment
@options.command_cost_limit
@options.cache
@options.properties
@options.where_trials_run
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
            parent = await client.get(await full_id(client, trial_id))
            forks = await read_forks(client, parent, actors, environment)
            if not orchestrator and forks.open_seats:
                seat = forks.open_seats[0]
                raise InputError(f"nobody can join the open seat '{seat}' here: say who plays it, with --actor")
            moves = _read_moves(forks, actions)
            fork_properties = options.read_properties(properties)
            fork_id = own_id or next(new_ids(1))
            params = forks.at(tick, moves, seed, max_steps, id=fork_id, properties=fork_properties)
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
        sys.exit(1)
    sys.exit(0 if result.end.ok else 1)


async def _play(client: "Client", params: "TrialParams", budget: Budget | None) -> "TrialResult":
    """Plays the fork and returns its result. Its cost counts against the budget, if there is one."""
    import contextlib

    from trialyard.client.coverage import Coverage
    from trialyard.client.spending import settle

    coverage = Coverage([params], has_cost_limit=budget is not None)
    accounting = contextlib.closing(budget.watch(str(params.id))) if budget else contextlib.nullcontext()
    with accounting as account:
        async with contextlib.aclosing(client.run([params])) as results:
            result = await anext(results)
        if account:
            settle(account, result)
    coverage.see(result)
    return result


async def read_forks(client: "Client", parent: "TrialInfo", actors: Sequence[str], environment: str | None) -> "Forks":
    """Returns the maker of a trial's forks, with the values of --actor in their seats.

    An actor whose label is a seat's name plays that seat. The others fill the remaining seats in order.
    """
    from trialyard.client.client import session_of
    from trialyard.client.forks import Forks

    seats = [actor.name for actor in parent.actors]
    actor_by_seat: dict[str, str] = {}
    unplaced = []
    for actor in actors:
        name, equals, what = actor.partition("=")
        if equals and name in actor_by_seat:
            raise InputError(f"the seat '{name}' is given two actors")
        if equals and name in seats:
            actor_by_seat[name] = what
        elif equals and difflib.get_close_matches(name, seats, cutoff=0.8):  # a mistyped seat, and not a label
            raise InputError(f"there is no seat '{name}'; {choose_from(name, seats)}")
        else:
            unplaced.append(actor)
    free_seats = [name for name in seats if name not in actor_by_seat]
    if len(unplaced) > len(free_seats):
        raise InputError(f"{len(actors)} actors were given, but the seats are: {', '.join(seats)}")
    actor_by_seat.update(zip(free_seats, unplaced, strict=False))
    return await Forks.of(session_of(client), parent.id, actor_by_seat, environment)


def _read_moves(forks: "Forks", pairs: Sequence[str]) -> dict[str, Any]:
    """Reads the values of --action, and returns each seat's move as a value of its action space."""
    moves = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in moves:
            raise InputError(f"cannot read the action '{pair}': write SEAT=MOVE, once for a seat")
        moves[name] = forks.action_space(name).from_text(text)
    return moves


async def _warn_of_rejections(client: "Client", result: "TrialResult", moves: dict[str, Any]) -> None:
    """Warns of each of the user's moves that the game rejected at the fork's tick."""
    import contextlib

    async with contextlib.aclosing(client.trial(result.id).follow()) as ticks:
        async for tick in ticks:
            if tick.tick == result.fork_tick:
                for name in moves.keys() & tick.rejected.keys():
                    warn(f"warning: the game rejected the move of '{name}': {tick.rejected[name]}")
                return
