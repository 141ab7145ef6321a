"""Builds a service from names, as `trialyard serve` is given them."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trialyard.errors import InputError
from trialyard.runtime.names.resolve import (
    ENVIRONMENT_PREFIXES,
    find_declared_game,
    find_factory,
    is_class_name,
    is_game_name,
)
from trialyard.runtime.names.targets import game, spec_of_actor
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.service.implementation import Implementation
from trialyard.spec.notation import HARNESS, given_label, parse_who
from trialyard.spec.participants import ParticipantParams, local_participant
from trialyard.spec.spec import Spec, compiled


def build_service(
    target: str | None, environments: Sequence[str], actors: Sequence[str], config: Mapping[str, Any], **place: Any
) -> ServiceRunner:
    """Returns a service that offers the named environments and actors. It is not running yet.

    Args:
        target: the game or trial file whose spec they follow. A game that is named alone serves its own environment.
        environments: the environments to offer, each written as [LABEL=]NAME[?OPTIONS].
        actors: the actors to offer, written in the same way.
        config: arguments for the games of other libraries.
        **place: further arguments of `ServiceRunner`, such as its port or its orchestrator.
    """
    spec = None
    if target and (is_game_name(target) or is_class_name(target)):
        spec = game(target, **config).spec
        if not (environments or actors):
            environments = [target]
    elif target:
        spec = Spec.load(Path(target) / "trial.yaml" if Path(target).is_dir() else target)
    outside_games = [
        what
        for what in filter(None, (target, *environments))
        if parse_who(what).implementation.partition(":")[0] in ENVIRONMENT_PREFIXES
    ]
    if config and not outside_games:
        raise InputError("--config is for games of other libraries; the rest get their config with each trial")
    service = ServiceRunner(**place)
    for what in environments:
        offered = local_participant("", what)
        if is_game_name(str(offered.implementation)):
            params = game(str(offered.implementation), **{**config, **offered.options})
            offered = dataclasses.replace(offered, options=params.environment.options)
            own_spec = params.spec
        elif spec is not None:
            own_spec = spec
        elif declared := find_declared_game(offered.implementation):
            own_spec = game(declared).spec
        else:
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
    """Adds an implementation to a service's `entries`. `what` is the text from which `offered` was read."""
    name = _served_name(what, offered)
    if name in entries:
        raise InputError(f"two implementations would be served as '{name}': give one a label, as in other={what}")
    factory = find_factory(offered.implementation, offered.options, is_environment=is_environment)
    entries[name] = Implementation(name, factory, compiled(spec) if spec else None, is_environment=is_environment)


def _served_name(what: str, offered: ParticipantParams) -> str:
    """Returns the name to serve an implementation under: its label, or its URL's host, or the text after its colon."""
    if given_label(what):
        return offered.label
    implementation = str(offered.implementation)
    if implementation.startswith(HARNESS) and set(implementation.removeprefix(HARNESS)) & set(":=?"):
        raise InputError("no trial could name a command that has ':', '=' or '?': serve it as LABEL=harness:COMMAND")
    host = implementation.partition("://")[2].partition("/")[0]
    return host or implementation.split(":", 1)[-1]
