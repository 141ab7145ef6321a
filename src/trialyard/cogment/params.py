"""Translates Cogment's trial parameters to and from Trialyard's own, which are called native here."""

from collections.abc import Container
from pathlib import Path

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard._util.files import read_text
from trialyard.core.params import DIALLED, check_endpoint
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import InputError
from trialyard.spec.document import mistake, parse
from trialyard.spec.notation import plain_endpoint
from trialyard.spec.protos import messages
from trialyard.spec.section import Section, in_file
from trialyard.spec.spec_file import UNUSED_BY_US

DEFAULT_MAX_INACTIVITY = 30  # only for parameters from a file


def load_defaults(path: Path) -> tuple[cog.TrialParams, bool]:
    """Returns the default trial parameters in a file, and whether that file also holds a spec."""
    params = cog.TrialParams(max_inactivity=DEFAULT_MAX_INACTIVITY)
    with in_file(path):
        file = Section(parse(read_text(path), unread=UNUSED_BY_US), "a parameter file", None, line=1)
        if "trial_params" not in file.table:
            raise mistake(file.table, "the file needs `trial_params`")
        messages.fill(params, file.section("trial_params", None).table)
    return params, "actor_classes" in file.table


def to_native(params: cog.TrialParams, dialled_in: Container[str]) -> pb.TrialParams:
    """Returns Cogment's trial parameters as Trialyard's.

    `dialled_in` holds the implementations of the services that have dialled in, which need no endpoint.
    """
    native = pb.TrialParams(
        trial_config=params.trial_config.content,
        # Cogment plays one more step after its limit. For both, 0 is no limit.
        max_steps=params.max_steps + 1 if params.max_steps else 0,
        max_inactivity=params.max_inactivity,
        properties=params.properties,
    )
    _copy_participant(native.environment, params.environment, dialled_in)
    native.environment.name = params.environment.name or "env"
    native.environment.response_timeout = 0  # Cogment sets an environment no deadline
    for actor in params.actors:
        if not actor.actor_class:
            raise InputError(f"the actor '{actor.name}' has no actor class")
        seat = native.actors.add(actor_class=actor.actor_class, optional=actor.optional)
        _copy_participant(seat, actor, dialled_in)
        seat.response_timeout = actor.response_timeout
        # A service with no time-out gets one try at being reached, and then all the time that it needs.
        if actor.initial_connection_timeout or seat.endpoint == OPEN_SEAT:
            seat.initial_connection_timeout = actor.initial_connection_timeout
        if actor.optional and actor.HasField("default_action"):
            seat.default_action = actor.default_action.content
    return native


def from_native(native: pb.TrialParams) -> cog.TrialParams:
    """Returns the part of Trialyard's trial parameters that Cogment's can express."""
    params = cog.TrialParams()
    for actor in native.actors:
        params.actors.add(actor_class=actor.actor_class)
    participants: list[cog.EnvironmentParams | cog.ActorParams] = [params.environment, *params.actors]
    for theirs, ours in zip(participants, (native.environment, *native.actors), strict=True):
        theirs.name = ours.name
        theirs.implementation = ours.implementation
        if ours.HasField("config"):
            theirs.config.content = ours.config
    return params


def address_of(endpoint: str, what: str) -> str:
    """Returns the HOST:PORT of a service that can only be dialled, such as a hook or a datalog.

    Any endpoint but grpc://HOST:PORT raises an InputError, in which `what` names the service.
    """
    if not plain_endpoint(endpoint).startswith(DIALLED):
        raise InputError(f"the endpoint of {what} is written grpc://HOST:PORT, not '{endpoint}'")
    check_endpoint(endpoint)
    return endpoint.removeprefix(DIALLED)


def _copy_participant(
    native: pb.ParticipantParams, params: cog.EnvironmentParams | cog.ActorParams, dialled_in: Container[str]
) -> None:
    """Copies the fields that environments and actors share from Cogment's parameters into `native`."""
    native.name = params.name
    native.implementation = params.implementation
    if params.endpoint:
        native.endpoint = plain_endpoint(params.endpoint)
    elif params.implementation not in dialled_in:
        raise InputError(
            f"'{params.name or 'env'}' has no endpoint, and the orchestrator has no directory: "
            "give it a grpc://HOST:PORT, or the orchestrator a --directory_endpoint"
        )
    if params.HasField("config"):
        native.config = params.config.content
