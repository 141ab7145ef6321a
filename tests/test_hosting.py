"""Where users' code runs: which service, thread and process."""

import os
import sys

import pytest
from support import TABLE, play


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduler policies")
async def test_serving_leaves_the_scheduler_policy_alone(embedded, spawn):
    service = spawn("trialyard", "serve", "--actor", "it=support:One", "--port", 0)
    await play(embedded, TABLE.with_actors(service.wait_for("Serving").split()[-1]))
    threads = os.listdir(f"/proc/{service.popen.pid}/task")
    assert {os.sched_getscheduler(int(thread)) for thread in threads} == {os.sched_getscheduler(0)}
