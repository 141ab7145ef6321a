"""An orchestrator here, and two services in a second network namespace. Only for a namespace of its own.

Usage: unshare --map-root-user --net --pid --fork --kill-child --mount-proc python partition_scenario.py IDLE_SECONDS
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import Process
from helpers import TABLE, Hangs, until

import trialyard as ty

NEAR, FAR = "10.77.0.1", "10.77.0.2"


def run(command, far=None):
    subprocess.run([*(["nsenter", "--net", "--target", str(far)] if far else []), *command.split()], check=True)


def partition(on):
    """Packets vanish, and neither side is told."""
    run("nft flush ruleset")
    if on:
        run("nft add table ip cut")
        run("nft add chain ip cut in { type filter hook input priority 0 ; }")
        run("nft add chain ip cut out { type filter hook postrouting priority 0 ; }")
        run(f"nft add rule ip cut in ip saddr {FAR} drop")
        run(f"nft add rule ip cut out ip daddr {FAR} drop")


async def main(idle_seconds, folder):
    assert not subprocess.check_output(["ip", "-o", "address"]), "this must run in a new network namespace"
    holder = Process("unshare", "--net", "sh", "-c", "echo made; exec sleep 3600")
    holder.wait_for("made")
    far = holder.popen.pid
    for command in (
        "link set lo up",
        f"link add near type veth peer name far netns {far}",
        f"address add {NEAR}/24 dev near",
        "link set near up",
    ):
        run(f"ip {command}")
    run(f"ip address add {FAR}/24 dev far", far)
    run("ip link set far up", far)

    os.environ["TRIALYARD_TOKEN"] = "shared-secret"
    (folder / "endpoints.yaml").write_text(f"credentials:\n  grpc://{FAR}:9002: {{token: '${{TRIALYARD_TOKEN}}'}}\n")
    serve = ["nsenter", "--net", "--target", far, sys.executable, "-m", "trialyard", "serve", "--actor", "helpers:One"]
    async with (
        ty.Orchestrator(host=NEAR, store=folder / "trials.db", endpoints=folder / "endpoints.yaml"),
        ty.connect(f"{NEAR}:9000") as client,
    ):
        for where in (["--host", FAR, "--port", 9002], ["--orchestrator", f"{NEAR}:9000"]):
            await asyncio.to_thread(Process(*serve, *where).wait_for, "Serving")
        await until(client.services)
        remotes = [f"grpc://{FAR}:9002/One", "service:One"]
        idle = TABLE.with_actors(None, f"{Hangs.__module__}:Hangs?response_timeout=0")
        trials = await client.start_many([idle.with_actors(remote) for remote in remotes])
        await asyncio.sleep(idle_seconds)
        assert [(await client.get(trial.id)).end for trial in trials] == [None, None]
        print(f"Idle seats stayed connected for {idle_seconds:g} s")

        busy = await client.start_many([TABLE.with_config(ticks=0).with_actors(remote) for remote in remotes])
        partition(True)
        await asyncio.sleep(10)
        partition(False)
        await client.terminate(*(trial.id for trial in busy))
        assert [(await trial.result()).end.reason for trial in busy] == ["terminated"] * 2
        assert [(await client.get(trial.id)).end for trial in trials] == [None, None]
        print("A partition of 10 s was survived")

        partition(True)
        began = time.monotonic()
        async with asyncio.timeout(30):
            assert [(await trial.result()).end.reason for trial in trials] == ["unreachable"] * 2
        print(f"A lasting partition was noticed after {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(float(sys.argv[1]), Path(scratch)))
