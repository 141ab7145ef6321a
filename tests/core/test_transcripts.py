"""Whole trials, as text. A line is an event; the indented lines after it are what the trial does about it.

Set REWRITE=1 to write the present behaviour into the files, and read the diff.
"""

import os
from pathlib import Path

import pytest
from core_driver import Driver
from google.protobuf import text_format

from trialyard import pb
from trialyard.values import OUTCOMES, REASONS


def apply(driver, verb, rest):
    trial = driver.trial
    if verb == "bind":
        for name in rest.split():
            driver.bind(name)
    elif verb == "wait":
        driver.wait(float(rest))
    elif verb == "lose":
        trial.on_disconnect(driver.by_name[rest], "lost", driver.now)
    elif verb == "terminate":
        trial.terminate(driver.now, hard=rest == "hard")
    elif verb == "stall":
        driver.stalls.report([driver.by_name[rest].slot], rest, driver.now)
    else:
        driver.receive(verb.removesuffix(":"), text_format.Parse(rest, pb.Frame()))


def effects(driver):
    for name, frame in driver.sent:
        kind = frame.WhichOneof("kind")
        if kind == "ending":
            frame.ending.ClearField("end")
        brief = kind in ("start", "join", "refusal")
        yield f"    to {name}: {kind if brief else text_format.MessageToString(frame, as_one_line=True)}"
    driver.sent.clear()


def verdict(info):
    actors = ", ".join(f"{a.name} {a.total_reward:g} {OUTCOMES.get(a.outcome, '-')}" for a in info.actors)
    culprit = f" ({info.end.actor})" if info.end.actor else ""
    return f"    ENDED {REASONS[info.end.reason]}{culprit} at tick {info.ticks}: {actors}"


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("transcripts").glob("*.txt")), ids=lambda path: path.stem
)
def test_transcript(path):
    output, driver = [], None
    for line in path.read_text().splitlines():
        if line.startswith(" "):
            continue
        output.append(line)
        verb, _, rest = line.partition(" ")
        if verb == "trial":
            params = text_format.Merge(rest, pb.TrialParams(environment={"name": "env"}))
            for actor in params.actors:
                actor.actor_class = actor.actor_class or "player"
            driver = Driver(params)
        elif line and verb != "#":
            ends = driver.ends
            apply(driver, verb, rest)
            output += effects(driver)
            output += [verdict(driver.trial.describe()) for _ in range(driver.ends - ends)]
    if os.environ.get("REWRITE"):
        path.write_text("\n".join(output) + "\n")
    assert output == path.read_text().splitlines()
