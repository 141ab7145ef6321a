"""Puts a trial's configs into its result as JSON, since a client that reads the result may not have the spec."""

import contextlib
import functools
import json

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard._util.text import strict_json
from trialyard.core import forfeits
from trialyard.spec.protos.to_json import to_json
from trialyard.spec.spaces.space import MessageSpace, Space
from trialyard.spec.spec import CompiledSpec

_LONGEST_CACHED = 4096


def add_configs(info: pb.TrialInfo, params: pb.TrialParams, spec: CompiledSpec | None) -> pb.TrialInfo:
    """Adds a trial's configs to its info, with what a seat at fault earns, and returns that info.

    `spec` is None for a trial whose environment has not been reached.
    """
    if forfeits.is_priced(params, info):
        info.own_forfeit_reward = forfeits.culprits_reward(params, info)
    environment = params.environment
    space = spec.environment_config if spec else None
    if space or environment.options:
        info.config = _as_json(space, environment.config, environment.options)
    if spec and spec.wire.task_field:
        info.config = _with_task(info.config, spec.wire.task_field)
    if spec and spec.trial_config:
        info.trial_config = _as_json(spec.trial_config, params.trial_config, "")
    return info


def _with_task(config: str, field: str) -> str:
    """Returns a config with its task as an object, in place of the text that carries it."""
    fields = json.loads(config or "{}")
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):  # the environment reports a wrong one
        fields[field] = json.loads(fields[field])
    return strict_json(fields)


def _as_json(space: Space | None, payload: bytes, options: str) -> str:
    """Returns a config as JSON, from a cache if it is short, since many trials have the same one."""
    if len(payload) + len(options) <= _LONGEST_CACHED:
        return _convert(space, payload, options)
    return _convert.__wrapped__(space, payload, options)


@functools.lru_cache(maxsize=256)
def _convert(space: Space | None, payload: bytes, options: str) -> str:
    """Returns one JSON object that has both the options and the config's fields."""
    try:
        fields = to_json(space.decode(payload), plain_integers=True) if isinstance(space, MessageSpace) else {}
        if type(fields) is not dict:  # a well-known type, such as a Duration, is a single value in JSON
            fields = {"value": fields}
        return strict_json({**json.loads(options or "{}"), **fields})
    except (DecodeError, ValueError, TypeError, RecursionError) as error:  # a client in another language wrote it
        return strict_json({"invalid": f"the config cannot be read: {error}"})
