"""Finds the user's own code behind an environment or an actor, without importing any."""

import ast
import functools
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from trialyard._util.imports import is_users_file, module_name_in

SCRIPT = "__main__"
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_CHANGES = ("update", "setdefault", "append", "extend", "insert", "add", "remove", "pop", "clear")
_CONSTANTS = (str, bytes, int, float, type(None))


class Sources:
    """The modules that some implementations are in or import, and the parts of the script that they use."""

    def __init__(self, *implementations: object) -> None:
        self.modules: dict[str, str] = {}
        """Each one's code by its name, without comments or layout. The script's is only what is used of it."""
        self._seen: set[int] = set()
        self._script_parts: dict[str, None] = {}
        for what in implementations:
            self._add(what, is_named=True)
        self._add_changes_to_modules()
        if self._script_parts:
            self.modules[SCRIPT] = "\n".join(sorted(self._script_parts))

    def _add(self, what: Any, *, is_named: bool = False) -> None:
        """`is_named` says that the user gave it, so that it counts even if it is installed."""
        if isinstance(what, str):
            return self._add_named(what) if is_named else None
        if id(what) in self._seen:
            return None
        self._seen.add(id(what))
        for part in _parts_of(what):
            self._add(part, is_named=is_named and not isinstance(what, type))
        if isinstance(what, ModuleType):
            self._add_module(what.__name__)
        elif isinstance(what, type | FunctionType) and what.__module__ == SCRIPT:
            self._add_from_script(what)
        elif isinstance(what, type | FunctionType):
            self._add_module(what.__module__ or "", is_named=is_named)
        return None

    def _add_named(self, text: str) -> None:
        """Takes module:Class, PREFIX:module:factory, or the id of a Gymnasium game that a program has registered."""
        prefix, _, rest = text.partition(":")
        if "://" in text or prefix in ("llm", "react") or not rest:
            return
        if prefix == "gymnasium" and (registered := getattr(sys.modules.get(prefix), "registry", {}).get(rest)):
            entry = registered.entry_point
            self._add_module(module_name_in(entry)) if isinstance(entry, str) else self._add(entry)
        elif ":" in rest:
            self._add_module(module_name_in(rest), is_named=True)
        elif prefix not in ("gymnasium", "pettingzoo", "textarena"):
            self._add_module(module_name_in(text), is_named=True)

    def _add_module(self, name: str, *, is_named: bool = False) -> None:
        top = name.partition(".")[0]
        if name in self.modules or top in ("trialyard", SCRIPT) or not (path := _file_of(name)):
            return
        if not (is_users_file(path) or (is_named and top not in sys.stdlib_module_names)):
            return
        if (tree := _parse(path)) is None:
            return  # importing it says what is wrong
        self.modules[name] = ast.unparse(tree)
        package = name if Path(path).stem == "__init__" else name.rpartition(".")[0]
        for imported in [package, *_imports_in(tree, package)] if is_users_file(path) else ():
            self._add_module(imported)

    def _add_from_script(self, what: type | FunctionType) -> None:
        """Adds a definition and what it uses, since the rest of a script only says what to run."""
        tree = _script()
        nodes: list[ast.AST] = [node for node in ast.walk(tree) if _defines(node, what)] if tree else []
        if not (tree and nodes):
            return self._add_from_memory(what)
        statements = list(_top_statements(tree))
        if isinstance(what, type):
            nodes += [one for one in statements if what.__name__ in _bound_by(one)]
        return self._add_statements(nodes, statements)

    def _add_changes_to_modules(self) -> None:
        """Adds the script's statements that change something in the modules, such as `agents.Mine.depth = 3`."""
        if not (self.modules and (tree := _script())):
            return
        known = vars(sys.modules[SCRIPT])
        names = {name for name, value in known.items() if _home_of(value) in self.modules}
        statements = list(_top_statements(tree))
        self._add_statements([one for one in statements if names & _changed_by(one)], statements)

    def _add_statements(self, nodes: list[ast.AST], statements: list[ast.AST]) -> None:
        """Adds some of the script, and those of its top statements that make or change what that uses."""
        while nodes:
            if (text := ast.unparse(node := nodes.pop())) not in self._script_parts:
                self._script_parts[text] = None
                for imported in _imports_in(node, ""):
                    self._add_module(imported)
                used = _used_by(node)
                nodes += [one for one in statements if used & (_bound_by(one) | _changed_by(one))]

    def _add_from_memory(self, what: type | FunctionType) -> None:
        """Adds a definition that has no file, as in a notebook."""
        if isinstance(what, type):
            members = {name: value for name, value in vars(what).items() if not name.endswith(("lineno__", "_impl"))}
        else:
            codes = list(_codes_in(what.__code__))
            constants = [one for code in codes for one in code.co_consts if isinstance(one, _CONSTANTS)]
            self._script_parts[repr([[(code.co_code, code.co_names) for code in codes], constants])] = None
            members = {name: what.__globals__.get(name) for code in codes for name in code.co_names}
        for name, value in members.items():
            if isinstance(value, _CONSTANTS):
                self._script_parts[f"{what.__name__}: {name} = {value!r}"] = None
            elif isinstance(value := getattr(value, "__func__", value), type | FunctionType | ModuleType):
                self._add(value)


def attributes_set_by_script() -> set[str]:
    """Returns the names of the attributes that the script assigns to, other than an instance's own."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)) if (tree := _script()) else ()
    return {node.attr for node in nodes if isinstance(node.ctx, ast.Store) and _root_of(node) != "self"}


def closed_over(function: FunctionType) -> dict[str, object]:
    """Returns the variables that a function has from the one that made it."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}  # which one is until it is assigned


def _script() -> ast.Module | None:
    path = getattr(sys.modules[SCRIPT], "__file__", None) or ""
    return _parse(path) if path and is_users_file(path) else None


def _home_of(value: object) -> object:
    return value.__name__ if isinstance(value, ModuleType) else value.__module__ if isinstance(value, type) else None


def _parts_of(what: Any) -> list[object]:
    """Returns what an implementation is made of: its bases, the function that it wraps, or its class."""
    if isinstance(what, functools.partial):
        return [what.func, *(one for one in (*what.args, *what.keywords.values()) if not isinstance(one, str))]
    if isinstance(what, type):
        return list(what.__bases__)
    if inspect.ismethod(what):
        return [what.__self__]
    if isinstance(what, FunctionType):
        return [one for one in closed_over(what).values() if isinstance(one, type | FunctionType)]
    if type(what).__module__.startswith("trialyard.") and hasattr(what, "source"):  # an adapter around a factory
        return [what.source]
    return [] if isinstance(what, ModuleType) else [type(what)]


def _file_of(module: str) -> str | None:
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
        return file if isinstance(file, str) and file.endswith(".py") else None
    top, *below = module.split(".")
    find = importlib.machinery.PathFinder.find_spec
    spec = find(top, [os.getcwd()]) or (None if top in sys.modules else importlib.util.find_spec(top))
    folders = list(spec.submodule_search_locations or ()) if spec else getattr(sys.modules.get(top), "__path__", [])
    if not below:
        return spec.origin if spec and str(spec.origin).endswith(".py") else None
    paths = (Path(folder, *below) for folder in folders)
    files = (file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")))
    return next((str(file) for file in files if file.is_file()), None)


def _parse(path: str) -> ast.Module | None:
    try:
        return ast.parse(Path(path).read_bytes()) if path else None
    except (OSError, SyntaxError, ValueError):
        return None


def _imports_in(tree: ast.AST, package: str) -> Iterator[str]:
    """Yields each name that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
            yield (home := ".".join([*parents, *filter(None, [node.module])]))
            yield from (f"{home}.{alias.name}" for alias in node.names)


def _defines(node: ast.AST, what: type | FunctionType) -> bool:
    if isinstance(node, ast.Lambda):
        return isinstance(what, FunctionType) and node.lineno == what.__code__.co_firstlineno
    return isinstance(node, _DEFINITIONS) and node.name == what.__name__


def _top_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the simple statements and definitions that run in a module's own scope."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS) or (isinstance(child, ast.stmt) and not hasattr(child, "body")):
            yield child
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _top_statements(child)


def _bound_by(statement: ast.AST) -> set[str]:
    """Returns the names that a statement defines, or whose attributes or items it sets."""
    if isinstance(statement, _DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    targets = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
    return {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}


def _changed_by(statement: ast.AST) -> set[str]:
    """Returns the names whose attributes or items a statement sets, also by a method such as `update`."""
    if isinstance(statement, _DEFINITIONS):
        return set()
    parts = (node for node in ast.walk(statement) if isinstance(node, ast.Attribute | ast.Subscript))
    return {
        _root_of(node) for node in parts if isinstance(node.ctx, ast.Store) or getattr(node, "attr", "") in _CHANGES
    }


def _root_of(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _used_by(tree: ast.AST) -> set[str]:
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    arguments = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    defaults = (node for one in ast.walk(tree) if isinstance(one, ast.arguments) for node in ast.walk(one))
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)} - arguments
    return used | {node.id for node in defaults if isinstance(node, ast.Name)}


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
