"""Checks and looks up the names that a game gives its actions."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from trialyard import pb
from trialyard.spec.document import mistake

_NAME = re.compile(r"[^\W\d_]([\w +-]*\w)?")  # so that it is never a number, and can stand in a list
_MOST_LISTED = 30


def add_names(spec: pb.Spec, actor_class: str, seat: str, payloads: Iterable[tuple[str, bytes]]) -> None:
    """Adds names, each with its action's payload, to a spec. The seat "" stands for every seat of the class.

    Raises InputError for an invalid name, or for two that read the same.
    """
    entry = spec.action_names.add(actor_class=actor_class, seat=seat)
    taken: dict[str, str] = {}
    for name, payload in payloads:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            rule = "it begins with a letter, and has only letters, digits, spaces, _, + and -"
            raise mistake(name, f"'{name}' cannot be the name of an action: {rule}")
        key = _loosely(name)
        if key in taken:
            raise mistake(name, f"two actions have the names '{taken[key]}' and '{name}', which read the same")
        taken[key] = name
        entry.names.append(name)
        entry.payloads.append(payload)


class ActionNames:
    """Finds the name of an action, and the action of a name.

    Actions are compared as JSON, since equal messages may have different bytes. `to_json` turns a payload into that.
    """

    def __init__(self, wire: pb.ActionNames, to_json: Callable[[bytes], Any]) -> None:
        self._wire = wire
        self._to_json = to_json

    def name_of(self, data: Any) -> str | None:
        """Returns the first name of an action that is given as JSON data, or None if it has none."""
        return self._by_action.get(_key(data))

    def payload_of(self, name: str) -> bytes | None:
        """Returns the payload of the action with this name, however that is spelt, or None."""
        return self._by_name.get(_loosely(name))

    def shown(self) -> list[str]:
        """Returns the first name of each action that has one."""
        return list(self._by_action.values())

    def unknown(self, text: str) -> str:
        """Returns the error message for a text that is no name. It lists the names, if they are few."""
        known = f" ({', '.join(self.shown())})" if len(self._by_action) <= _MOST_LISTED else ""
        return f"'{text}' is not the name of an action{known}"

    @cached_property
    def _by_name(self) -> dict[str, bytes]:
        return dict(zip(map(_loosely, self._wire.names), self._wire.payloads, strict=False))

    @cached_property
    def _by_action(self) -> dict[str, str]:
        names: dict[str, str] = {}
        for name, payload in zip(self._wire.names, self._wire.payloads, strict=False):
            names.setdefault(_key(self._to_json(payload)), name)
        return names


def _key(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


def _loosely(name: str) -> str:
    """Returns the form in which names are compared, so that "Half pot" is half_pot, and "e2-e4" is e2e4."""
    return re.sub(r"[\s_-]", "", name).casefold()
