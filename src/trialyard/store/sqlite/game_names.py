"""Lists the ways in which one Gymnasium or PettingZoo game may be named in a store.

A trial has its game's name as the user wrote it, and a bridge that was given an object has the registered name.
"""

import re

_GYMNASIUM = re.compile(r"gymnasium:(?P<module>[\w.]+:)?(?P<id>[\w./-]+-v\d+)")
_PETTINGZOO = re.compile(r"pettingzoo:(?:(?P<namespace>[\w.-]+)[/.])?(?P<name>[\w-]+?)(?:[-_]v(?P<version>\d+))?")


def other_spellings(game: str) -> list[str]:
    """Returns GLOB patterns for the names that mean the same game. A part that both names state must agree."""
    if parts := _GYMNASIUM.fullmatch(game):
        return [f"gymnasium:{'' if parts['module'] else '*:'}{parts['id']}"]
    if parts := _PETTINGZOO.fullmatch(game):
        namespaces = ["", f"{parts['namespace'] or '*'}[/.]"]
        numbers = [parts["version"]] if parts["version"] else ["[0-9]", "[0-9][0-9]"]
        versions = ["", *(f"[-_]v{number}" for number in numbers)]
        return [f"pettingzoo:{namespace}{parts['name']}{version}" for namespace in namespaces for version in versions]
    return []
