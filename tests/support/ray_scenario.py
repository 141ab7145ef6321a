"""Runs `trialyard ARGUMENTS --ray` on a cluster that grows and loses a node. Only for a namespace of its own."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard as ty

HOST = "10.77.0.1"
ADDRESS = f"{HOST}:6379"
TESTS = Path(__file__).parent
# Once a program has called ray.init, Ray's runtime_env can no longer take a local folder to the nodes.
ALREADY_CONNECTED = f"""
import os
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
import ray
import trialyard as ty

ray.init("{ADDRESS}", _node_ip_address="{HOST}", log_to_driver=False)
ty.evaluate("text_games:Sticks", ["text_games:Perfect", "random"], trials=4, store="own.db", ray="{ADDRESS}", workers=1)
assert ray.is_initialized(), "the program's own connection was closed"
with ty.embedded(store="own.db") as client:
    assert [trial.end.reason for trial in client.list()] == ["completed"] * 4
"""


def wait_until(condition):
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up, "timed out"
        time.sleep(0.05)


def node(*options):
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    command = [*ray, f"--node-ip-address={HOST}", "--object-store-memory=100000000", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=sys.stderr, text=True, start_new_session=True)
    assert any("--block" in line for line in process.stdout), "Ray did not start"
    return process


def descendants(pid):
    children = [
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    return [pid, *(found for child in children for found in descendants(child))]


def has_worker(process):
    return any("RayWorker" in Path(f"/proc/{pid}/cmdline").read_text() for pid in descendants(process.pid))


def trialyard(folder, *arguments):
    return python(folder, "-m", "trialyard", *arguments)


def python(folder, *arguments):
    """Runs Python in a folder that the nodes cannot see, with the tests' modules in it and not on any PYTHONPATH."""
    script = (
        f'mount -t tmpfs none {folder} && cd {folder} && cp {TESTS}/text_games.py {TESTS}/policies.py . && exec "$@"'
    )
    command = ["unshare", "--mount", "sh", "-c", script, "sh", sys.executable, *map(str, arguments)]
    unaided = {name: value for name, value in os.environ.items() if "USAGE" not in name and "OSX" not in name}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=unaided)


def finish(process, status=0):
    output, errors = process.communicate(timeout=240)
    assert process.returncode == status, errors
    assert "8.8.8.8" not in errors, "the client probed an outside address"
    return output, errors


def main():
    assert not subprocess.check_output(["ip", "-o", "address"]), "this must run in a new network namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", f"{HOST}/32", "dev", "lo"], check=True)
    os.environ.pop("PYTHONPATH", None)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1", PYTHONUNBUFFERED="1")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        os.environ["RAY_TMPDIR"] = folder
        (project := Path(folder) / "project").mkdir()
        node("--head", "--port=6379", "--include-dashboard=false", "--num-cpus=0")
        game = "run", "text_games:Sticks", "--actor", "text_games:Perfect", "--id", "sticks", "--json", "--trials"
        run = trialyard(project, *game, 20, "--ray", "auto")
        assert "no free CPU" in run.stderr.readline()
        node(f"--address={ADDRESS}", "--num-cpus=1")
        output, _ = finish(run)
        assert [json.loads(line)["id"] for line in output.splitlines()] == [f"sticks-{n}" for n in range(20)]
        finish(python(project, "-c", ALREADY_CONNECTED))

        # The head's own server for ray:// forks beside gRPC's threads, and now and then dies of it.
        server = [sys.executable, "-m", "ray.util.client.server", f"--address={ADDRESS}", "--mode=legacy"]
        subprocess.Popen([*server, f"--host={HOST}", "--port=9999"], stdout=subprocess.DEVNULL)
        doomed = node(f"--address={ADDRESS}", "--num-cpus=1")
        wait_until(lambda: not socket.socket().connect_ex((HOST, 9999)))
        more, _ = finish(trialyard(project, *game, 25, "--ray", f"ray://{HOST}:9999", "--workers", 1))
        assert more.startswith(output) and len(more.splitlines()) == 25

        run = trialyard(project, *sys.argv[1:], "--ray", ADDRESS)
        with ty.embedded() as client:
            wait_until(lambda: run.poll() is not None or (len(client.list()) >= 55 and has_worker(doomed)))
            assert run.poll() is None and len(client.list()) < 275, "the run was not caught midway"
        for pid in descendants(doomed.pid):
            os.kill(pid, signal.SIGKILL)
        print(finish(run)[0])


if __name__ == "__main__":
    main()
