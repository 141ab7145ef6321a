"""Measures each case of speed, as the median ratio of runs that alternate with a baseline's. Linux only.

A run counts from the start of its trials to their last stored result, so only committed ticks count.
"""

import argparse
import asyncio
import dataclasses
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from embedded import Declared, Undeclared, connect_four_loop, cpu_to_start, random_games, reading, tictactoe_loop, until
from nim_game import NIM, Observation
from processes import LARGE, ROOT, application, cpu_seconds, memory

import trialyard as ty

TIMED_SHARE = 16  # one trial in this many notes its ticks' times
CURVE = (1, 4, 16, 64, 256, 1024, 4096, 10_000)


def in_environment(params, implementation):
    return params.replace(environment=dataclasses.replace(params.environment, implementation=implementation))


async def endless(client, params, timed, count, seconds):
    series = params.series(count)
    trials = [timed.replace(seed=one.seed) if index % TIMED_SHARE == 0 else one for index, one in enumerate(series)]
    began = time.perf_counter()
    handles = await client.start_many(trials)
    await asyncio.sleep(seconds)
    await client.terminate(*(handle.id for handle in handles))
    results = [await handle.result() for handle in handles]
    elapsed = time.perf_counter() - began
    assert {result.end.reason for result in results} == {"terminated"}
    assert len(await handles[-1].history()) == results[-1].ticks + 1
    return sum(result.ticks for result in results), elapsed


def through_processes(count, seconds, environment=None):
    async def measure():
        async with ty.connect(address) as client:
            await (
                await client.start(params.replace(max_steps=10))
            ).result()  # connects, as the baseline's warm-up does
            idle = memory(processes["orchestrator"], "VmRSS")
            before = {role: cpu_seconds(process) for role, process in processes.items()}
            timed = in_environment(params, environment or "timed")
            ticks, elapsed = await endless(client, timed if environment else params, timed, count, seconds)
            spent = {role: (cpu_seconds(process) - before[role]) / ticks for role, process in processes.items()}
            grown = memory(processes["orchestrator"], "VmHWM") - idle
            report = await (await client.start(in_environment(params, "report"))).result()
            return {"rate": ticks / elapsed, **report.info, "memory": grown, **spent}

    with application() as (address, params, processes):
        return asyncio.run(measure())


def nim(seconds, reconnect_timeout=0):
    async def measure():
        async with ty.connect(address) as client:
            await (await client.start(params)).result()
            before = {role: cpu_seconds(process) for role, process in processes.items()}
            began = time.perf_counter()
            trials = (params.replace(seed=seed, reconnect_timeout=reconnect_timeout) for seed in until(seconds))
            results = [(result.ticks, result.end.reason) async for result in client.run(trials, concurrency=256)]
            elapsed, ticks = time.perf_counter() - began, sum(ticks for ticks, _ in results)
        assert {reason for _, reason in results} == {"completed"}
        return {"rate": ticks / elapsed, **{r: (cpu_seconds(p) - before[r]) / ticks for r, p in processes.items()}}

    with application(nim=True) as (address, params, processes):
        return asyncio.run(measure())


class Crowd(ty.Environment):
    def reset(self, trial):
        self.everyone = {actor.name: Observation() for actor in trial.actors}
        return ty.Step(self.everyone)

    def step(self, actions):
        return ty.Step(self.everyone)


def rate_with(commit, case, seconds):
    """Runs one of these cases in a new process, on the source of a commit or else of the working tree."""
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            source = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        command = [sys.executable, __file__, case, "--seconds", str(seconds), "--rate-only"]
        return float(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": f"{folder}/src"}))


def relay(command, count, seconds, ballast=0):
    own = [sys.executable, ROOT / "benchmarks/stream_per_participant.py"]
    words = [*own, count, seconds, ballast] if ballast or not command else [*shlex.split(command), count, seconds]
    return float(subprocess.check_output(list(map(str, words))))


def seconds_of(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def rate_of(case, *arguments):
    return lambda: case(*arguments)["rate"]


def cases(seconds, command):
    """By name: what is measured, what it is set against, and whether the ratio is of their costs or their rates."""
    many, one = partial(relay, command, 256, seconds), partial(relay, command, 1, seconds)
    at_256, large = partial(through_processes, 256, seconds), partial(through_processes, 64, seconds, "large")
    noise = partial(through_processes, 64, seconds, "noise")
    tictactoe, in_a_loop = partial(random_games, "tictactoe"), partial(tictactoe_loop, seconds / 2)
    connect_four = partial(random_games, "pettingzoo:connect_four", 128, seconds)
    cartpole = "gymnasium:CartPole-v1", 2000
    start = partial(cpu_to_start, NIM.with_environment(Crowd))
    grpc = partial(seconds_of, "-c", "import grpc")
    return {
        "tictactoe": (partial(tictactoe, 128, seconds), in_a_loop, "cost"),
        "tictactoe-inline": (partial(tictactoe, 128, seconds, inline=True), in_a_loop, "cost"),
        "connect-four": (connect_four, partial(connect_four_loop, seconds / 2), "cost"),
        "undeclared": (
            partial(tictactoe, 128, seconds, Undeclared),
            rate_of(tictactoe, 128, seconds, Declared),
            "ratio",
        ),
        "undeclared-connect-four": (partial(connect_four, Undeclared), rate_of(connect_four, Declared), "ratio"),
        "decisions": (partial(reading, ty.decisions, *cartpole), rate_of(reading, ty.episodes, *cartpole), "ratio"),
        "decisions-tictactoe": (partial(reading, ty.decisions, "tictactoe", 4000), in_a_loop, "cost"),
        "episodes": (partial(reading, ty.episodes, *cartpole), rate_of(reading, ty.decisions, *cartpole), "ratio"),
        "nim": (partial(nim, seconds), many, "ratio"),
        "recoverable": (partial(nim, seconds, 30), lambda: nim(seconds)["rate"], "ratio"),
        "256": (at_256, many, "ratio"),
        "large": (large, partial(relay, command, 64, seconds, LARGE), "ratio"),
        "noise": (noise, partial(relay, command, 64, seconds, LARGE), "ratio"),
        "one": (partial(through_processes, 1, seconds), one, "ratio"),
        "one-embedded": (partial(tictactoe, 1, seconds), in_a_loop, "cost"),
        "one-inline": (partial(tictactoe, 1, seconds, inline=True), in_a_loop, "cost"),
        # For longer, since starting and ending 10,000 trials takes seconds itself.
        "10000": (partial(through_processes, 10_000, 6 * seconds), lambda: at_256()["rate"], "ratio"),
        "seats": (lambda: {"seconds": start(1000)}, partial(start, 100), "ratio"),
        "help": (lambda: {"seconds": seconds_of("-m", "trialyard", "--help")}, grpc, "ratio"),
        "import": (lambda: {"seconds": seconds_of("-c", "import trialyard")}, grpc, "ratio"),
    }


def report(name, kind, runs):
    unit = "rate" if "rate" in runs[0][0] else "seconds"
    ratios = sorted(theirs / ours[unit] if "cost" in kind else ours[unit] / theirs for ours, theirs in runs)
    median = {key: statistics.median(ours[key] for ours, _ in runs) for key in runs[0][0]}
    ours, theirs = median[unit], statistics.median(theirs for _, theirs in runs)
    figures = f"{ours:,.0f} against {theirs:,.0f} ticks/s" if unit == "rate" else f"{ours:.3f} against {theirs:.3f} s"
    print(f"{name}: ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}; {kind}), {figures}")
    if "p50" in median:
        print(f"    tick latency: p50 {median['p50'] * 1e3:.2f} ms, p99 {median['p99'] * 1e3:.2f} ms")
    if "agents" in median:
        cpu = ", ".join(f"{role} {median[role] * 1e6:.1f}" for role in ("orchestrator", "environment", "agents"))
        print(f"    microseconds of CPU a tick: {cpu}")
    if "memory" in median:
        print(f"    the orchestrator grew by {median['memory'] / 1e6:.0f} MB at most")
    sys.stdout.flush()


def plot(path, seconds, command):
    from matplotlib.figure import Figure

    ours = [through_processes(count, seconds * (1 + count / 2000))["rate"] for count in CURVE]
    theirs = {count: relay(command, count, seconds) for count in CURVE if count <= 1024}
    print(json.dumps({"trialyard": dict(zip(CURVE, map(round, ours), strict=True)), "baseline": theirs}))
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(CURVE, ours, "o-", label="Trialyard, recorded")
    axes.plot(list(theirs), list(theirs.values()), "s-", label="a stream for each participant, not recorded")
    axes.set(xscale="log", xlabel="concurrent trials", ylabel="ticks a second", ylim=0)
    axes.set_xticks(CURVE, [f"{count:,}" for count in CURVE])
    axes.grid(alpha=0.3)
    axes.legend(loc=(0.42, 0.25))
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(cases(0, None))}; default: all")
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--baseline", help="another command, which takes TRIALS SECONDS and prints ticks a second")
    parser.add_argument("--against", metavar="COMMIT", help="instead, compare each case's rate with that commit's")
    parser.add_argument("--rate-only", action="store_true", help="run each case once, and print its ticks a second")
    parser.add_argument("--plot", type=Path, help="instead, draw throughput against concurrency; needs matplotlib")
    given = parser.parse_args()
    if given.plot:
        return plot(given.plot, given.seconds, given.baseline)
    known = cases(given.seconds, given.baseline)
    if unknown := set(given.names) - set(known):
        parser.error(f"there is no case {unknown.pop()}")
    for name in given.names or known:
        measure, baseline, kind = known[name]
        if given.rate_only:
            print(measure()["rate"])
        elif given.against:
            ours, theirs = (partial(rate_with, source, name, given.seconds) for source in (None, given.against))
            report(name, f"against {given.against}", [({"rate": ours()}, theirs()) for _ in range(given.runs)])
        else:
            report(name, kind, [(measure(), baseline()) for _ in range(given.runs)])
    return None


if __name__ == "__main__":
    main()
