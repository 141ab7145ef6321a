"""A process that returns, is a pool's worker or gets SIGTERM keeps the episodes that it has ended."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys

import pytest
from commands import TEST_PATH, python
from stores import file_alone

import trialyard as ty
from trialyard.runtime import sigterm
from trialyard.store.sqlite.wal import WHOLE

EPISODES = 15


def play_gymnasium(**settings):
    env = ty.GymnasiumEnv("tictactoe", others=["random"], **settings)
    for _ in range(EPISODES):
        (_, info), done = env.reset(), False
        while not done:
            _, _, terminated, truncated, info = env.step(info["action_mask"].argmax())
            done = terminated or truncated
    return env


def play_pettingzoo(**settings):
    env = ty.ParallelEnv(ty.game("pettingzoo:rps", max_cycles=2), **settings)
    for _ in range(EPISODES):
        env.reset()
        while env.agents:
            env.step(dict.fromkeys(env.agents, 0))
    return env


def in_worker(play, inline):
    play(inline=inline)


def ended_well():
    with ty.embedded() as client:
        return sum(result.end.reason in ("completed", "truncated") for result in client.results())


@pytest.mark.parametrize("play", [play_gymnasium, play_pettingzoo])
def test_a_pools_worker_has_stored_its_episodes_by_the_time_that_it_is_ended(play):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        for done, inline in enumerate((True, False), 1):
            pool.apply(in_worker, [play, inline])
            assert ended_well() == done * EPISODES


SCRIPT = """
import multiprocessing, os, signal, sys, time
import trialyard as ty
from test_process_ends import *

class Stuck(ty.Actor):
    def act(self, turn):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

env = play_gymnasium()
{ending}
"""
CHAINS = """
earlier = signal.signal(signal.SIGTERM, lambda *given: earlier(*given))
signal.raise_signal(signal.SIGTERM)
play_gymnasium()
"""
FORKS = """
child = multiprocessing.get_context("fork").Process(target=lambda: [env.close(), play_gymnasium()])
child.start()
env.close()
child.join()
"""


@pytest.mark.parametrize(
    ("ending", "status", "episodes"),
    [
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM, EPISODES),
        ("ty.GymnasiumEnv('tictactoe', seat='o', others=[Stuck]).reset()", -signal.SIGTERM, EPISODES),
        (
            "signal.signal(signal.SIGTERM, lambda *_: os._exit(7)); play_gymnasium(); os.kill(os.getpid(), 15)",
            7,
            2 * EPISODES,
        ),
        (CHAINS, 0, 2 * EPISODES),
        (FORKS, 0, 2 * EPISODES),
    ],
    ids=[
        "between steps",
        "in a step",
        "with its own handler",
        "with a handler that chains",
        "forked with the store open",
    ],
)
def test_a_process_that_is_ended_keeps_its_episodes(ending, status, episodes, store):
    # Not a warm one, since Python's own way of ending is what is tested.
    command = [sys.executable, "-c", SCRIPT.format(ending=ending)]
    done = subprocess.run(
        command, env={**os.environ, "PYTHONPATH": TEST_PATH}, capture_output=True, text=True, timeout=50
    )
    assert (done.returncode, done.stderr) == (status, "")
    if status != 7:
        assert [path.name for path in store.parent.iterdir()] == [store.name]
    assert ended_well() == episodes


def play_until_terminated(inline):
    play_gymnasium(inline=inline)
    os.kill(os.getpid(), signal.SIGTERM)
    signal.pause()


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("who", ["a pool's worker", "a child", "the program"])
def test_a_process_that_sigterm_ends_leaves_the_file_whole(who, inline, store):
    if who == "a pool's worker":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(in_worker, [play_gymnasium, inline])
    elif who == "a child":
        child = multiprocessing.get_context("spawn").Process(target=play_until_terminated, args=[inline])
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    else:
        code = f"from test_process_ends import *; play_until_terminated({inline})"
        assert python("-c", code).returncode == -signal.SIGTERM
    assert file_alone(store) == (WHOLE, EPISODES)


def deadlock_outside_python(is_about_to):
    sigterm._LAST_SECONDS = 0.1
    play_gymnasium()
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # so that it cannot be handled on the way there
    is_about_to.set()
    libc.pthread_mutex_lock(mutex)


def test_a_child_that_can_run_no_handler_is_ended_all_the_same():
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=deadlock_outside_python, args=[is_about_to := context.Event()], daemon=True)
    child.start()
    try:
        assert is_about_to.wait(50)
        child.terminate()
        child.join(50)
        assert child.exitcode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    finally:
        child.kill()


def play_text():
    async def play():
        env = ty.TextEnv("tictactoe", others=["random"])
        for _ in range(EPISODES):
            await env.reset()
            while not env.is_done():
                await env.step("nonsense")

    asyncio.run(play())


def test_a_text_environment_that_sigterm_ends_leaves_the_file_whole(store):
    code = "from test_process_ends import *; play_text(); os.kill(os.getpid(), signal.SIGTERM); signal.pause()"
    assert python("-c", code).returncode == -signal.SIGTERM
    assert file_alone(store) == (WHOLE, EPISODES)
