"""The architecture: who may import whom."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import trialyard

PACKAGE = Path(trialyard.__file__).parent
BASICS = {
    "v1",
    "pb",
    "errors",
    "values",
    "logs",
    "loops",
    "signals",
    "extras",
    "user_code",
    "limits",
    "identifiers",
    "exiting",
    "strict_json",
}
FLOORS = [
    BASICS,
    {"core"},
    {"spec", "wire"},
    {"store", "record"},
    {"orchestrator", "service", "client"},
    {"games", "agents", "outside_games", "cogment"},
    {"launch"},
    {"replay"},
    {"conformance", "training", "evaluation"},
    {"datasets"},
    {"web"},
    {"cli"},
    {"__main__", "__init__"},
]
FLOOR = {name: height for height, names in enumerate(FLOORS) for name in names}


def imports():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((home, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((home, f"{node.module}.{alias.name}") for alias in node.names)


def test_a_floor_imports_only_from_the_floors_below_it():
    for home, name in imports():
        if name == "trialyard":
            assert home in {"games", "agents"}, f"{home} must import what it needs by name"
        elif name.startswith("trialyard."):
            target = name.split(".")[1]
            assert target == home or FLOOR[target] < FLOOR[home] or {home, target} <= BASICS, f"{home} imports {name}"


def test_the_engine_has_no_import_cycle():
    modules = {
        ".".join(["trialyard", *path.relative_to(PACKAGE).with_suffix("").parts]): path
        for layer in ("core", "wire", "store", "record", "service", "orchestrator", "client")
        for path in (PACKAGE / layer).glob("*.py")
    }
    graph = {
        module: {
            name
            for node in ast.walk(ast.parse(path.read_text()))
            if isinstance(node, ast.ImportFrom)
            for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
            if name in modules
        }
        for module, path in modules.items()
    }
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(modules)


def test_the_core_has_no_io_or_clock():
    pure = {
        "collections",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "hashlib",
        "json",
        "math",
        "random",
        "typing",
        "zlib",
        "trialyard",
    }
    assert {name.split(".")[0] for home, name in imports() if home == "core"} <= pure


def test_games_and_agents_use_the_public_api():
    for home, name in imports():
        if home in {"games", "agents"} and name.startswith("trialyard."):
            assert name.split(".")[1] in {home, *BASICS}, f"{home} imports {name}"


def test_every_public_name_loads_and_none_before_it_is_used():
    assert all(getattr(trialyard, name) for name in trialyard.__all__)
    code = "import sys, trialyard.cli.main; print(sorted({'grpc', 'numpy', 'yaml'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
