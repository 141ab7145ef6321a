"""Generates src/trialyard/v1 from protos/trialyard/v1. With --check, fails if it is out of date."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    sources = sorted(str(path) for path in (ROOT / "protos/trialyard/v1").glob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        if protoc.main(["protoc", f"-I{ROOT / 'protos'}", f"--python_out={folder}", f"--pyi_out={folder}", *sources]):
            sys.exit("protoc failed")
        for fresh in Path(folder).rglob("*_pb2.*"):
            kept = ROOT / "src" / fresh.relative_to(folder)
            if "--check" not in sys.argv:
                kept.write_bytes(fresh.read_bytes())
            elif not kept.exists() or kept.read_bytes() != fresh.read_bytes():
                sys.exit(f"{kept} is out of date: run scripts/generate.py with the versions in constraints.txt")


if __name__ == "__main__":
    main()
