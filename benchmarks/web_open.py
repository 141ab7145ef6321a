"""How long the page takes to show the list of 100,000 trials and a trial of 100,000 ticks, against a store of one."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from playwright.sync_api import sync_playwright
from processes import ROOT, Heuristic, Random, RockPaperScissors

import trialyard as ty

VIEWS = {
    "the list": ("#/trials", "tbody tr"),
    "the list, with a filter that matches none": ("#/trials?reason=forfeit", ".empty"),
    "the long trial": ("#/trial?id=long", ".rps"),
    "the long trial, at its last tick": ("#/trial?id=long&tick=100000", ".rps"),
    "the last picture of MountainCar": ("#/trial?id=car&tick=15000", ".stage[aria-busy=false] img"),
}


def fill(store, size):
    params = ty.TrialParams.load(ROOT / "trial.yaml").with_config(target_score=0).replace(seed=1)
    params = params.with_environment(RockPaperScissors).with_actors(Random, Heuristic)
    with ty.embedded(store=store) as client:
        assert client.start(params.replace(id="long", max_steps=size)).result().ticks == size
        car = ty.game("gymnasium:MountainCar-v0", max_episode_steps=min(size, 15_000)).replace(id="car", seed=1)
        assert client.start(car).result().ticks == min(size, 15_000)
        assert sum(1 for _ in client.run(params.replace(max_steps=1).series(size), concurrency=512)) == size


def seconds_to_open(browser, store, place, shown):
    """With a new server and browser context, so that nothing is cached."""
    command = [sys.executable, "-m", "trialyard", "web", "--port", "0", "--store", store]
    with (
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as server,
        browser.new_context() as context,
    ):
        try:
            url, page = server.stdout.readline().split()[-1], context.new_page()
            began = time.perf_counter()
            page.goto(url + place)
            page.wait_for_function("shown => document.querySelector(shown)", arg=shown)
            return time.perf_counter() - began
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        stores = {size: f"{folder}/{size}.db" for size in (100_000, 1)}
        for size, store in stores.items():
            fill(store, size)
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for name, view in VIEWS.items():
            runs = [[seconds_to_open(browser, store, *view) for store in stores.values()] for _ in range(3)]
            large, small = map(statistics.median, zip(*runs, strict=True))
            print(f"{name}: {large:.2f} s, against {small:.2f} s", flush=True)
