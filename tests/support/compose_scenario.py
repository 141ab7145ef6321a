"""Runs a compose file's own commands, each in a network namespace on one bridge. Only for a namespace of its own.

Usage: unshare --map-root-user --net --pid --fork --kill-child --mount-proc python compose_scenario.py FOLDER
"""

import json
import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from commands import Process

TOKEN = "a-long-shared-secret"


def run(*commands, within=()):
    for command in commands:
        subprocess.run([*within, *command.split()], check=True)


class Container:
    def __init__(self, name, address, service, folder):
        self.address, self.service, self.folder = address, service, folder
        holder = Process("unshare", "--net", "sh", "-c", "echo made; exec sleep 3600")
        holder.wait_for("made")
        self.enter = "nsenter", "--net", "--target", str(holder.popen.pid)
        run(f"ip link add to-{name[:9]} type veth peer name eth0 netns {holder.popen.pid}")
        run(f"ip link set to-{name[:9]} master br0 up")
        run("ip link set lo up", f"ip address add {address}/24 dev eth0", "ip link set eth0 up", within=self.enter)
        self.env = {
            key: re.sub(r"\$\{TRIALYARD_TOKEN.*\}", TOKEN, value) for key, value in service["environment"].items()
        }
        for volume, _, place in (one.partition(":") for one in service.get("volumes", ())):
            self.env = {key: value.replace(place, str(folder / volume)) for key, value in self.env.items()}

    def start(self, command=None):
        return Process(*self.enter, *(command or self.service["command"]), cwd=self.folder, env=self.env)

    def is_healthy(self):
        return self.start(self.service["healthcheck"]["test"][1:]).finish()[0] == 0

    def wait_until_healthy(self):
        give_up = time.monotonic() + 90
        while not self.is_healthy():
            assert time.monotonic() < give_up, self.service["command"]


def trials_on(page, token):
    """As through its published port."""
    headers = {"Host": "127.0.0.1:8000", "Authorization": f"Bearer {token}"}
    try:
        return json.load(
            urllib.request.urlopen(urllib.request.Request(f"http://{page.address}:8000/api/trials", None, headers))
        )
    except urllib.error.HTTPError as error:
        return error.code


def main(folder):
    assert not subprocess.check_output(["ip", "-o", "address"]), "this must run in a new network namespace"
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("TRIALYARD")]:
        del os.environ[name]
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    services = yaml.safe_load((folder / "compose.yaml").read_text())["services"]
    addresses = {name: f"10.78.0.{number}" for number, name in enumerate(services, 2)}
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in addresses.items()))
    run(f"mount --bind {folder}/hosts /etc/hosts", "ip link add br0 type bridge")
    run("ip address add 10.78.0.1/24 dev br0", "ip link set br0 up")
    containers = {name: Container(name, addresses[name], service, folder) for name, service in services.items()}
    assert not containers["orchestrator"].is_healthy()
    running = {name: one.start() for name, one in containers.items() if "depends_on" not in one.service}
    for name in services["client"]["depends_on"]:
        containers[name].wait_until_healthy()
    containers["page"].start()
    status, output = containers["client"].start().finish()
    assert (status, "Score after" in output) == (0, True), output
    containers["page"].wait_until_healthy()
    running["orchestrator"].close()
    containers["orchestrator"].start().wait_for("listening")
    assert (len(trials_on(containers["page"], TOKEN)["trials"]), trials_on(containers["page"], "wrong")) == (1, 401)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
