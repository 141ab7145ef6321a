"""The command line under interrupts, noise and long records."""

import contextlib
import ctypes
import json
import os
import pty
import signal
import sqlite3
import subprocess
import sys
import time

import pytest
from commands import trialyard
from helpers import TABLE, TABLE_FILE, Action, One, Table, free_ports
from records import record

import trialyard as ty


class Noisy(Table):
    def step(self, actions):
        ctypes.CDLL(None).puts(b"native")
        os.system("echo child")
        return super().step(actions)


class Overflowing(Table):
    def step(self, actions):
        step = super().step(actions)
        step.rewards = {"alice": 1e308}
        return step


class Stubborn(One):
    def act(self, turn):
        print("playing", flush=True)
        return Action() if turn.tick < 3 else time.sleep(600)


def refuse(word):
    raise AssertionError(f"{word} is not JSON")


@pytest.mark.parametrize("command", ["run", "eval --trials 2 --versus --actor helpers:One --actor helpers:One"])
def test_json_is_all_that_is_printed_and_any_parser_reads_it(command):
    name, *options = command.split()
    done = trialyard(name, TABLE_FILE, "--environment", "test_terminal:Noisy", *options, "--json")
    assert "native" in done.stderr and "child" in done.stderr
    assert [json.loads(line, parse_constant=refuse) for line in done.stdout.splitlines()]


def test_a_return_that_overflows_is_a_string_in_json_and_is_not_evaluated():
    game = [TABLE_FILE, "--environment", "test_terminal:Overflowing"]
    result = json.loads(trialyard("run", *game, "--json").stdout, parse_constant=refuse)
    assert result["actors"][0]["return"] == "Infinity"
    assert "overflowed" in trialyard("eval", *game, "--versus", *["--actor", "random"] * 2, status=1).stderr


@pytest.mark.parametrize("command", ["run", "eval --versus --actor helpers:One", "orchestrator"])
@pytest.mark.slow
def test_two_ctrl_cs_end_a_command_that_cannot_wind_up(spawn, store, command):
    name, *options = command.split()
    if name == "orchestrator":
        process = spawn("trialyard", name, "--port", 0)
        with ty.connect(process.wait_for("listening").split(" on ")[1].split(",")[0]) as client:
            away = TABLE.with_environment(f"grpc://127.0.0.1:{free_ports(1)[0]}/it")
            client.start(away.with_actors("client", "client").replace(reconnect_timeout=2))
    else:
        process = spawn(
            "trialyard", name, TABLE_FILE, "--config", "ticks=0", "--actor", "test_terminal:Stubborn", *options
        )
        process.wait_for("playing")
    with contextlib.closing(sqlite3.connect(store, isolation_level=None, timeout=30)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        if name == "orchestrator":
            process.wait_for("has locked the store")
        process.popen.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.popen.wait(0.2)  # two signals at the same instant count as one
        process.popen.send_signal(signal.SIGINT)
        status, output = process.finish()
    assert (status, "Traceback" in output) == (130, False)


def test_show_puts_late_feedback_where_history_does():
    (result,) = record(TABLE.with_config(ticks=300))
    with ty.embedded() as client:
        for tick, value in ((250, 1), (2, 3), (250, 2)):
            client.trial(result.id).give_feedback("*", value, tick=tick)
        history = [tick.to_json() for tick in client.trial(result.id).history()]
    assert json.loads(trialyard("trials", "show", result.id, "--json").stdout)["history"] == history
    assert [tick["tick"] for tick in history if "feedback" in tick] == [2, 250]


def test_replay_goes_back_further_than_it_remembers():
    (result,) = record(TABLE.with_config(ticks=300))
    ours, theirs = pty.openpty()
    with subprocess.Popen([sys.executable, "-m", "trialyard", "replay", result.id], stdin=theirs, stdout=theirs):
        os.close(theirs)
        os.write(ours, b"\n999\nb\n5\nb\nq\n")
        output = b""
        with contextlib.suppress(OSError):  # how a terminal says that it was closed
            while data := os.read(ours, 2**16):
                output += data
    os.close(ours)
    shown = [int(line.split()[1]) for line in output.decode().splitlines() if line.startswith("Tick ")]
    assert shown == [0, 1, 300, 299, 5, 4]
