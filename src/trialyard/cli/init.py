"""The command `trialyard init`, which writes a copy of the application that runs wherever Trialyard came from."""

import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import unquote

import click

from trialyard.cli.terminal import say
from trialyard.errors import InputError

_PACKAGE = Path(__file__).resolve().parent.parent
_APPLICATION = [
    "run.sh",
    "trial.yaml",
    "board.js",
    "protos/rps.proto",
    "environment_service/main.py",
    "agent_service/main.py",
    "orchestrator/main.py",
    "client/main.py",
    "tests/test_application.py",
]
_MINIMAL = ["game.py", "game.proto", "trial.yaml"]
_COMPOSE = ["Dockerfile", "compose.yaml"]
_README = """\
# A Trialyard application

```sh
./run.sh demo    # start the services, play a trial, stop
./run.sh test
```

The spaces are in `protos/`, the rules in `environment_service/`, the players in `agent_service/`,
who sits where in `trial.yaml`, and what `trialyard web` (the extra `web`) draws in `board.js`.
Add your own dependencies to `requirements.txt`.
"""


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--minimal", is_flag=True, help="Write only one Python file, one .proto and one trial file.")
@click.option(
    "--compose", is_flag=True, help="Add a Dockerfile and a compose file, also to an application that is there."
)
def init(folder: Path, minimal: bool, compose: bool) -> None:
    """Write a working rock-paper-scissors application to DIR, to change into your own."""
    # A wheel carries the application inside the package. In a checkout, it is the top level of the repository.
    is_installed = (_PACKAGE / "application").is_dir()
    source = _PACKAGE / "application" if is_installed else _PACKAGE.parent.parent
    if compose and minimal:
        raise click.UsageError("--compose is for the application with services, and --minimal has none")
    try:
        if compose and (folder / "run.sh").is_file():
            _add_compose(folder)
            return
        if folder.exists() and any(entry.name not in (".git", ".venv") for entry in folder.iterdir()):
            raise InputError(f"{folder} is not empty, and nothing in it was changed")
        if minimal:
            _write_minimal(source, folder)
            return
        _write_application(source, folder, is_installed=is_installed)
        if compose:
            _add_compose(folder)
            return
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    say(f"Wrote the application to {folder}. Try it:\n\n  cd {shlex.quote(str(folder))} && ./run.sh demo")


def _write_minimal(source: Path, folder: Path) -> None:
    """Copies the three files of the minimal game, and prints how to run it."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in _MINIMAL:
        shutil.copyfile(source / "examples/minimal" / name, folder / name)
    say(f"Wrote a game to {folder}. Try it:\n\n  cd {shlex.quote(str(folder))} && trialyard run .")


def _write_application(source: Path, folder: Path, *, is_installed: bool) -> None:
    """Copies the application, and has it require this Trialyard: as a wheel if that is installed, else the checkout."""
    for name in _APPLICATION:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)
    (folder / "run.sh").chmod(0o755)
    requirement = f"./vendor/{_vendor(folder / 'vendor')}" if is_installed else f"-e {source.as_uri()}"
    (folder / "requirements.txt").write_text(f"{requirement}\n")
    (folder / "requirements-test.txt").write_text("pytest\n")
    (folder / "pytest.ini").write_text("[pytest]\npythonpath = .\ntestpaths = tests\n")
    (folder / ".gitignore").write_text(".venv/\n.trialyard/\n__pycache__/\n*_pb2.py\n*_pb2.pyi\n")
    (folder / "README.md").write_text(_README)


def _add_compose(folder: Path) -> None:
    """Adds a Dockerfile and a compose file to the application in a folder, and prints how to start it."""
    from trialyard._util.files import read_text

    if taken := [name for name in (*_COMPOSE, ".dockerignore") if (folder / name).exists()]:
        raise InputError(f"{folder} has a {taken[0]} already, and nothing in it was changed")
    if "ENVIRONMENT_HOST" not in read_text(folder / "trial.yaml"):
        raise InputError(
            f"the application in {folder} listens only on loopback, and nothing in it was changed. Take the variables "
            "LISTEN_HOST, ORCHESTRATOR_HOST, ENVIRONMENT_HOST and AGENT_HOST over from a new one, and try again"
        )
    _require_wheel(folder)
    for name in _COMPOSE:
        shutil.copyfile(Path(__file__).with_name("compose") / name, folder / name)
    (folder / ".dockerignore").write_text(".venv\n.trialyard\n.git\n.env\n**/*.pem\n**/*.key\n**/__pycache__\n")
    start = "export TRIALYARD_TOKEN=$(openssl rand -hex 32) && docker compose up --build"
    say(f"Wrote the application's compose file to {folder}. Try it:\n\n  cd {shlex.quote(str(folder))} && {start}")


def _require_wheel(folder: Path) -> None:
    """Rewrites requirements.txt to take Trialyard from a wheel in vendor/, with the extras that it had and `web`.

    An image is built from the application's folder alone, so it cannot install from a checkout elsewhere.
    """
    from trialyard._util.files import read_text

    existing_wheel = next(folder.glob("vendor/trialyard-*.whl"), None)
    wheel = existing_wheel.name if existing_wheel else _vendor(folder / "vendor")
    extras = {"web"}
    other_lines = []
    for line in read_text(folder / "requirements.txt").splitlines():
        requirement = line.partition(" #")[0].strip()
        if match := _match_trialyard(requirement, folder):
            extras.update(re.findall(r"[\w-]+", match["extras"] or ""))
        else:
            other_lines.append(line)
    wheel_line = f"./vendor/{wheel}[{','.join(sorted(extras))}]"
    (folder / "requirements.txt").write_text("\n".join([wheel_line, *other_lines, ""]))


def _match_trialyard(requirement: str, folder: Path) -> re.Match[str] | None:
    """Returns a requirement's `place` and `extras` if it is Trialyard, as a wheel or as any checkout, or else None."""
    if match := re.fullmatch(r"(?:-e\s+)?(?P<place>[^#].*?)(?:\[(?P<extras>.*)\])?", requirement):
        path = folder / unquote(match["place"].removeprefix("file://"))
        if path.match("trialyard-*.whl") or (path / "src/trialyard").is_dir():
            return match
    return None


def _vendor(folder: Path) -> str:
    """Packs the installed package into a wheel in `folder`, and returns the wheel's name.

    There is no other way to get it: its name is on no index, and the source that it was installed from may be gone.
    """
    import zipfile
    from importlib.metadata import distribution

    installed = distribution("trialyard")
    name = f"trialyard-{installed.version}-py3-none-any.whl"
    metadata = f"trialyard-{installed.version}.dist-info"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for path in sorted(_PACKAGE.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                wheel.write(path, path.relative_to(_PACKAGE.parent))
        for file in ("METADATA", "WHEEL", "entry_points.txt"):
            wheel.writestr(f"{metadata}/{file}", installed.read_text(file) or "")
        record = f"{metadata}/RECORD"
        wheel.writestr(record, "".join(f"{file},,\n" for file in [*wheel.namelist(), record]))
    return name
