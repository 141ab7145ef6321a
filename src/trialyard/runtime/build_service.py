"""Builds a service from names, as `trialyard serve` is given them."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trialyard.errors import InputError
from trialyard.runtime.names.resolve import (
    ENVIRONMENT_PREFIXES,
    find_factory,
    find_text_game,
    is_class_name,
    is_game_name,
)
from trialyard.runtime.names.targets import game, spec_of_actor
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.service.implementation import Implementation
from trialyard.spec.notation import parse_who
from trialyard.spec.participants import ParticipantParams, local_participant
from trialyard.spec.spec import Spec, compiled


def build_service(
    target: str | None, environments: Sequence[str], actors: Sequence[str], config: Mapping[str, Any], **place: Any
) -> ServiceRunner:
    spec = None
    if target and (is_game_name(target) or is_class_name(target)):
        spec = game(target, **config).spec
        environments = environments or ([] if actors else [target])
    elif target:
        spec = Spec.load(Path(target) / "trial.yaml" if Path(target).is_dir() else target)
    bridged = [
        what
        for what in filter(None, (target, *environments))
        if parse_who(what).implementation.partition(":")[0] in ENVIRONMENT_PREFIXES
    ]
    if config and not bridged:
        raise InputError("--config is for games of other libraries; the rest get their config with each trial")
    service = ServiceRunner(**place)
    for what in environments:
        offered, own_spec = local_participant("", what), spec
        if is_game_name(str(offered.implementation)):
            params = game(str(offered.implementation), **{**config, **offered.options})
            offered, own_spec = dataclasses.replace(offered, options=params.environment.options), params.spec
        elif spec is None and (text_game := find_text_game(offered.implementation)):
            own_spec = game(text_game).spec
        elif spec is None:
            raise InputError(f"the environment '{what}' needs a spec: name its trial file first")
        _offer(service.environments, what, offered, own_spec, is_environment=True)
    for what in actors:
        offered = local_participant("", what)
        _offer(service.actors, what, offered, spec or spec_of_actor(offered.implementation), is_environment=False)
    return service


def _offer(
    entries: dict[str, Implementation],
    what: str,
    offered: ParticipantParams,
    spec: Spec | None,
    *,
    is_environment: bool,
) -> None:
    """It is served under its label, or else under its host or what follows the colon."""
    own = str(offered.implementation)
    name = own.partition("://")[2].partition("/")[0] or own.split(":", 1)[-1]
    name = offered.label if "=" in what.partition("?")[0].partition("://")[0] else name
    if name in entries:
        raise InputError(f"two implementations would be served as '{name}': give one a label, as in other={what}")
    factory = find_factory(offered.implementation, offered.options, is_environment=is_environment)
    entries[name] = Implementation(name, factory, compiled(spec) if spec else None, is_environment=is_environment)
