"""The names that a game gives its actions."""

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
    entry, taken = spec.action_names.add(actor_class=actor_class, seat=seat), dict[str, str]()
    for name, payload in payloads:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            rule = "it begins with a letter, and has only letters, digits, spaces, _, + and -"
            raise mistake(name, f"'{name}' cannot be the name of an action: {rule}")
        if (key := _loosely(name)) in taken:
            raise mistake(name, f"two actions have the names '{taken[key]}' and '{name}', which read the same")
        taken[key] = name
        entry.names.append(name)
        entry.payloads.append(payload)


class ActionNames:
    """`to_json` takes a payload. Actions are compared as JSON, since equal messages may have different bytes."""

    def __init__(self, wire: pb.ActionNames, to_json: Callable[[bytes], Any]) -> None:
        self._wire, self._to_json = wire, to_json

    def name_of(self, data: Any) -> str | None:
        return self._by_action.get(_key(data))

    def payload_of(self, name: str) -> bytes | None:
        return self._by_name.get(_loosely(name))

    def shown(self) -> list[str]:
        return list(self._by_action.values())

    def unknown(self, text: str) -> str:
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
    """So that "Half pot" is half_pot, and "e2-e4" is e2e4."""
    return re.sub(r"[\s_-]", "", name).casefold()
