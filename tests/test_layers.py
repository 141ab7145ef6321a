"""The architecture: who may import whom."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ROOT

import trialyard

PACKAGE = Path(trialyard.__file__).parent


def imports():
    for path in PACKAGE.rglob("*.py"):
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((home, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((home, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_layers_hold_and_there_is_no_import_cycle():
    done = subprocess.run([Path(sys.executable).with_name("lint-imports"), "--no-cache"], cwd=ROOT, capture_output=True)
    assert not done.returncode, done.stdout.decode()


def test_only_games_and_agents_import_the_package_by_its_public_names():
    assert {home for home, name in imports() if name == "trialyard"} == {"games", "agents"}


def test_all_of_sqlite_is_behind_the_stores_interface_except_cogments_datastore():
    def users(module):
        files = (path for path in PACKAGE.rglob("*.py") if re.search(rf"(import|from) {module}", path.read_text()))
        return {str(path.relative_to(PACKAGE)) for path in files if PACKAGE / "store" not in path.parents}

    assert users("sqlite3") == {"cogment/services/tables.py"}
    assert users("trialyard.store.sqlite") == {"cogment/services/tables.py", "cogment/services/sample_store.py"}


PURE_MODULES = {"bisect", "collections", "dataclasses", "enum", "functools", "hashlib", "json", "math", "typing"}
PURE_NAMES = (
    "random.Random",
    "struct",
    "zlib_ng.zlib_ng.crc32",
    "trialyard.core",
    "trialyard.errors",
    "trialyard._util.identifiers.SEED_LIMIT",
    "trialyard.limits.ACTORS",
    "trialyard.limits.MESSAGES",
    "trialyard.limits.PAYLOAD_MIB",
    "trialyard.pb",
    "trialyard.values",
    "trialyard.weights.reference_to",
)


def impurities(source):
    """Lists what a module of the core takes from outside, other than what is known to have no I/O, clock or chance."""
    nodes = list(ast.walk(ast.parse(source)))
    used = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    used += [f"{node.module}.{one.name}" for node in nodes if isinstance(node, ast.ImportFrom) for one in node.names]
    used += [node.id for node in nodes if isinstance(node, ast.Name) and node.id in ("open", "print", "__import__")]
    allowed = (*PURE_MODULES, *PURE_NAMES)
    return [name for name in used if not any(f"{name}.".startswith(f"{one}.") for one in allowed)]


def test_the_core_has_no_io_or_clock():
    assert {
        path.name: found for path in (PACKAGE / "core").glob("*.py") if (found := impurities(path.read_text()))
    } == {}


@pytest.mark.parametrize(
    "line",
    [
        "from trialyard import loops, whole_file",
        "import trialyard._util.files",
        "from trialyard._util.identifiers import new_seeds",
        "import random",
        "def late():\n    import time",
        "open('file')",
    ],
)
def test_that_check_fails_when_it_should(line):
    assert impurities(line)


def test_an_embedded_orchestrator_loads_nothing_of_cogments(tmp_path):
    code = """if __name__ == "__main__":
    import sys, trialyard as ty
    with ty.embedded(store=sys.argv[1]) as client:
        print(client.start(ty.game("tictactoe")).result().end, [name for name in sys.modules if "cogment" in name])
    """
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "s.db"], text=True) == "completed []\n"


def test_every_public_name_loads_and_none_before_it_is_used():
    assert all(getattr(trialyard, name) for name in trialyard.__all__)
    code = (
        "import sys, trialyard.cli.main; print(sorted({'google.protobuf', 'grpc', 'numpy', 'yaml'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


OF_LIBRARIES = {
    *("_replace", "_asdict", "_make"),  # a named tuple's public methods
    *("_get_running_loop", "_set_running_loop"),  # in asyncio's `__all__`
    "_max_episode_steps",  # users change a TimeLimit by this name, and nothing else shows that
}


def foreign_privates(source):
    """Lists the private fields and methods that a module uses and none of its own classes has."""
    nodes = list(ast.walk(ast.parse(source)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)]
    others = [node for node in attributes if ast.unparse(node.value) not in ("self", "cls", "super()", "os")]
    own = {node.attr for node in attributes if node not in others} | OF_LIBRARIES
    for member in (member for node in nodes if isinstance(node, ast.ClassDef) for member in node.body):
        targets = getattr(member, "targets", [getattr(member, "target", None)])
        own |= {getattr(member, "name", None), *(getattr(target, "id", None) for target in targets)}
    return sorted({node.attr for node in others} - own)


def test_no_module_uses_anothers_private_fields():
    paths = (path for path in PACKAGE.rglob("*.py") if "_pb2" not in path.name)
    assert {str(path): found for path in paths if (found := foreign_privates(path.read_text()))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "_session = client._session",
        "def _session(client):\n    return client._session",
        "class Own:\n    def use(self, client):\n        _session = client._session",
    ],
)
def test_a_name_that_is_only_spelt_the_same_is_no_excuse(source):
    assert foreign_privates(source) == ["_session"]
