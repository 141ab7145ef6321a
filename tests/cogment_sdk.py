"""Cogment's own SDK, in an environment of its own, and an application that runs on it. Run this to install it."""

import asyncio
import fcntl
import itertools
import json
import shutil
import subprocess
import sys
import threading
import venv
from pathlib import Path

from support import ROOT, until

APP = ROOT / "tests/cogment_app"
SPEC_FILE = APP / "cogment.yaml"
HOME = Path(sys.prefix) / "cogment-sdk"
PYTHON = HOME / "bin/python"
# Its own pins do not install on Python 3.11, but it runs on these.
SDK = ["--no-deps", "--ignore-requires-python", "cogment==2.10.1"]
LIBRARIES = ["grpcio==1.86.1", "grpcio-tools==1.86.0", "protobuf==7.37.1", "prometheus-client==0.8.0"]
LIBRARIES += ["psutil", "pyyaml", "click", "typing_extensions"]


def install():
    HOME.mkdir(exist_ok=True)
    with (HOME / "installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if repr(SDK + LIBRARIES) not in stamp.read():
            venv.create(HOME, with_pip=True, symlinks=True)
            for wanted in (LIBRARIES, SDK):
                subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *wanted], check=True)
            stamp.write(repr(SDK + LIBRARIES))


def build(folder):
    install()
    shutil.copytree(APP, folder, dirs_exist_ok=True)
    subprocess.run([PYTHON, "-m", "cogment.generate"], cwd=folder, check=True)
    return folder


class Application:
    def __init__(self, folder, *tls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.popen = subprocess.Popen([PYTHON, "app.py", *tls], cwd=folder, text=True, **pipes)
        self.endpoint, self.second_hook = json.loads(self.popen.stdout.readline())[2:]
        self.address = None
        self._lines = []
        self._numbers = itertools.count()
        threading.Thread(target=lambda: [self._lines.append(json.loads(x)) for x in self.popen.stdout]).start()

    def close(self):
        self.popen.kill()
        self.popen.wait()

    def seen(self, trial, who):
        return [line[2:] for line in self._lines[:] if line[:2] == [trial, who]]

    def order(self, verb, address=None, **given):
        number = next(self._numbers)
        print(json.dumps([number, address or self.address, verb, given]), file=self.popen.stdin, flush=True)
        return number

    async def ask(self, verb, address=None, **given):
        number = self.order(verb, address, **given)
        return (await until(lambda: self.seen("", number)))[0][0]

    async def whole(self, trial, *names):
        """All that each has seen, once it has left its loop."""
        await asyncio.gather(*(until(lambda name=name: ["over"] in self.seen(trial, name)) for name in names))
        return [self.seen(trial, name)[:-1] for name in names]


if __name__ == "__main__":
    install()
