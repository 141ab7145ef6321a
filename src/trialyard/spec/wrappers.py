"""Reads the argument in which a Gymnasium or PettingZoo game's wrappers are recorded. It imports neither library."""

from collections.abc import Mapping
from typing import Any

WRAPPERS = "additional_wrappers"
"""The argument that lists wrappers, the innermost first. Each has an `entry_point`, and may have `kwargs`, and `tuples`
with the names of those that were tuples."""
UNWRAPPED = "unwrapped"
"""The argument that takes off the wrappers which a PettingZoo game is registered with."""

# The modules of the libraries' own wrappers, without those that write files or open windows.
_HARMLESS = (
    "gymnasium.wrappers.atari_preprocessing:",
    "gymnasium.wrappers.common:",
    "gymnasium.wrappers.stateful_",
    "gymnasium.wrappers.transform_",
    "pettingzoo.utils.conversions:",
    "pettingzoo.utils.wrappers.clip_out_of_bounds:",
    "pettingzoo.utils.wrappers.terminate_illegal:",
)


def entry_points_in(options: Mapping[str, Any]) -> list[str] | None:
    """Returns the `module:Class` of each wrapper in a game's arguments, or None if their list is malformed."""
    wrappers = options.get(WRAPPERS, [])
    if not (isinstance(wrappers, list) and all(isinstance(wrapper, Mapping) for wrapper in wrappers)):
        return None
    paths = [wrapper.get("entry_point") for wrapper in wrappers]
    return paths if all(isinstance(path, str) for path in paths) else None


def has_harmless_wrappers(options: Mapping[str, Any]) -> bool:
    """Returns whether a game's arguments name no wrappers but those of the libraries' own that have no effects."""
    paths = entry_points_in(options)
    return paths is not None and all(path.startswith(_HARMLESS) for path in paths)
