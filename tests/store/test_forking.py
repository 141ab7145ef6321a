"""A process can fork while one of its threads writes to the store."""

from commands import python

FORKS_IN_A_CHECKPOINT = """
import os, threading
from trialyard.store.opening import open_store
from trialyard.store.sqlite import database

class Watched:
    "The writing connection's lock, which tells when the fork has come to it."

    def __init__(self, lock):
        self.lock, self.release = lock, lock.release

    def acquire(self, **how):
        is_wanted.set()
        return self.lock.acquire(**how)

    def __enter__(self):
        self.lock.acquire()

    def __exit__(self, *_):
        self.lock.release()

def write(log):
    with log.transaction():
        is_writing.set()
        is_wanted.wait()
        log._copy(0)

for number in range(8):  # a set of connections would have the right order by chance, in half of the stores
    store = open_store(f"{number}.db")
    log = store.writer._transactions.wal
    is_writing, is_wanted = threading.Event(), threading.Event()
    log._database.lock = Watched(log._database.lock)
    threading.Thread(target=write, args=(log,)).start()
    is_writing.wait()
    if not os.fork():
        os._exit(len(database._open))
    assert os.wait()[1] == 0, "the child has a connection of its parent's, whose lock it would wait for"
    store.close()
"""


def test_a_fork_waits_for_a_checkpoint_and_does_not_hold_it_up(tmp_path):
    done = python("-c", FORKS_IN_A_CHECKPOINT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
