"""Generates the _pb2 modules of src/trialyard from protos/trialyard. With --check, only fails if they are out of date.

Generated code refuses a protobuf older than its generator. So it is made with the oldest grpcio-tools that we support,
which is installed apart on first use.
"""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def oldest_generator() -> Path:
    """Returns the folder of the oldest grpcio-tools that pyproject.toml allows, and installs it there if need be."""
    dependencies: list[str] = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    floor = next(dependency for dependency in dependencies if dependency.startswith("grpcio-tools"))
    pin = floor.replace(">=", "==")
    folder = Path(sys.prefix) / pin.replace("==", "-")
    if not folder.is_dir():
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, pin], check=True)
    return folder


def main() -> None:
    """Generates the modules in a temporary folder, and then copies them to the source or compares them with it."""
    sources = sorted(str(path) for path in (ROOT / "protos/trialyard").glob("*/*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        options = [f"-I{ROOT / 'protos'}", f"--python_out={folder}", f"--pyi_out={folder}"]
        # `-m` looks in the working folder first, so it finds the oldest generator and not the installed one.
        if subprocess.call([sys.executable, "-m", "grpc_tools.protoc", *options, *sources], cwd=oldest_generator()):
            sys.exit("protoc failed")
        for fresh in Path(folder).rglob("*_pb2.*"):
            kept = ROOT / "src" / fresh.relative_to(folder)
            if "--check" not in sys.argv:
                kept.write_bytes(fresh.read_bytes())
            elif not kept.exists() or kept.read_bytes() != fresh.read_bytes():
                sys.exit(f"{kept} is out of date: run scripts/generate.py")


if __name__ == "__main__":
    main()
