"""The architecture: who may import whom."""

import ast
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT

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

    assert users("sqlite3") == {"cogment/tables.py"}
    assert users("trialyard.store.sqlite") == {"cogment/tables.py", "cogment/sample_store.py"}


def test_the_core_has_no_io_or_clock():
    pure = {
        "bisect",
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
        "zlib_ng",
        "trialyard",
    }
    assert {name.split(".")[0] for home, name in imports() if home == "core"} <= pure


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


def test_no_module_uses_anothers_private_fields():
    for path in PACKAGE.rglob("*.py"):
        nodes = [] if "_pb2" in path.name else list(ast.walk(ast.parse(path.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)]
        others = [node for node in attributes if ast.unparse(node.value) not in ("self", "cls", "super()", "os")]
        own = {node.attr for node in attributes if node not in others} | {"_replace"}
        own |= {getattr(node, "name", None) or getattr(node, "id", None) for node in nodes}
        assert not {node.attr for node in others} - own, path
