"""Runs the command line, and kills it at its Nth SQL statement or sync: N WORD..."""

import os
import signal
import sys

from trialyard.cli.main import main
from trialyard.store.sqlite.database import Database

left = int(sys.argv[1])
connect, fsync = Database.__init__, os.fsync


def count(*_):
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)


def spy(self, *arguments):
    connect(self, *arguments)
    self.connection.set_trace_callback(count)
    if not self.is_read_only:
        self.patiently(lambda: self.run("PRAGMA cache_size = 1"))  # so that changes reach the log before their commit


Database.__init__ = spy
os.fsync = lambda descriptor: count() or fsync(descriptor)
main(sys.argv[2:])
