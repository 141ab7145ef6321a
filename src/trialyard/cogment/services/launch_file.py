"""Reads a file for `cogment launch`, with its templates filled in."""

import graphlib
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trialyard._util.files import read_text
from trialyard.errors import InputError, choose_from
from trialyard.spec.document import Items, Text, line_of, mistake, parse
from trialyard.spec.section import Section, in_file

_SCRIPT = ("commands", "folder", "dir", "environment", "depends_on", "ready_output", "quiet")
# Go's templates: a dash and a space inside the braces take the white space outside them away.
_ACTION = re.compile(r"(?:\s*\{\{-\s|\{\{)(.*?)(?:\s-\}\}\s*|\}\}|(\Z))", re.DOTALL)
_TERM = re.compile(r'\.([^\W\d]\w*)|"([^"\\]*)"|`([^`]*)`')
_ALL_ARGUMENTS = re.compile(r"\{\{\s*\.__ALL_ARGS\s*\}\}")
# Go's regular expressions have these, and Python would read them as something else.
_CLASSES = {
    "digit": r"\d", "space": r"\s", "word": r"\w", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "lower": "a-z",
    "upper": "A-Z", "xdigit": "0-9a-fA-F", "blank": r" \t", "punct": r"!-/:-@\[-`{-~",
}  # fmt: skip


@dataclass(frozen=True)
class Script:
    name: str
    commands: list[list[str]]
    folder: Path
    environment: dict[str, str]
    depends_on: list[str]
    ready_output: str
    quiet: bool


def load_scripts(
    path: Path, arguments: Sequence[str], inherited: Mapping[str, str], warn: Callable[[str], object]
) -> list[Script]:
    """Each comes after those that it depends on."""

    def section(value: Any, where: str, known: Collection[str]) -> Section:
        # Cogment passes over other keys, so files hold YAML anchors in them.
        for key in (found := Section(value, where, None)).table:
            if key not in known:
                warn(f"warning: {path}:{line_of(key)}: '{key}' in {where} is not read; {choose_from(key, known)}")
        return found

    with in_file(path):
        file = section(parse(read_text(path), variables=False), "a launch file", ("global", "scripts"))
        shared = section(file.get("global"), "'global'", ("folder", "environment"))
        folder = path.absolute().parent / shared.text("folder", "")
        templates = _Templates(arguments, inherited).with_variables_of(shared)
        scripts = {
            name: _read_script(name, section(entry, f"the script '{name}'", _SCRIPT), folder, templates)
            for name, entry in file.section("scripts", None).table.items()
        }
        if not scripts:
            raise InputError("a launch file needs `scripts`, with at least one")
        return _in_order(scripts)


class _Templates:
    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        self._arguments = arguments
        numbered = {f"__{number}": text for number, text in enumerate([*arguments, *[""] * (9 - len(arguments))], 1)}
        self._reserved = {**numbered, "__NB_ARGS": str(len(arguments)), "__ALL_ARGS": " ".join(arguments)}

    def with_variables_of(self, section: Section) -> "_Templates":
        inner, variables = _Templates(self._arguments, self.environment), section.section("environment", None)
        for name in variables.table:
            if not name or "=" in name:
                raise mistake(name, f"'{name}' cannot be the name of a variable")
            inner.environment[name] = inner.fill(variables.text(name, ""))
        return inner

    def words(self, word: str) -> Sequence[str]:
        return self._arguments if _ALL_ARGUMENTS.fullmatch(word) else [self.fill(word)]

    def fill(self, text: str) -> str:
        def value_of(action: re.Match[str]) -> str:
            if action[2] is not None:
                raise mistake(text, f"the template '{text}' has a '{{{{' that is never closed")
            if not (term := _TERM.fullmatch(action[1].strip())):
                raise mistake(text, f"cannot read the template '{action[0].strip()}': write {{{{.NAME}}}}")
            if not (name := term[1]):
                return term[2] or term[3] or ""
            if (value := self._reserved.get(name, self.environment.get(name))) is None:
                raise mistake(text, f"the template '{text}' needs the variable {name}, which is not set")
            return value

        if "\0" in text:
            raise mistake(text, "a command or a variable cannot hold a NUL character")
        return _ACTION.sub(value_of, text)


def _read_script(name: str, script: Section, folder: Path, outer: _Templates) -> Script:
    templates, commands = outer.with_variables_of(script), []
    for given in script.items("commands"):
        if not (isinstance(given, Items) and all(isinstance(word, Text | None) for word in given)):
            raise mistake(given, f'a command of \'{name}\' is a list of words, as ["python3", "{{{{.MAIN}}}}"]')
        words = [filled for word in given for filled in templates.words(word or "")]
        while words and not words[-1]:
            words.pop()
        if not words:
            raise mistake(given, f"a command of '{name}' is empty")
        commands.append(words)
    if not commands:
        raise mistake(name, f"the script '{name}' has no commands")
    if not all(isinstance(other, Text) for other in script.items("depends_on")):
        raise mistake(script.get("depends_on"), "'depends_on' is a list of scripts' names")
    ready = templates.fill(script.text("ready_output", ""))
    ready = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), ready)
    try:
        re.compile(ready)
    except re.error as error:
        cause = f"the ready_output of '{name}' is not a regular expression: {error}"
        raise mistake(script.get("ready_output"), cause) from None
    folder /= script.text("folder", "") or script.text("dir", "")
    return Script(
        name, commands, folder, templates.environment, script.items("depends_on"), ready, script.flag("quiet")
    )


def _in_order(scripts: Mapping[str, Script]) -> list[Script]:
    for script in scripts.values():
        for other in script.depends_on:
            if other not in scripts:
                cause = f"'{script.name}' depends on '{other}', which is no script; {choose_from(other, scripts)}"
                raise mistake(other, cause)
    try:
        order = graphlib.TopologicalSorter({name: script.depends_on for name, script in scripts.items()})
        return [scripts[name] for name in order.static_order()]
    except graphlib.CycleError as error:
        raise InputError(f"these scripts wait for each other in a cycle: {', '.join(error.args[1][1:])}") from None
