"""Checks the rules of style that ruff lacks, in the given files and folders or else in all of the source."""

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import trialyard

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "src/trialyard"
MOST_POSITIONAL = 4
# Keywords cost time, so the calls that these modules make for each tick may do without them.
TICK_PATH = (
    "core/trial.py",
    "record/codec.py",
    "record/ticks.py",
    "service/actor_instance.py",
    "service/environment_instance.py",
    "service/step_encoder.py",
    "training/in_place/episodes.py",
    "training/in_place/game.py",
    "wire/codec.py",
    "wire/frames.py",
)
NOT_VERBS = {"As", "Its", "This", "Is", "Has", "Unless", "Always", "Perhaps", "Besides", "Sometimes", "Whereas"}
NOT_OPENINGS = re.compile(r"(Those|These|One|What|Which|It|Of|For|From|In|On|By|With|Before|After|As|If|None|Only)\b")

Function = ast.FunctionDef | ast.AsyncFunctionDef
Finding = tuple[int, str]


def packed_lines(source: str, tree: ast.Module) -> Iterator[Finding]:
    """Finds the lines that hold several things."""
    for number, line in enumerate(source.splitlines(), 1):
        if re.search(r"# fmt: (skip|off)", line):
            yield number, "let the formatter unpack this"
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            is_pairwise = isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
            if is_pairwise or len(node.targets) > 1:
                yield node.lineno, "write one assignment a line"
        elif isinstance(node, ast.For) and isinstance(node.iter, ast.IfExp):
            yield node.lineno, "put this loop's condition on a line of its own"


def long_calls(tree: ast.Module, own_names: set[str]) -> Iterator[Finding]:
    """Finds the calls of Trialyard's own functions and classes that have too many positional arguments."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and len(node.args) > MOST_POSITIONAL:
            name = ast.unparse(node.func).rpartition(".")[2]
            if name in own_names:
                yield node.lineno, f"give {name} its arguments beyond {MOST_POSITIONAL} as keywords"


def unclear_docstrings(tree: ast.Module) -> Iterator[Finding]:
    """Finds the docstrings that are missing, or that do not begin with what the thing does or is."""
    for node in tree.body:
        if not isinstance(node, ast.ClassDef | Function) or "overload" in map(ast.unparse, node.decorator_list):
            continue
        if not node.name.startswith("_") and not ast.get_docstring(node):
            yield node.lineno, f"say what {node.name} does"
    for inner in ast.walk(tree):
        if isinstance(inner, ast.Module | ast.ClassDef | Function) and (docstring := ast.get_docstring(inner)):
            needs_verb = isinstance(inner, Function) and not _is_value_or_command(inner)
            if NOT_OPENINGS.match(docstring) or (needs_verb and not _begins_with_verb(docstring)):
                yield getattr(inner, "lineno", 1), "begin the docstring with what this does"


def _is_value_or_command(function: Function) -> bool:
    """Returns whether it is a property, which a noun describes, or a command, whose help is in the imperative."""
    return any(re.search(r"property|command|group", ast.unparse(one)) for one in function.decorator_list)


def _begins_with_verb(docstring: str) -> bool:
    word = docstring.split()[0].rstrip(",.")
    return bool(re.fullmatch(r"[A-Z][a-z-]*s", word)) and word not in NOT_VERBS


def unexplained_api(tree: ast.Module, public_names: set[str]) -> Iterator[Finding]:
    """Finds the arguments, attributes and results of the public API that `help` would not explain."""
    for node in tree.body:
        if isinstance(node, Function) and node.name in public_names:
            yield from _unexplained_function(node, node)
        elif isinstance(node, ast.ClassDef) and node.name in public_names:
            for member in node.body:
                if isinstance(member, Function) and member.name == "__init__":
                    yield from _unexplained_function(member, member if ast.get_docstring(member) else node)
                elif isinstance(member, Function) and not member.name.startswith("_"):
                    yield from _unexplained_function(member, member)
                elif isinstance(member, ast.AnnAssign):
                    yield from _unexplained_names([ast.unparse(member.target)], node)


def _unexplained_function(function: Function, documented: Function | ast.ClassDef) -> Iterator[Finding]:
    decorators = [ast.unparse(one) for one in function.decorator_list]
    if any(one.endswith(("overload", ".setter")) for one in decorators):
        return
    docstring = ast.get_docstring(documented) or ""
    if function.name == "__init__" and "Trialyard makes" in docstring:  # a user is given it, and never calls it
        return
    if not docstring:
        yield function.lineno, f"say what {function.name} does"
    names = [one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)]
    yield from _unexplained_names([name for name in names if name not in ("self", "cls")], documented)
    has_result = function.returns is not None and ast.unparse(function.returns) not in ("None", "NoReturn")
    if has_result and not any("property" in one for one in decorators) and not re.search("Returns|Yields", docstring):
        yield function.lineno, f"say what {function.name} returns"


def _unexplained_names(names: list[str], documented: Function | ast.ClassDef) -> Iterator[Finding]:
    docstring = ast.get_docstring(documented) or ""
    for name in names:
        if not name.startswith("_") and not re.search(rf"(?m)^ +\**{name}: \S", docstring):
            yield documented.lineno, f"explain {name} in the docstring of {documented.name}"


def findings_in(path: Path, own_names: set[str], public_names: set[str]) -> list[Finding]:
    """Returns all that is wrong with one file, by line."""
    source = path.read_text()
    tree = ast.parse(source)
    found = [*packed_lines(source, tree), *unclear_docstrings(tree), *unexplained_api(tree, public_names)]
    if not path.as_posix().endswith(TICK_PATH):
        found += long_calls(tree, own_names)
    return sorted(found)


def _sources(place: Path) -> list[Path]:
    paths = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return [path.resolve() for path in paths if "_pb2" not in path.name]


def _own_names() -> set[str]:
    """Returns the names of the package's classes and functions, except those that take any number of arguments."""
    nodes = [node for path in _sources(PACKAGE) for node in ast.walk(ast.parse(path.read_text()))]
    named = {node.name for node in nodes if isinstance(node, ast.ClassDef | Function)}
    return named - {node.name for node in nodes if isinstance(node, Function) and node.args.vararg}


def _public_names() -> dict[Path, set[str]]:
    """Returns the names that `trialyard` exports, by the file that defines them."""
    by_file: dict[Path, set[str]] = {}
    for node in ast.walk(ast.parse(inspect.getsource(trialyard))):
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("trialyard."):
            path = PACKAGE.parent / f"{node.module.replace('.', '/')}.py"
            by_file.setdefault(path, set()).update(alias.name for alias in node.names)
    return by_file


def main() -> None:
    """Prints each finding, and fails if there is any."""
    own_names = _own_names()
    public_names = _public_names()
    lines = [
        f"{path}:{number}: {advice}"
        for place in sys.argv[1:] or [str(PACKAGE)]
        for path in _sources(Path(place))
        for number, advice in findings_in(path, own_names, public_names.get(path, set()))
    ]
    if lines:
        sys.exit("\n".join(lines))


if __name__ == "__main__":
    main()
