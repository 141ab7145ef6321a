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

_SCRIPT_KEYS = ("commands", "folder", "dir", "environment", "depends_on", "ready_output", "quiet")
# An action is what Go's templates call {{...}}. A dash and a space inside the braces take the white space outside them
# away. The first group is what the braces hold, and the second matches if they are never closed.
_ACTION = re.compile(r"(?:\s*\{\{-\s|\{\{)(.*?)(?:\s-\}\}\s*|\}\}|(\Z))", re.DOTALL)
# An action may hold a .NAME, a "string" or a `string`.
_TERM = re.compile(r'\.([^\W\d]\w*)|"([^"\\]*)"|`([^`]*)`')
_ALL_ARGUMENTS = re.compile(r"\{\{\s*\.__ALL_ARGS\s*\}\}")
# Go's regular expressions have classes such as [:digit:], which Python would read as something else.
_CLASSES = {
    "digit": r"\d",
    "space": r"\s",
    "word": r"\w",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
    "blank": r" \t",
    "punct": r"!-/:-@\[-`{-~",
}


@dataclass(frozen=True)
class Script:
    """A script of a launch file, with its templates filled in.

    Attributes:
        name: Its key in the file, which labels its output.
        commands: The commands to run one after another, each as a list of words.
        folder: The folder that they run in.
        environment: All of their environment variables, the inherited ones too.
        depends_on: The names of the scripts that must be ready before it starts.
        ready_output: A regular expression for the line that says it is ready. If empty, it is ready as it starts.
        quiet: Whether its output is hidden.
    """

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
    """Reads a launch file, and returns its scripts in an order in which each follows its dependencies.

    Args:
        path: The launch file.
        arguments: The words after the file on the command line, which templates can use.
        inherited: The environment variables that the file's own are added to.
        warn: Is called with a warning for each key that is not read.
    """

    def section(value: Any, where: str, known: Collection[str]) -> Section:
        # Cogment passes over unknown keys, and files keep YAML anchors in them. So they get a warning, not an error.
        result = Section(value, where, None)
        for key in result.table:
            if key not in known:
                warn(f"warning: {path}:{line_of(key)}: '{key}' in {where} is not read; {choose_from(key, known)}")
        return result

    with in_file(path):
        file = section(parse(read_text(path), variables=False), "a launch file", ("global", "scripts"))
        shared = section(file.get("global"), "'global'", ("folder", "environment"))
        folder = path.absolute().parent / shared.text("folder", "")
        templates = _Templates(arguments, inherited).with_variables_of(shared)
        scripts = {
            name: _read_script(name, section(entry, f"the script '{name}'", _SCRIPT_KEYS), folder, templates)
            for name, entry in file.section("scripts", None).table.items()
        }
        if not scripts:
            raise InputError("a launch file needs `scripts`, with at least one")
        return _in_order(scripts)


class _Templates:
    """Fills in templates from one scope's variables, and from the arguments of the command line."""

    def __init__(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        self._arguments = arguments
        self._reserved = {"__NB_ARGS": str(len(arguments)), "__ALL_ARGS": " ".join(arguments)}
        for number, text in enumerate(arguments, 1):
            self._reserved[f"__{number}"] = text
        for number in range(1, 10):  # __1 to __9 are empty if they were not given
            self._reserved.setdefault(f"__{number}", "")

    def with_variables_of(self, section: Section) -> "_Templates":
        """Returns an inner scope that adds a section's `environment`. A later variable can use an earlier one."""
        inner = _Templates(self._arguments, self.environment)
        variables = section.section("environment", None)
        for name in variables.table:
            if not name or "=" in name:
                raise mistake(name, f"'{name}' cannot be the name of a variable")
            inner.environment[name] = inner.fill(variables.text(name, ""))
        return inner

    def words(self, word: str) -> Sequence[str]:
        """Returns a command's word filled in, or all the arguments if the word is {{.__ALL_ARGS}} alone."""
        return self._arguments if _ALL_ARGUMENTS.fullmatch(word) else [self.fill(word)]

    def fill(self, text: str) -> str:
        """Returns a text with each {{...}} replaced by its value."""

        def value_of(action: re.Match[str]) -> str:
            content, unclosed = action.groups()
            if unclosed is not None:
                raise mistake(text, f"the template '{text}' has a '{{{{' that is never closed")
            term = _TERM.fullmatch(content.strip())
            if not term:
                raise mistake(text, f"cannot read the template '{action[0].strip()}': write {{{{.NAME}}}}")
            name, quoted, backquoted = term.groups()
            if not name:
                return quoted or backquoted or ""
            value = self._reserved.get(name, self.environment.get(name))
            if value is None:
                raise mistake(text, f"the template '{text}' needs the variable {name}, which is not set")
            return value

        if "\0" in text:
            raise mistake(text, "a command or a variable cannot hold a NUL character")
        return _ACTION.sub(value_of, text)


def _read_script(name: str, script: Section, folder: Path, outer: _Templates) -> Script:
    """Reads one script. `folder` and `outer` are the folder and the variables of the file's `global` section."""
    templates = outer.with_variables_of(script)
    commands = _read_commands(name, script, templates)
    depends_on = script.items("depends_on")
    if not all(isinstance(other, Text) for other in depends_on):
        raise mistake(script.get("depends_on"), "'depends_on' is a list of scripts' names")
    ready_output = _read_ready_output(name, script, templates)
    own_folder = script.text("folder", "") or script.text("dir", "")
    return Script(
        name=name,
        commands=commands,
        folder=folder / own_folder,
        environment=templates.environment,
        depends_on=depends_on,
        ready_output=ready_output,
        quiet=script.flag("quiet"),
    )


def _read_commands(name: str, script: Section, templates: _Templates) -> list[list[str]]:
    """Returns a script's commands, each as a list of words with its templates filled in."""
    commands = []
    for command in script.items("commands"):
        if not (isinstance(command, Items) and all(isinstance(word, Text | None) for word in command)):
            raise mistake(command, f'a command of \'{name}\' is a list of words, as ["python3", "{{{{.MAIN}}}}"]')
        words: list[str] = []
        for word in command:
            words += templates.words(word or "")
        while words and not words[-1]:  # such as the arguments that were not given
            words.pop()
        if not words:
            raise mistake(command, f"a command of '{name}' is empty")
        commands.append(words)
    if not commands:
        raise mistake(name, f"the script '{name}' has no commands")
    return commands


def _read_ready_output(name: str, script: Section, templates: _Templates) -> str:
    """Returns a script's `ready_output`, which is one of Go's regular expressions, as one of Python's."""
    pattern = templates.fill(script.text("ready_output", ""))
    pattern = re.sub(r"\[:(\w+):\]", lambda match: _CLASSES.get(match[1], match[0]), pattern)
    try:
        re.compile(pattern)
    except re.error as error:
        cause = f"the ready_output of '{name}' is not a regular expression: {error}"
        raise mistake(script.get("ready_output"), cause) from None
    return pattern


def _in_order(scripts: Mapping[str, Script]) -> list[Script]:
    """Returns the scripts with each after its dependencies, and refuses unknown dependencies and cycles."""
    for script in scripts.values():
        for other in script.depends_on:
            if other not in scripts:
                cause = f"'{script.name}' depends on '{other}', which is no script; {choose_from(other, scripts)}"
                raise mistake(other, cause)
    try:
        order = graphlib.TopologicalSorter({name: script.depends_on for name, script in scripts.items()})
        return [scripts[name] for name in order.static_order()]
    except graphlib.CycleError as error:
        cycle = error.args[1][1:]  # graphlib repeats the first name at the end
        raise InputError(f"these scripts wait for each other in a cycle: {', '.join(cycle)}") from None
