"""Cogment's own SDK, in an environment of its own, and an application that runs on it."""

import asyncio
import itertools
import json
import shutil
import subprocess
import threading

from commands import ROOT
from helpers import until
from own_environments import python_for

APP = ROOT / "tests/support/cogment_app"
SPEC_FILE = APP / "cogment.yaml"


def build(folder):
    shutil.copytree(APP, folder, dirs_exist_ok=True)
    subprocess.run([python_for("cogment-sdk"), "-m", "cogment.generate"], cwd=folder, check=True)
    return folder


class Application:
    def __init__(self, folder, *tls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.popen = subprocess.Popen([python_for("cogment-sdk"), "app.py", *tls], cwd=folder, text=True, **pipes)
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
