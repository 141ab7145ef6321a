"""Puts a trial's configs into its result as JSON, since a client that reads the result may not have the spec."""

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
    """There is no spec until the environment has been reached."""
    if forfeits.is_priced(params, info):
        info.own_forfeit_reward = forfeits.culprits_reward(params, info)
    environment, space = params.environment, spec.environment_config if spec else None
    if space or environment.options:
        info.config = _as_json(space, environment.config, environment.options)
    if spec and spec.trial_config:
        info.trial_config = _as_json(spec.trial_config, params.trial_config, "")
    return info


def _as_json(space: Space | None, payload: bytes, options: str) -> str:
    is_short = len(payload) + len(options) <= _LONGEST_CACHED
    return (_convert if is_short else _convert.__wrapped__)(space, payload, options)


@functools.lru_cache(maxsize=256)
def _convert(space: Space | None, payload: bytes, options: str) -> str:
    try:
        fields = to_json(space.decode(payload), plain_integers=True) if isinstance(space, MessageSpace) else {}
        return strict_json({**json.loads(options or "{}"), **(fields if type(fields) is dict else {"value": fields})})
    except (DecodeError, ValueError, TypeError, RecursionError) as error:  # a client in another language wrote it
        return strict_json({"invalid": f"the config cannot be read: {error}"})
