"""Lists the wrappers around a Gymnasium or PettingZoo environment, and puts recorded wrappers around one."""

from typing import Any

from trialyard._util.imports import import_object
from trialyard.errors import InputError, brief
from trialyard.spec.wrappers import WRAPPERS, entry_points_in


def inside_of(wrapper: Any) -> Any:
    """Returns the environment that a wrapper holds, or None if it is not where the libraries keep it."""
    own = getattr(wrapper, "__dict__", {})
    return own.get("env", own.get("aec_env"))


def wrappers_of(env: Any) -> list[Any]:
    """Lists an environment's wrappers, the innermost first."""
    game = env.unwrapped
    wrappers: list[Any] = []
    while env is not None and env is not game and not any(env is known for known in wrappers):
        wrappers.insert(0, env)
        env = inside_of(env)
    return wrappers


def with_wrappers(env: Any, described: Any, base: Any) -> Any:
    """Returns an environment within the wrappers that its argument describes. Each must be a subclass of `base`."""
    paths = entry_points_in({WRAPPERS: described})
    if paths is None:
        raise InputError(f"{WRAPPERS} is a list of mappings with an entry_point and kwargs, not {brief(described)}")
    for path, wrapper in zip(paths, described, strict=True):
        kind = import_object(path)
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise InputError(f"'{path}' is not the class of a wrapper")
        tuples = wrapper.get("tuples", ())
        arguments = {key: tuple(value) if key in tuples else value for key, value in wrapper.get("kwargs", {}).items()}
        env = kind(env, **arguments)
    return env
