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

_WEIGHTS = re.compile(r"(?<=[?&]weights=)[^&]*")
_LABEL = re.compile(r"[^=?]+(?==)")


def each_version(actors: Sequence[Implementation], orchestrator: str | None, store: Location) -> list[Implementation]:
    """`latest` is fixed here too, so that an agent stays the same while a learner goes on publishing."""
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
                    agents += [_with_version(str(actor), reference, one) for one in select(reference, numbers)]
                else:
                    agents.append(actor)
        return agents

    return wait_for(expand())


def fixed_versions(fixed: FixedSeats, orchestrator: str | None, store: Location) -> FixedSeats:
    """Gives each fixed actor that names the latest weights the version that this is now."""
    if not isinstance(fixed, Mapping):
        return fixed
    pinned = dict(fixed)
    for name, actor in fixed.items():
        if actor is not None and _open_reference(actor):
            pinned[name], *others = each_version([actor], orchestrator, store)
            if others:
                raise InputError(f"the actor of '{name}' is one version, and not a range")
    return pinned


def _open_reference(actor: Implementation) -> str:
    text = found[0] if isinstance(actor, str) and (found := _WEIGHTS.search(actor)) else ""
    return text if is_range(text) or (is_reference(text) and text.endswith(f"@{LATEST}")) else ""


def _with_version(actor: str, reference: str, version: int) -> str:
    actor = _WEIGHTS.sub(f"{reference.partition('@')[0]}@{version}", actor)
    if is_range(reference) and (label := _LABEL.match(actor)) and "://" not in label[0]:
        return f"{label[0]}@{version}{actor[label.end() :]}"
    return actor
