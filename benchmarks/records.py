"""Measures the store: the room that frames take, exporting them, finding trials, and reading a long one. Linux only."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from nim_game import NIM, Nim, Noting, Take

import trialyard as ty

SHAPE, FRAMES = (210, 160, 3), 500


class Ball(gymnasium.Env):
    """A ball that bounces in front of a shaded sky and a wall of bricks."""

    observation_space, action_space = gymnasium.spaces.Box(0, 255, SHAPE, np.uint8), gymnasium.spaces.Discrete(4)

    def reset(self, seed):
        bricks = np.random.default_rng(seed).integers(0, 256, (6, 20, 3), np.uint8)
        self.scene, self.tick = np.zeros(SHAPE, np.uint8) + np.arange(210, dtype=np.uint8)[:, None, None], 0
        self.scene[40:76] = bricks.repeat(6, 0).repeat(8, 1)
        return self.draw(), {}

    def step(self, action):
        self.tick += 1
        return self.draw(), 0.0, self.tick == FRAMES, False, {}

    def draw(self):
        frame, y, x = self.scene.copy(), abs(3 * self.tick % 400 - 200), abs(2 * self.tick % 300 - 150)
        frame[y : y + 6, x : x + 6] = 255
        return frame


class Endless(Nim):
    def step(self, actions):
        self.heaps = [6, 8, 10]
        return super().step(dict.fromkeys(actions, Take(count=1)))


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def frames(folder):
    for reconnect_timeout in (30, 0):
        store = folder / str(reconnect_timeout) / "trials.db"
        with ty.embedded(store=store) as client:
            client.start(ty.game("gymnasium:records:Ball").replace(reconnect_timeout=reconnect_timeout)).result()
            at_its_end = sum(file.stat().st_size for file in store.parent.iterdir())
        closed, raw = sum(file.stat().st_size for file in store.parent.iterdir()), (FRAMES + 1) * np.prod(SHAPE)
        kind = "recoverable" if reconnect_timeout else "plain"
        print(f"frames, {kind}: {at_its_end / raw:.1%} of raw at its end, with the log; {closed / raw:.1%} once closed")
    for arrays in ("lists", "bytes"):
        pairs = [
            (
                seconds_of(lambda: ty.export(folder / "frames.parquet", store=store, arrays=arrays)),  # noqa: B023
                seconds_of(lambda: sum(1 for _ in ty.decisions(store=store))),
            )
            for _ in range(5)
        ]
        ratio, (exported, read) = (
            statistics.median(a / b for a, b in pairs),
            map(statistics.median, zip(*pairs, strict=True)),
        )
        print(f"Parquet, arrays as {arrays}: {ratio:.1f} times reading them, {exported:.2f} against {read:.2f} s")


def losses(folder):
    game = ty.game("tictactoe")
    lineups = [game.with_actors(f"agent-{a}=random", f"agent-{b}=random") for a in range(20) for b in range(20)]
    with ty.embedded(store=folder / "trials.db", inline=True) as client:
        trials = (lineups[seed % len(lineups)].replace(seed=seed) for seed in range(100_000))
        assert sum(1 for _ in client.run(trials, concurrency=400)) == 100_000
        count = len(client.list(actor="agent-7", outcome="loss"))
        indexed = statistics.median(seconds_of(lambda: client.list(actor="agent-7", outcome="loss")) for _ in range(5))
        print(
            f"losses: {count:,} of 100,000 trials in {indexed:.3f} s, against {seconds_of(client.list):.1f} s for all"
        )


def long(folder):
    params = NIM.with_environment(Endless).with_actors(Noting, Noting).replace(id="long", max_steps=1_000_000)
    with ty.embedded(store=folder / "trials.db", inline=True) as client:
        assert client.start(params).result().ticks == params.max_steps
    for command in ("trials show long", "trials show long --json", "replay long"):
        words = [sys.executable, "-m", "trialyard", *command.split(), "--store", folder / "trials.db"]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as process:
            began, peak = time.perf_counter(), 0
            while process.poll() is None:  # a child's ru_maxrss would count this process's memory too
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM" in status else peak
                time.sleep(0.1)
        assert not process.returncode
        print(f"{command}: {peak / 1000:.0f} MB at most, in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (frames, losses, long)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}; default: all")
    for name in parser.parse_args().names or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Path(scratch))
