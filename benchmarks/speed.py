"""Measures each speed target, as the median ratio of runs that alternate with a baseline's. Linux only.

A run counts from the start of its trials to their last stored result, so only committed ticks count.
"""

import argparse
import asyncio
import dataclasses
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from processes import LARGE, ROOT, Heuristic, Random, Report, Timed, application, cpu_seconds, memory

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


async def short(client, params, timed, count, seconds):
    def trials():
        kinds = params.replace(max_steps=10), timed.replace(max_steps=10)
        for index in range(sys.maxsize):
            if time.perf_counter() > began + seconds:
                return
            yield kinds[index % TIMED_SHARE == 0].replace(seed=index)

    began = time.perf_counter()
    ticks = [result.ticks async for result in client.run(trials(), concurrency=count)]
    assert set(ticks) == {10}
    return sum(ticks), time.perf_counter() - began


def through_processes(play, count, seconds, environment=None):
    async def measure():
        async with ty.connect(address) as client:
            await (
                await client.start(params.replace(max_steps=10))
            ).result()  # connects, as the baseline's warm-up does
            idle = memory(processes["orchestrator"], "VmRSS")
            before = {role: cpu_seconds(process) for role, process in processes.items()}
            timed = in_environment(params, environment or "timed")
            ticks, elapsed = await play(client, timed if environment else params, timed, count, seconds)
            spent = {role: (cpu_seconds(process) - before[role]) / ticks for role, process in processes.items()}
            grown = memory(processes["orchestrator"], "VmHWM") - idle
            report = await (await client.start(in_environment(params, "report"))).result()
            return {"rate": ticks / elapsed, **report.info, "memory": grown, **spent}

    with application() as (address, params, processes):
        return asyncio.run(measure())


def embedded(seconds):
    async def measure(store):
        params = ty.TrialParams.load(ROOT / "trial.yaml").with_config(target_score=0).with_actors(Random, Heuristic)
        timed = params.with_environment(Timed).replace(seed=1)
        async with ty.embedded(store=store) as client:
            await (await client.start(timed.replace(max_steps=1))).result()
            ticks, elapsed = await endless(client, timed, timed, 1, seconds)
            report = await (await client.start(params.with_environment(Report))).result()
        return {"rate": ticks / elapsed, **report.info}

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(measure(f"{folder}/trials.db"))


def relay(command, count, seconds, ballast=0):
    own = [sys.executable, ROOT / "benchmarks/stream_per_participant.py"]
    words = [*own, count, seconds, ballast] if ballast or not command else [*shlex.split(command), count, seconds]
    return float(subprocess.check_output(list(map(str, words))))


def seconds_of(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def cases(seconds, command):
    """By name: what is measured, what it is set against, and the target for their ratio."""
    many, one = partial(relay, command, 256, seconds), partial(relay, command, 1, seconds)
    at_256 = partial(through_processes, endless, 256, seconds)
    grpc = partial(seconds_of, "-c", "import grpc")
    return {
        "256": (at_256, many, "10 or more"),
        "one": (partial(through_processes, endless, 1, seconds), one, "1 or more"),
        "short": (partial(through_processes, short, 256, seconds), many, "4 or more"),
        "embedded": (partial(embedded, seconds), one, "8 or more"),
        # For longer, since starting and ending 10,000 trials takes seconds itself.
        "10000": (partial(through_processes, endless, 10_000, 6 * seconds), lambda: at_256()["rate"], "0.7 or more"),
        "large": (
            partial(through_processes, endless, 64, seconds, "large"),
            partial(relay, command, 64, seconds, LARGE),
            "1 or more",
        ),
        "help": (lambda: {"rate": seconds_of("-m", "trialyard", "--help")}, grpc, "3 or less"),
        "import": (lambda: {"rate": seconds_of("-c", "import trialyard")}, grpc, "3 or less"),
    }


def report(name, target, runs):
    ratios = sorted(ours["rate"] / theirs for ours, theirs in runs)
    median = {key: statistics.median(ours[key] for ours, _ in runs) for key in runs[0][0]}
    theirs = statistics.median(theirs for _, theirs in runs)
    figures = (
        f"{median['rate']:,.0f} against {theirs:,.0f} ticks/s"
        if "p50" in median
        else f"{median['rate']:.3f} against {theirs:.3f} s"
    )
    print(
        f"{name}: ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f}; target {target})",
        figures,
        sep=", ",
    )
    if "p50" in median:
        print(f"    tick latency: p50 {median['p50'] * 1e3:.2f} ms, p99 {median['p99'] * 1e3:.2f} ms")
    if "memory" in median:
        cpu = ", ".join(f"{role} {median[role] * 1e6:.1f}" for role in ("orchestrator", "environment", "agents"))
        print(
            f"    microseconds of CPU a tick: {cpu}; the orchestrator grew by {median['memory'] / 1e6:.0f} MB at most"
        )
    sys.stdout.flush()


def plot(path, seconds, command):
    from matplotlib.figure import Figure

    ours = [through_processes(endless, count, seconds * (1 + count / 2000))["rate"] for count in CURVE]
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
    parser.add_argument("--plot", type=Path, help="instead, draw throughput against concurrency; needs matplotlib")
    given = parser.parse_args()
    if given.plot:
        return plot(given.plot, given.seconds, given.baseline)
    known = cases(given.seconds, given.baseline)
    if unknown := set(given.names) - set(known):
        parser.error(f"there is no case {unknown.pop()}")
    for name in given.names or known:
        measure, baseline, target = known[name]
        report(name, target, [(measure(), baseline()) for _ in range(given.runs)])
    return None


if __name__ == "__main__":
    main()
