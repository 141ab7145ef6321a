"""Helps the tests of sandboxes to watch processes, and to run as another user."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest
from commands import ROOT


def marked_sleep():
    """Returns a command that sleeps, and a function that tells whether it is running."""
    seconds = f"600.{uuid.uuid4().int % 10**12}"

    def is_running():
        return bool(subprocess.run(["pgrep", "-fx", f"sleep {seconds}"], capture_output=True).stdout)

    return f"sleep {seconds}", is_running


def as_ordinary_user(need, code, *arguments, files=None):
    """Runs Python code as nobody, in a folder with these files, and returns what `subprocess.run` does."""
    if os.geteuid():
        pytest.skip("the other tests have run as such a user")
    python = Path("/usr/bin/python3")
    is_recent = python.exists() and not subprocess.call([python, "-c", "import tomllib"])
    need(is_recent and shutil.which("setpriv"), "setpriv, and a Python 3.11 in /usr that every user may run")
    with tempfile.TemporaryDirectory() as folder:  # the checkout may be where only root can go
        os.chmod(folder, 0o755)
        shutil.copytree(ROOT / "src/trialyard", Path(folder, "trialyard"))
        libraries = Path(pytest.__file__).parents[1]
        for name in ("cachetools", "google", "yaml", "zlib_ng", "zstandard"):
            shutil.copytree(libraries / name, Path(folder, name))
        for name, text in (files or {}).items():
            Path(folder, name).write_text(text)
        as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", python, "-c", code]
        variables = {"PATH": os.defpath, "HOME": "/nonexistent"}
        return subprocess.run([*as_nobody, *arguments], cwd=folder, env=variables, capture_output=True, text=True)
