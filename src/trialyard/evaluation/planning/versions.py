"""Turns an agent that names a range of weights into one agent for each version."""

import re
from collections.abc import Mapping, Sequence

from trialyard.client.blocking import wait_for
from trialyard.client.client import session_of
from trialyard.errors import InputError
from trialyard.evaluation.planning.fixed import FixedSeats
from trialyard.runtime.connection import connection_to
from trialyard.spec.participants import Implementation
from trialyard.spec.pool import Pool
from trialyard.store.location import Location
from trialyard.weights import LATEST, is_range, is_reference, select

# Two parts of an actor that is written as LABEL=NAME?weights=WEIGHTS.
_WEIGHTS = re.compile(r"(?<=[?&]weights=)[^&]*")
_LABEL = re.compile(r"[^=?]+(?==)")


def each_version(actors: Sequence[Implementation], orchestrator: str | None, store: Location) -> list[Implementation]:
    """Returns the actors, with one actor for each version in place of any that names a range of weights.

    `latest` becomes a number here too, so that an agent stays the same while a learner goes on publishing.
    """
    if any(isinstance(actor, Pool) for actor in actors):
        raise InputError("a pool is many agents in one: evaluate a range of its versions, as in ?weights=NAME@1..10")
    if not any(map(_open_reference, actors)):
        return list(actors)

    async def expand() -> list[Implementation]:
        agents: list[Implementation] = []
        async with connection_to(orchestrator, store, must_exist=True) as client:
            for actor in actors:
                if reference := _open_reference(actor):
                    numbers = await session_of(client).weights_numbers(reference.partition("@")[0])
                    for version in select(reference, numbers):
                        agents.append(_with_version(str(actor), reference, version))
                else:
                    agents.append(actor)
        return agents

    return wait_for(expand())


def fixed_versions(fixed: FixedSeats, orchestrator: str | None, store: Location) -> FixedSeats:
    """Returns the fixed seats, with the present version's number for each actor that names the latest weights."""
    if not isinstance(fixed, Mapping):
        return fixed
    pinned = dict(fixed)
    for name, actor in fixed.items():
        if actor is not None and _open_reference(actor):
            version, *others = each_version([actor], orchestrator, store)
            if others:
                raise InputError(f"the actor of '{name}' is one version, and not a range")
            pinned[name] = version
    return pinned


def _open_reference(actor: Implementation) -> str:
    """Returns the weights that an actor names, if they are a range or the latest version, and else an empty text."""
    found = _WEIGHTS.search(actor) if isinstance(actor, str) else None
    reference = found[0] if found else ""
    is_open = is_range(reference) or (is_reference(reference) and reference.endswith(f"@{LATEST}"))
    return reference if is_open else ""


def _with_version(actor: str, reference: str, version: int) -> str:
    """Returns an actor with one version in place of `reference`. Each of a range gets its version in its label."""
    actor = _WEIGHTS.sub(f"{reference.partition('@')[0]}@{version}", actor)
    label = _LABEL.match(actor)
    if is_range(reference) and label and "://" not in label[0]:
        return f"{label[0]}@{version}{actor[label.end() :]}"
    return actor
