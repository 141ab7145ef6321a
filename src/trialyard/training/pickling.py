"""Lets a bridge be pickled, as SuperSuit and vectors of subprocesses need."""

from typing import Any, Self

from trialyard.spec.params import TrialParams, with_plain_settings


class PickledByArguments:
    """A copy is a new bridge with the same arguments. It has no episode until it is reset."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        bridge = super().__new__(cls)
        bridge._arguments = arguments, keywords
        return bridge

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, keywords = self._arguments
        return _rebuild, (type(self), [*map(_plain, arguments)], {key: _plain(one) for key, one in keywords.items()})


def _plain(argument: Any) -> Any:
    return with_plain_settings(argument) if isinstance(argument, TrialParams) else argument


def _rebuild(kind: type, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    return kind(*arguments, **keywords)
