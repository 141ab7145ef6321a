"""The application's three processes, with a store of their own, and a few more implementations to measure with."""

import contextlib
import functools
import itertools
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from nim_game import NIM, Nim, Noting  # noqa: E402

import trialyard as ty  # noqa: E402
from agent_service.main import Heuristic, Random  # noqa: E402
from environment_service.main import RockPaperScissors, spec  # noqa: E402
from trialyard import pb  # noqa: E402

LARGE = 100_000
latencies = []


def ballast(size, seed=0):
    """Random bytes, in a field that an observation carries along without knowing it."""
    return pb.Array(data=random.Random(seed).randbytes(size)).SerializeToString() if size else b""


BALLAST = ballast(LARGE)


class Timed(RockPaperScissors):
    """Notes the time from each step to the next."""

    last = None

    def step(self, actions):
        now = time.perf_counter()
        if self.last:
            latencies.append(now - self.last)
        self.last = now
        return super().step(actions)


class Report(ty.Environment):
    def reset(self, trial):
        cuts = statistics.quantiles(latencies, n=100) if len(latencies) > 1 else [0] * 99
        latencies.clear()
        return ty.Step(done=True, info={"p50": cuts[49], "p99": cuts[98]})


class Large(Timed):
    def step(self, actions):
        step = super().step(actions)
        for observation in step.observations.values():
            observation.MergeFromString(BALLAST)
        return step


class Noise(Timed):
    """No two observations share any bytes within a part of the record, so nothing compresses."""

    def step(self, actions):
        step = super().step(actions)
        for observation in step.observations.values():
            observation.MergeFromString(next(noise()))
        return step


@functools.cache
def noise():
    return itertools.cycle([ballast(LARGE, seed) for seed in range(251)])


ROLES = {
    "orchestrator": lambda: ty.orchestrate(port=0),
    "environment": lambda: ty.serve(
        spec,
        environments={"rps": RockPaperScissors, "timed": Timed, "report": Report, "large": Large, "noise": Noise},
        port=0,
    ),
    "agents": lambda: ty.serve(spec, actors={"random": Random, "heuristic": Heuristic}, port=0),
    "nim environment": lambda: ty.serve(NIM.spec, environments={"nim": Nim}, port=0),
    "nim agents": lambda: ty.serve(actors={"noting": Noting}, port=0),
}


@contextlib.contextmanager
def application(*, nim=False):
    """Yields the orchestrator's address, the trial's parameters, and the processes by role."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        processes, addresses = {}, {}
        for role in ("orchestrator", "environment", "agents"):
            program = f"nim {role}" if nim and role != "orchestrator" else role
            log = stack.enter_context(open(f"{folder}/{role}.log", "w"))
            env = {**os.environ, "TRIALYARD_STORE": f"{folder}/trials.db"}
            processes[role] = stack.enter_context(
                subprocess.Popen([sys.executable, __file__, program], stderr=log, env=env)
            )
            stack.callback(processes[role].kill)
        for role, process in processes.items():
            while "127.0.0.1:" not in (said := Path(f"{folder}/{role}.log").read_text()):
                if process.poll() is not None:
                    sys.exit(said)
                time.sleep(0.05)
            addresses[role] = "127.0.0.1:" + said.partition("127.0.0.1:")[2].split()[0].rstrip(",")
        params = NIM if nim else ty.TrialParams.load(ROOT / "trial.yaml").with_config(target_score=0)
        environment, *actors = ("nim", "noting", "noting") if nim else ("rps", "random", "heuristic")
        params = params.replace(seed=1).with_environment(f"grpc://{addresses['environment']}/{environment}")
        params = params.with_actors(*(f"grpc://{addresses['agents']}/{name}" for name in actors))
        yield addresses["orchestrator"], params, processes


def memory(process, kind):
    """In bytes. `kind` is VmRSS for now, or VmHWM for the peak."""
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().partition(f"{kind}:")[2].split()[0])


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":
    ROLES[sys.argv[1]]()
