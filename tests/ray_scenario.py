"""Runs `trialyard ARGUMENTS --ray` on two nodes, and kills one midway. Only for a namespace of its own."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard as ty

ADDRESS = "127.0.0.1:6379"


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.05)


def node(*options):
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", "--num-cpus=1"]
    command = [*ray, "--node-ip-address=127.0.0.1", "--object-store-memory=100000000", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True, start_new_session=True)
    assert any("--block" in line for line in process.stdout), "Ray did not start"
    return process


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return [pid, *(found for child in children for found in descendants(child))]


def is_playing(process):
    return any("_play_shard" in Path(f"/proc/{pid}/cmdline").read_text() for pid in descendants(process.pid))


def main():
    assert not subprocess.check_output(["ip", "-o", "address"]), "this must run in a new network namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    tests = Path(__file__).parent
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1", PYTHONPATH=str(tests), PYTHONUNBUFFERED="1"
    )
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    unaided = {name: value for name, value in os.environ.items() if "USAGE" not in name and "OSX" not in name}
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        node("--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}")
        doomed = node(f"--address={ADDRESS}")
        run = subprocess.Popen(
            [sys.executable, "-m", "trialyard", *sys.argv[1:], "--ray", ADDRESS],
            stderr=subprocess.PIPE,
            text=True,
            env=unaided,
        )
        with ty.embedded() as client:
            wait_until(lambda: run.poll() is not None or (len(client.list()) >= 30 and is_playing(doomed)))
            assert run.poll() is None and len(client.list()) < 250, "the run was not caught midway"
        for pid in descendants(doomed.pid):
            os.kill(pid, signal.SIGKILL)
        _, errors = run.communicate(timeout=240)
        assert run.returncode == 0, errors
        assert "8.8.8.8" not in errors, "the client probed an outside address"


if __name__ == "__main__":
    main()
