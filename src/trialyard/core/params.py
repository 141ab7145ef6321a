"""Checks a trial's parameters. Each check raises InputError for a value that is not acceptable."""

import math

from trialyard import pb
from trialyard.core.contract import parse_json
from trialyard.core.participants import OPEN_SEAT
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import InputError, choose_from
from trialyard.limits import ACTORS, PAYLOAD_MIB

# How an endpoint begins.
DIALLED = "grpc://"  # the orchestrator dials the service
ATTACHED = "service://"  # the service has dialled in


def check_settings(params: pb.TrialParams) -> None:
    """Checks the parameters of the trial as a whole, leaving out its participants."""
    check_seed(params.seed)
    if params.HasField("fork"):
        check_seed(params.fork.seed)
    if params.id and not (len(params.id) <= 200 and params.id.isprintable()):
        raise InputError("a trial id is at most 200 printable characters")
    check_seconds("max_inactivity", params.max_inactivity)
    check_seconds("reconnect_timeout", params.reconnect_timeout)
    if params.result_only and params.reconnect_timeout:
        raise InputError("a trial is recovered from its record, so one with a reconnect_timeout must keep it")
    check_forfeit_reward(params.forfeit_reward)


def check_size(params: pb.TrialParams, most_mib: int, most_actors: int) -> None:
    """Checks the size of a trial's parameters and its number of actors, given the values of those two limits."""
    if params.ByteSize() > most_mib * 2**20:
        raise InputError(f"the trial's parameters are over {PAYLOAD_MIB.name(most_mib)}")
    if len(params.actors) > most_actors:
        raise InputError(f"{len(params.actors):,} actors are over {ACTORS.name(most_actors)}")


def check_forfeit_reward(reward: float) -> None:
    """Checks that a trial's `forfeit_reward` is finite."""
    if not math.isfinite(reward):
        raise InputError(f"forfeit_reward is a finite number, not {reward}")


def check_participants(params: pb.TrialParams) -> None:
    """Checks the parameters of a trial's environment and of each of its actors."""
    if not params.actors:
        raise InputError("a trial needs at least one actor")
    if params.environment.endpoint == OPEN_SEAT:
        raise InputError(f"only an actor's endpoint can be '{OPEN_SEAT}'")
    if params.environment.weights:
        raise InputError("only an actor can be given weights")
    names: set[str] = set()
    for participant in (params.environment, *params.actors):
        check_participant(participant, names)
    for actor in params.actors:
        if actor.options and type(parse_json(actor.options)) is not dict:
            raise InputError(f"the options of '{actor.name}' are not a JSON object")


def check_participant(params: pb.ParticipantParams, taken_names: set[str]) -> None:
    """Checks one participant's parameters, and adds its name to `taken_names`."""
    name = params.name
    check_name(name)
    if name in taken_names:
        raise InputError(f"two participants are named '{name}'")
    taken_names.add(name)
    if params.team:
        check_name(params.team)
    check_endpoint(params.endpoint)
    check_seconds("response_timeout", params.response_timeout)
    check_seconds("initial_connection_timeout", params.initial_connection_timeout)
    if (params.weights or params.options) and params.endpoint == OPEN_SEAT:
        raise InputError(f"whoever joins the open seat '{name}' brings an actor, so it takes no weights or options")
    if params.HasField("default_action") and not params.optional:
        raise InputError(f"'{name}' has a default_action, which only an optional actor plays: add `optional: true`")


def check_name(name: str) -> None:
    """Checks a name, such as a participant's or a team's. It may have no `*`, which is the wildcard in addresses."""
    if not name or "*" in name or not name.isprintable():
        raise InputError(f"{name!r} cannot be a name: a name is printable, not empty, and has no '*'")


def check_seed(seed: int) -> None:
    """Checks that a seed is from 0 to 2^53 - 1."""
    if not 0 <= seed < SEED_LIMIT:
        raise InputError(f"a seed is from 0 to 2^53 - 1, not {seed}")


def check_rewards(game: pb.Implementation) -> None:
    """Checks that the rewards which a game declares for a forfeit are finite."""
    if not (math.isfinite(game.forfeit_reward) and math.isfinite(game.win_reward)):
        raise InputError(f"the forfeit_reward and win_reward of '{game.name}' are finite numbers")


def check_seconds(name: str, seconds: float) -> None:
    """Checks that the setting called `name` is a finite number of seconds, and not negative."""
    if not (math.isfinite(seconds) and seconds >= 0):
        raise InputError(f"{name} is a number of seconds, or 0 for no limit, not {seconds:g}")


def check_endpoint(endpoint: str) -> None:
    """Checks that an endpoint is empty, an open seat, a service that has dialled in, or an address to dial."""
    if endpoint.startswith(DIALLED):
        check_address(endpoint.removeprefix(DIALLED))
    elif endpoint not in ("", OPEN_SEAT) and not endpoint.startswith(ATTACHED):
        raise InputError(f"'{endpoint}' is not an endpoint: write grpc://HOST:PORT or {OPEN_SEAT}, or leave it out")


def check_address(address: str) -> None:
    """Checks that an address is a plain HOST:PORT."""
    host, _, port = address.rpartition(":")
    # gRPC would read a further colon or a slash as a scheme, such as unix:.
    plain_host = host and "/" not in host and (":" not in host or host.startswith("["))
    if not (plain_host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise InputError(f"'{address}' is not an address: write HOST:PORT, such as 127.0.0.1:9000")


def actor_class_of(seat: pb.ParticipantParams, spec: pb.Spec) -> pb.ActorClass:
    """Returns a seat's actor class from the spec, and raises InputError if the spec has no such class."""
    for actor_class in spec.actor_classes:
        if actor_class.name == seat.actor_class:
            return actor_class
    known = choose_from(seat.actor_class, (actor_class.name for actor_class in spec.actor_classes))
    raise InputError(f"'{seat.name}' has the unknown actor class '{seat.actor_class}'; {known}")
