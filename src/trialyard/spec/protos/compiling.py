"""Compiles .proto files to descriptors."""

import functools
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from trialyard._util.files import read_text
from trialyard.errors import InputError, choose_from

_IMPORT = re.compile(r"""(?<![\w.])(import\s+(?:public\s+|weak\s+)?)(["'])(.+?)\2""")
_PROBLEM = re.compile(r"(?P<name>.+?):(?P<line>\d+):\d+: (?!warning)(?P<cause>.*)")
_SCALARS = [name.removeprefix("TYPE_").lower() for name in FieldDescriptorProto.Type.keys()]  # noqa: SIM118


def compile_protos(paths: Sequence[Path], root: Path) -> bytes:
    """Compiles .proto files to a serialised FileDescriptorSet, which keeps their comments.

    Imports are looked for in `root`, and then beside the importing file. Raises InputError for a mistake in a file.
    """
    stage = _Stage(root)
    names = tuple(dict.fromkeys(stage.add(path) for path in paths))
    try:
        files = FileDescriptorSet.FromString(_run_protoc(tuple(stage.texts.items()), names))
    except subprocess.CalledProcessError as error:
        raise stage.explain(error.stderr) from None
    # Of the source information, only the comments in the user's own files are kept.
    for file in files.file:
        commented = [
            place for place in file.source_code_info.location if place.leading_comments or place.trailing_comments
        ]
        file.ClearField("source_code_info")
        if file.name in stage.sources:
            file.source_code_info.location.extend(commented)
    return files.SerializeToString(deterministic=True)


@functools.lru_cache(maxsize=64)
def _run_protoc(texts: tuple[tuple[str, str], ...], names: tuple[str, ...]) -> bytes:
    """Returns the descriptors of the named files. `texts` has the name and the text of each file, imported ones too."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in texts:
            copy = Path(folder, name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text, encoding="utf-8")
        # protoc writes its errors straight to file descriptor 2, so it gets a process of its own.
        options = ["-I.", "--include_imports", "--include_source_info", "--descriptor_set_out=.descriptors"]
        command = [sys.executable, "-m", "grpc_tools.protoc", *options, *(f"./{name}" for name in names)]
        subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=True)
        return Path(folder, ".descriptors").read_bytes()


class _Stage:
    """Clean copies of .proto files, for protoc. Each file has one name, however it is imported."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[Path, str] = {}  # each copy's name, by the real path of its original
        self.sources: dict[str, Path] = {}  # each original's path as it was given, by the name of its copy
        self.texts: dict[str, str] = {}  # each copy, by its name

    def add(self, path: Path) -> str:
        """Copies a file and all that it imports, and returns the name of its copy."""
        real = path.resolve()
        root = self._root.resolve()
        if real in self._names:
            return self._names[real]
        name = real.relative_to(root).as_posix() if real.is_relative_to(root) else f"{len(self._names)}/{real.name}"
        name = re.sub(r"[^\w./-]", lambda match: f"_{ord(match[0]):x}", name, flags=re.ASCII)
        self._names[real] = name
        self.sources[name] = path

        def redirect(statement: re.Match[str]) -> str:
            """Rewrites an import to name the copy. One that is not found stays, since protoc may have the file."""
            keywords, _, imported = statement.groups()
            for base in (self._root, path.parent):
                if (base / imported).is_file():
                    return f'{keywords}"{self.add(base / imported)}"'
            return statement[0]

        lines = read_text(path).split("\n")
        text = "\n".join(line if line.lstrip().startswith("//") else _IMPORT.sub(redirect, line) for line in lines)
        self.texts[name] = text
        return name

    def explain(self, output: str) -> InputError:
        """Turns protoc's output into an error that names the first mistake's original file and line."""
        for line in output.splitlines():
            problem = _PROBLEM.fullmatch(line)
            if not problem:
                continue
            if source := self.sources.get(problem["name"].removeprefix("./")):
                cause = problem["cause"]
                if undefined := re.match(r'"(.+)" is not defined\.', cause):
                    cause = f"unknown type '{undefined[1]}'; {choose_from(undefined[1], self._types())}"
                return InputError(cause, file=str(source), line=int(problem["line"]))
        return InputError(f"protoc failed: {output.strip()}")

    def _types(self) -> list[str]:
        """Returns the names of the declared types and of the scalar ones, to suggest for an unknown name."""
        texts = (read_text(path) for path in self.sources.values())
        declared = [name for text in texts for name in re.findall(r"\b(?:message|enum)\s+(\w+)\s*\{", text)]
        return declared + [name for name in _SCALARS if name not in ("group", "message", "enum")]
