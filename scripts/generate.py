"""Generates the _pb2 modules of src/trialyard from protos/trialyard. With --check, fails if it is out of date."""

import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    sources = sorted(str(path) for path in (ROOT / "protos/trialyard").glob("*/*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        includes = [f"-I{ROOT / 'protos'}", f"-I{Path(protoc.__file__).parent / '_proto'}"]
        if protoc.main(["protoc", *includes, f"--python_out={folder}", f"--pyi_out={folder}", *sources]):
            sys.exit("protoc failed")
        for fresh in Path(folder).rglob("*_pb2.*"):
            kept = ROOT / "src" / fresh.relative_to(folder)
            if "--check" not in sys.argv:
                kept.write_bytes(fresh.read_bytes())
            elif not kept.exists() or kept.read_bytes() != fresh.read_bytes():
                sys.exit(f"{kept} is out of date: run scripts/generate.py with the versions in constraints.txt")


if __name__ == "__main__":
    main()
