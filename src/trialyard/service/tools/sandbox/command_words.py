"""Reads a program's command for the files and programs that it names, and plans how the sandbox shows them."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trialyard._util.shell_words import shell_words
from trialyard.errors import InputError
from trialyard.service.tools.sandbox import installations, private_files
from trialyard.service.tools.sandbox.bubblewrap import is_systems
from trialyard.service.tools.sandbox.inside.folder import TASK, TEMPORARY
from trialyard.service.tools.sandbox.inside.protocol import FOLDER, MADE_UP
from trialyard.service.tools.sandbox.view import View

_FROM_HOME = re.compile(r"(~|\$HOME|\$\{HOME\})/")
_FROM_HERE = re.compile(r"(\$PWD|\$\{PWD\})/")
_ASSIGNMENT = re.compile(r"\w+=")
_BETWEEN_COMMANDS = (";", "&", "&&", "|", "||", "(", "{", "exec")
_REDIRECTION = re.compile(r"[<>&|]+")
_NO_FILES = ("/dev", "/proc", "/sys", *MADE_UP)  # a word such as /dev/stdin means the sandbox's own
_SANDBOXS_OWN = (*_NO_FILES, FOLDER, "/run/bin", "/run/packages", "/run/trialyard")


@dataclass
class Plan:
    """The user's files that a program needs."""

    view: View = field(default_factory=View)
    names: dict[str, Path] = field(default_factory=dict)
    """What each relative name leads to, by the name's path from the keeper's working folder."""
    program: str = ""
    """The program that the command begins with, if it is named plainly."""


def plan_program(command: str, files: Sequence[str], game_module: str, *, is_confined: bool) -> Plan:
    """Returns what a command needs, with further `files`. Raises InputError for what cannot or must not be shown."""
    plan = Plan()
    names = list(_possible_names(_words(command)))
    first = next((name for name, is_run in names if is_run), "")
    if re.fullmatch(r"[\w./+-]+", first):
        plan.program = first
    for name, is_run in names:
        _show_named(plan, name, is_run=is_run)
    plan.view.hidden.update(
        code for code in private_files.code_of(game_module) if code.parent.name.endswith("-packages")
    )
    for name in files:
        _show_further(plan, name)
    if is_confined:
        _fit_into_sandbox(plan)
    for name, path in plan.names.items():
        if name.startswith(os.pardir):
            raise InputError(name_is_taken(name, path))
    return plan


def name_is_taken(name: str, path: Path) -> str:
    """Returns the refusal for one of a plan's `names`."""
    typed = f"~/{name.partition('/')[2]}" if name.startswith(f"{TEMPORARY}/") else os.path.relpath(name, TASK)
    return f"in the sandbox, the name '{typed}' cannot lead to your own: if you mean that, write {path}"


def _words(command: str) -> list[str]:
    try:
        return shell_words(command)
    except ValueError as error:
        raise InputError(f"the command cannot be read: {error}") from None


def _possible_names(words: list[str]) -> Iterator[tuple[str, bool]]:
    """Yields each word that may name something to read or to run, and whether the shell would run it."""
    is_at_start = True
    for before, word in itertools.pairwise(["", *words]):
        if word in _BETWEEN_COMMANDS:
            is_at_start = True
        elif word and not _REDIRECTION.fullmatch(word) and not before.endswith((">", ">|", ">&")):
            is_run = is_at_start and not (_ASSIGNMENT.match(word) or before == "<")
            is_at_start &= not is_run
            yield word, is_run
            if value := word.partition("=")[2]:  # as in --config=FILE
                yield value, False


def _show_named(plan: Plan, name: str, *, is_run: bool) -> None:
    if "/" not in name:  # it may be run by another program, as in `timeout 600 python agent.py`
        try:
            installations.show_from_path(plan.view, name)
        except InputError:
            if is_run:  # or else it is an argument that only happens to be a broken program's name
                raise
    path = _on_this_machine(name)
    if ("/" in name or not is_run) and os.path.isfile(path) and not any(map(path.is_relative_to, _NO_FILES)):
        _show_file(plan, name, path, is_run=is_run)


def _on_this_machine(name: str) -> Path:
    if start := _FROM_HOME.match(name):
        return Path.home() / name[start.end() :]
    start = _FROM_HERE.match(name)
    return Path.cwd() / name[start.end() if start else 0 :]


def _show_file(plan: Plan, name: str, path: Path, *, is_run: bool = False) -> None:
    if private_files.is_store(path):
        raise InputError(f"'{name}' is a store, which no agent may see")
    real = plan.view.show(path)
    venv = path.parent.parent
    # On some file systems every file is executable, and a script's unused first line must not stop a run.
    if os.access(path, os.X_OK) and (is_run or not path.suffix or path.parent.name == "bin"):
        installations.show_program(plan.view, path)
    installations.show_node_packages(plan.view, real)
    if path.parent.name == "bin" and installations.is_venv(venv):  # Python looks for it beside the name it was run by
        _name_venv(plan, os.path.join(os.path.dirname(name), os.pardir), venv)
    else:
        _name(plan, name, real)


def _show_further(plan: Plan, name: str) -> None:
    path = _on_this_machine(name)
    if not (name and (os.path.isfile(path) or os.path.isdir(path))):
        raise InputError(f"there is no file or folder '{name}' to show to the program")
    if path.is_file():
        _show_file(plan, name, path)
    elif installations.is_venv(path):
        installations.show_program(plan.view, path / "bin/python")
        plan.view.search_path.insert(0, str(path / "bin"))
        _name_venv(plan, name, path)
    elif private_files.holds_users_folder(path.resolve()):
        raise InputError(
            f"'{name}' is or holds your working folder, your home or your store, so the agent could read the tasks: "
            "name the agent's own files, or a folder that has only those"
        )
    else:
        real = plan.view.show(path)
        plan.view.hidden.update(private_files.private_in(real))
        _name(plan, name, real)


def _name_venv(plan: Plan, name: str, venv: Path) -> None:
    for part in installations.VENV_PARTS:
        if (venv / part).resolve() in plan.view.shown:
            _name(plan, os.path.join(name, part), (venv / part).resolve())


def _name(plan: Plan, name: str, real: Path) -> None:
    """Makes a name lead to a file from the task's folder, as it does from the user's working folder."""
    if not os.path.isabs(name):
        start = _FROM_HOME.match(name) or _FROM_HERE.match(name)
        folder = TEMPORARY if _FROM_HOME.match(name) else TASK
        plan.names[os.path.normpath(os.path.join(folder, name[start.end() if start else 0 :]))] = real
    # What lies in a folder that has a name is found through that.
    plan.names = {own: path for own, path in plan.names.items() if not set(map(str, Path(own).parents)) & {*plan.names}}


def _fit_into_sandbox(plan: Plan) -> None:
    """Refuses what would lie on the sandbox's own folders, and turns the names outside those into the view's links."""
    for path in plan.view.shown:
        if _is_sandboxs_own(path):
            raise InputError(f"{path} cannot be shown to the program, since the sandbox has its own there: move it")
    for name, path in list(plan.names.items()):
        if name.startswith((f"{TASK}/", f"{TEMPORARY}/")):
            continue
        del plan.names[name]
        inside = Path(os.path.normpath(f"/{name}"))
        if inside != path:
            is_in_the_way = any(shown.is_relative_to(inside) for shown in plan.view.shown)
            if is_in_the_way or is_systems(inside) or _is_sandboxs_own(inside):
                raise InputError(name_is_taken(name, path))
            plan.view.links[inside] = str(path)


def _is_sandboxs_own(path: Path) -> bool:
    """Returns whether a path lies in one of the sandbox's own places, or would cover one."""
    is_above = any(Path(own).is_relative_to(path) for own in (*_SANDBOXS_OWN, "/tmp", "/usr/local"))
    return is_above or any(map(path.is_relative_to, _SANDBOXS_OWN))
