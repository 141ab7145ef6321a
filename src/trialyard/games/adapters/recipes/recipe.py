"""Defines a recipe, and decides which arguments may go into one."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trialyard import pb
from trialyard._util.secret_names import is_secret_name
from trialyard.spec.notation import UNRECORDED, is_recorded_whole

_LONGEST_ARGUMENT = 16_384  # characters of JSON, since each episode's record has them
_URL_WITH_SECRETS = re.compile(r"://([^/\s]*@|\S*\?)")


@dataclass
class Recipe:
    """The name and the arguments that make a game again."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    """What the game was also made with: the names of arguments, and anything else in words."""

    def add_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Adds the game's own arguments. One that cannot be recorded is noted as missing."""
        for name, value in arguments.items():
            if name == "render_mode" and value in (None, "human"):
                continue
            if can_record(name, value):
                self.options[name] = value
            else:
                self.missing.append(name)

    def to_wire(self) -> pb.ParticipantParams:
        """Returns the fields of a record that have the arguments. What is missing shows in a result's config too."""
        options = {**self.options, UNRECORDED: self.missing} if self.missing else self.options
        text = json.dumps(options) if options else ""
        return pb.ParticipantParams(options=text, unrecorded_options=self.missing, inferred=True)


def can_record(name: str, value: Any) -> bool:
    """Returns whether an argument may be recorded.

    The user has not handed it to Trialyard, so this is stricter than for a config.
    """
    return is_recorded_whole(name, value) and _is_plain(value) and len(json.dumps(value)) <= _LONGEST_ARGUMENT


def _is_plain(value: Any) -> bool:
    """Returns whether JSON data has only Python's own types, unlike an enum's member, and no sign of a secret."""
    if type(value) is dict:
        return not any(map(is_secret_name, value)) and all(map(_is_plain, value.values()))
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is str:
        return not _URL_WITH_SECRETS.search(value)
    return value is None or type(value) in (bool, int) or isinstance(value, float)
