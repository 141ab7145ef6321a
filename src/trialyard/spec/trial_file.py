"""Reads the parameters of a trial from a trial file."""

import logging
from pathlib import Path
from typing import Any

from trialyard.core.params import check_endpoint
from trialyard.core.seeds import SEED_LIMIT
from trialyard.spec.document import mistake, plain
from trialyard.spec.notation import LOCAL, parse_who, plain_endpoint
from trialyard.spec.participants import ActorParams, EnvironmentParams, encode_setting, take_weights
from trialyard.spec.protos.messages import read_number
from trialyard.spec.section import Section, located
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import CompiledSpec
from trialyard.spec.spec_file import (
    COGMENT_KEYS,
    PARAMS_KEYS,
    PARTICIPANT_KEYS,
    TIMEOUTS,
    actor_sections,
    open_trial_file,
    read_spec,
    unique_name,
)
from trialyard.weights import read_reference

log = logging.getLogger("trialyard.spec")


def read_params(path: Path, *, needs_actors: bool = True) -> dict[str, Any]:
    """Reads a trial file, and returns the keyword arguments of its `TrialParams`."""
    with open_trial_file(path) as file:
        spec = CompiledSpec(read_spec(file, path.parent))
        section = file.section("trial_params", PARAMS_KEYS)
        environment = section.section("environment", PARTICIPANT_KEYS)
        for key in COGMENT_KEYS:
            if section.get(key):
                log.warning("%s: '%s' applies only to trials that are started through Cogment's API", path, key)
        if needs_actors and not section.items("actors"):
            raise mistake(section.table, "to run a trial, the file needs `trial_params` with a list of `actors`")
        names = {environment.text("name", "env"): None}
        properties = section.section("properties", None)
        forfeit_reward = None if section.get("forfeit_reward") is None else section.text("forfeit_reward")
        return {
            "spec": spec.public,
            "environment": EnvironmentParams(**_read_participant(environment, spec.environment_config, "env")),
            "actors": tuple(_read_actor(entry, spec, names) for entry in actor_sections(file)),
            "trial_config": _read_setting(section, "config", spec.trial_config),
            "seed": section.count("seed", SEED_LIMIT),
            "max_steps": section.count("max_steps", 2**63) or 0,
            "max_inactivity": section.seconds("max_inactivity") or 0,
            "max_rejections": section.count("max_rejections", 2**32),
            "reconnect_timeout": section.seconds("reconnect_timeout") or 0,
            "forfeit_reward": None if forfeit_reward is None else read_number("forfeit_reward", forfeit_reward),
            "properties": {str(key): str(properties.text(key, "")) for key in properties.table},
        }


def _read_participant(section: Section, config_space: Space | None, default_name: str | None) -> dict[str, Any]:
    """Returns the keyword arguments that an environment's and an actor's parameters both have."""
    endpoint = section.text("endpoint", "")
    if endpoint != LOCAL:
        with located(endpoint):
            endpoint = plain_endpoint(endpoint)
            check_endpoint(endpoint)
    implementation = section.text("implementation", "")
    label = ""
    options = {}
    what, question_mark, _ = implementation.partition("?")
    if endpoint in ("", LOCAL) and ":" in what and question_mark:  # such as llm:MODEL?temperature=0
        with located(implementation):
            who = parse_who(str(implementation))
        implementation = who.implementation
        label = who.label
        options = plain(who.options)
    return {
        "name": str(section.text("name", default_name)),
        "endpoint": str(endpoint),
        "implementation": str(implementation),
        "label": str(section.text("label", label)),
        "options": options,
        "config": _read_setting(section, "config", config_space),
        **{name: section.seconds(name) for name in TIMEOUTS},
    }


def _read_actor(section: Section, spec: CompiledSpec, names: dict[str, None]) -> ActorParams:
    """Reads one entry of `actors`, and adds its name to the `names` that are taken."""
    unique_name(section, names, "participants")
    with located(section.get("actor_class")):
        actor_class = spec.actor_class(section.text("actor_class"))
    if section.get("default_action") is not None and not section.flag("optional"):
        raise mistake(
            section.get("default_action"), "only an optional actor plays a default_action: add `optional: true`"
        )
    if section.get("team") and actor_class.action_space is None:
        raise mistake(section.get("team"), "only players have teams, and this is an observer")
    common = _read_participant(section, actor_class.config_space, None)
    common["options"] |= plain(section.section("options", None).table)
    with located(section.get("weights") or section.get("implementation")):
        if weights := section.text("weights", "") or take_weights(common["options"]):
            read_reference(weights)
    return ActorParams(
        weights=str(weights) if weights else None,
        actor_class=actor_class.name,
        optional=section.flag("optional"),
        team=str(section.text("team", "")) or None,
        default_action=_read_setting(section, "default_action", actor_class.action_space),
        **common,
    )


def _read_setting(section: Section, key: str, space: Space | None) -> Any:
    """Reads the config or the default action under a key as a value of its space, or None if it is missing."""
    value = section.get(key)
    with located(value):
        payload = encode_setting(space, value, f"'{key}'")
    return None if value is None or space is None else space.decode(payload)
