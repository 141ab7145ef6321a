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
# The methods that change a dictionary, a list or a set in place.
_CHANGES = ("update", "setdefault", "append", "extend", "insert", "add", "remove", "pop", "clear")
_CONSTANTS = (str, bytes, int, float, type(None))


class Sources:
    """The user's code behind some implementations.

    That is the modules which they are in or import, and the parts of the main script that they use.
    """

    def __init__(self, *implementations: object) -> None:
        self.modules: dict[str, str] = {}
        """Each module's code by its name, without comments or layout. Of the script it has only the parts in use."""
        self._seen: set[int] = set()  # the ids of the objects that have been added
        self._script_parts: dict[str, None] = {}
        for what in implementations:
            self._add(what, is_named=True)
        self._add_changes_to_modules()
        if self._script_parts:
            self.modules[SCRIPT] = "\n".join(sorted(self._script_parts))

    def _add(self, what: Any, *, is_named: bool = False) -> None:
        """Adds the code behind an object, or behind an implementation's name.

        `is_named` says that the user gave the object, so that its module counts even if it is an installed one.
        """
        if isinstance(what, str):
            if is_named:
                self._add_named(what)
            return
        if id(what) in self._seen:
            return
        self._seen.add(id(what))
        for part in _parts_of(what):
            self._add(part, is_named=is_named and not isinstance(what, type))
        if isinstance(what, ModuleType):
            self._add_module(what.__name__)
        elif isinstance(what, type | FunctionType) and what.__module__ == SCRIPT:
            self._add_from_script(what)
        elif isinstance(what, type | FunctionType):
            self._add_module(what.__module__ or "", is_named=is_named)

    def _add_named(self, text: str) -> None:
        """Adds the code behind module:Class, PREFIX:module:factory, or a Gymnasium id that a program has registered."""
        prefix, _, rest = text.partition(":")
        if "://" in text or prefix in ("llm", "react", "harness") or not rest:
            return
        registry = getattr(sys.modules.get(prefix), "registry", {}) if prefix == "gymnasium" else {}
        if registered := registry.get(rest):
            entry = registered.entry_point
            if isinstance(entry, str):
                self._add_module(module_name_in(entry))
            else:
                self._add(entry)
        elif ":" in rest:
            self._add_module(module_name_in(rest), is_named=True)
        elif prefix not in ("gymnasium", "pettingzoo", "textarena"):
            self._add_module(module_name_in(text), is_named=True)

    def _add_module(self, name: str, *, is_named: bool = False) -> None:
        """Adds a module of the user's, with its package and imports. A named library module is added alone."""
        top = name.partition(".")[0]
        if name in self.modules or top in ("trialyard", SCRIPT):
            return
        path = _file_of(name)
        if not path:
            return
        if not (is_users_file(path) or (is_named and top not in sys.stdlib_module_names)):
            return
        package = name if Path(path).stem == "__init__" else name.rpartition(".")[0]
        try:
            self.modules[name], imports = code_and_imports(Path(path).read_bytes(), package)
        except (OSError, SyntaxError, ValueError):
            return  # importing the module will say what is wrong with it
        if is_users_file(path):
            for imported in [package, *imports]:
                self._add_module(imported)

    def _add_from_script(self, what: type | FunctionType) -> None:
        """Adds a definition in the script and the code that it uses, since the rest only says what to run."""
        tree = _script()
        nodes: list[ast.AST] = [node for node in ast.walk(tree) if _defines(node, what)] if tree else []
        if not (tree and nodes):
            self._add_from_memory(what)
            return
        statements = list(_top_statements(tree))
        if isinstance(what, type):
            nodes += [statement for statement in statements if what.__name__ in _bound_by(statement)]
        self._add_statements(nodes, statements)

    def _add_changes_to_modules(self) -> None:
        """Adds the script's statements that change something in the modules, such as `agents.Mine.depth = 3`."""
        if not self.modules:
            return
        tree = _script()
        if not tree:
            return
        script_globals = vars(sys.modules[SCRIPT])
        names = {name for name, value in script_globals.items() if _module_name_of(value) in self.modules}
        statements = list(_top_statements(tree))
        self._add_statements([statement for statement in statements if names & _changed_by(statement)], statements)

    def _add_statements(self, nodes: list[ast.AST], statements: list[ast.AST]) -> None:
        """Adds these nodes of the script, and those of its top `statements` that bind or change a name in use."""
        while nodes:
            node = nodes.pop()
            text = ast.unparse(node)
            if text in self._script_parts:
                continue
            self._script_parts[text] = None
            for imported in _imports_in(node, ""):
                self._add_module(imported)
            used = _used_by(node)
            nodes += [statement for statement in statements if used & (_bound_by(statement) | _changed_by(statement))]

    def _add_from_memory(self, what: type | FunctionType) -> None:
        """Adds a definition that has no file, as in a notebook."""
        if isinstance(what, type):
            members = {name: value for name, value in vars(what).items() if not name.endswith(("lineno__", "_impl"))}
        else:
            codes = list(_codes_in(what.__code__))
            bytecode = [(code.co_code, code.co_names) for code in codes]
            constants = [value for code in codes for value in code.co_consts if isinstance(value, _CONSTANTS)]
            self._script_parts[repr([bytecode, constants])] = None
            members = {name: what.__globals__.get(name) for code in codes for name in code.co_names}
        for name, value in members.items():
            if isinstance(value, _CONSTANTS):
                self._script_parts[f"{what.__name__}: {name} = {value!r}"] = None
                continue
            unwrapped = getattr(value, "__func__", value)  # the function in a static or class method
            if isinstance(unwrapped, type | FunctionType | ModuleType):
                self._add(unwrapped)


def attributes_set_by_script() -> set[str]:
    """Returns the names of the attributes that the script assigns to, other than an instance's own."""
    tree = _script()
    if not tree:
        return set()
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return {node.attr for node in nodes if isinstance(node.ctx, ast.Store) and _root_of(node) != "self"}


def closed_over(function: FunctionType) -> dict[str, object]:
    """Returns the variables that a function has from the function that made it, by name."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    # A cell is empty until its variable is assigned.
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def _script() -> ast.Module | None:
    """Returns the parsed main script, or None if there is no readable one of the user's."""
    path = getattr(sys.modules[SCRIPT], "__file__", None) or ""
    return _parse(path) if path and is_users_file(path) else None


def _module_name_of(value: object) -> str | None:
    """Returns the name of a module, or of a class's module. Any other value gives None."""
    if isinstance(value, ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, type) else None


def _parts_of(what: Any) -> list[object]:
    """Returns what an implementation is made of: its bases, the function that it wraps, or its class."""
    if isinstance(what, functools.partial):
        arguments = [*what.args, *what.keywords.values()]
        return [what.func, *(argument for argument in arguments if not isinstance(argument, str))]
    if isinstance(what, type):
        return list(what.__bases__)
    if inspect.ismethod(what):
        return [what.__self__]
    if isinstance(what, FunctionType):
        return [value for value in closed_over(what).values() if isinstance(value, type | FunctionType)]
    if type(what).__module__.startswith("trialyard.") and hasattr(what, "source"):  # an adapter around a factory
        return [what.source]
    return [] if isinstance(what, ModuleType) else [type(what)]


def _file_of(module: str) -> str | None:
    """Returns the path of a module's .py file, if it has one. Neither the module nor its package is imported."""
    if not all(part.isidentifier() for part in module.split(".")):
        return None
    if module in sys.modules:
        file = getattr(sys.modules[module], "__file__", None)
        return file if isinstance(file, str) and file.endswith(".py") else None
    top, *below = module.split(".")
    spec = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()])
    if not spec and top not in sys.modules:
        spec = importlib.util.find_spec(top)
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


@functools.lru_cache(maxsize=1024)  # each service and each agent of a run asks about the same project
def code_and_imports(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """Returns a module's code without comments or layout, and the names that it imports."""
    tree = ast.parse(source)
    return ast.unparse(tree), tuple(_imports_in(tree, package))


def _imports_in(tree: ast.AST, package: str) -> Iterator[str]:
    """Yields each imported name that may be a module. Relative imports start from `package`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            packages = package.split(".")
            parts = packages[: len(packages) - node.level + 1] if node.level else []
            if node.module:
                parts.append(node.module)
            module = ".".join(parts)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


def _defines(node: ast.AST, what: type | FunctionType) -> bool:
    """Returns whether a node may define this class or function. It goes by name, or for a lambda by line."""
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
    """Returns the name that an expression such as `a.b[0].c` starts from, or "" if it starts from no name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _used_by(tree: ast.AST) -> set[str]:
    """Returns the names that some code reads, apart from its own functions' arguments."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    arguments = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    defaults = (node for part in ast.walk(tree) if isinstance(part, ast.arguments) for node in ast.walk(part))
    used = {node.id for node in names if isinstance(node.ctx, ast.Load)} - arguments
    # A default value is read outside its function, even if an argument has the same name, as in `depth=depth`.
    return used | {node.id for node in defaults if isinstance(node, ast.Name)}


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yields a code object and all those that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
