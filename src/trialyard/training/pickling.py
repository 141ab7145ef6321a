"""Lets a bridge be pickled, as SuperSuit and vectors of subprocesses need."""

import inspect
from types import MethodType
from typing import Any, ClassVar, Self

from trialyard.spec.params import TrialParams, with_plain_settings


class PickledByArguments:
    """Pickles a bridge by its arguments. The copy is a new bridge, which has no episode until it is reset."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    __signature__: ClassVar[inspect.Signature]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # Python 3.11.2, which Debian has, would show the arguments of `__new__` for a class that inherits `__init__`.
        cls.__signature__ = inspect.signature(MethodType(cls.__init__, cls))

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        bridge = super().__new__(cls)
        bridge._arguments = arguments, keywords
        return bridge

    def __reduce__(self) -> tuple[Any, ...]:
        arguments, keywords = self._arguments
        plain_arguments = [_plain(argument) for argument in arguments]
        plain_keywords = {key: _plain(value) for key, value in keywords.items()}
        return _rebuild, (type(self), plain_arguments, plain_keywords)


def _plain(argument: Any) -> Any:
    """Returns an argument in a form that can be pickled: a trial's parameters get their settings as plain data."""
    return with_plain_settings(argument) if isinstance(argument, TrialParams) else argument


def _rebuild(kind: type, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    return kind(*arguments, **keywords)
