"""A ticket's holder is held to the host's clock, and passes for nobody else."""

import asyncio
import contextlib
import threading

import pytest
from helpers import TABLE, Action, Hangs, One, overrun, skip_time, until

import trialyard as ty

HOST = ty.Security(token="the-hosts-secret")


@contextlib.asynccontextmanager
async def hosting(params):
    """Gives the host's client, the trial, and what connects the guest of alice's seat."""
    async with ty.Orchestrator(port=0, security=HOST) as running, ty.connect(running.address, security=HOST) as host:
        trial = await host.start(params)
        ticket = ty.Security(token=await trial.ticket("alice"))
        yield host, trial, lambda: ty.connect(running.address, security=ticket)


async def test_a_guest_cannot_pause_its_clock():
    class Pauses(ty.Actor):
        async def act(self, turn):
            with turn.pause_clock(600):
                await asyncio.sleep(1.5)
            return Action()

    async with hosting(TABLE.with_actors("client?response_timeout=0.3")) as (_, trial, connect), connect() as guest:
        await guest.join(trial.id, Pauses)
        result = await trial.result()
    assert (result.end.reason, result.actor("alice").outcome) == ("actor_timeout", "loss")


async def test_a_guest_is_not_excused_by_a_stall_that_it_reports():
    released = threading.Event()

    class Stalls(Hangs):
        def on_start(self, seat):
            asyncio.get_running_loop().call_soon(released.wait, 60)  # which belongs to no seat

    async with hosting(TABLE.with_actors("client?response_timeout=0.5")) as (_, trial, connect), connect() as guest:
        await guest.join(trial.id, Stalls)
        result = await trial.result()
        released.set()
    assert result.end.reason == "actor_timeout"


async def test_a_guest_cannot_announce_that_it_has_no_deadline():
    class Endless(ty.Actor):
        response_timeout = 0

        def act(self, turn):
            skip_time(3600)
            return overrun()

    async with hosting(TABLE.with_actors("client")) as (_, trial, connect), connect() as guest:
        await guest.join(trial.id, Endless)
        assert (await trial.result()).end.reason == "actor_timeout"


async def test_a_guest_cannot_restart_its_clock_again_and_again_by_leaving():
    asked = []

    class Leaves(Hangs):
        def act(self, turn):
            asked.append(turn.tick)
            return super().act(turn)

    async with hosting(TABLE.with_actors("client").replace(reconnect_timeout=600)) as (host, trial, connect):

        async def is_open():
            return (await host.get(trial.id)).actor("alice").open

        for count in (1, 2):
            await until(is_open)
            async with connect() as guest:
                await guest.join(trial.id, Leaves)
                await until(lambda count=count: len(asked) == count)
        result = await trial.result()
    assert (result.end.reason, asked) == ("unreachable", [0, 0]) and result.actor("alice").paused_seconds > 0


@pytest.mark.parametrize(("seat", "label"), [("client", "guest"), ("ada=client", "ada")])
async def test_a_guests_results_are_not_found_under_a_name_of_its_choice(seat, label):
    impostor = type("minimax", (One,), {})
    async with hosting(TABLE.with_actors(seat)) as (host, trial, connect), connect() as guest:
        with pytest.raises(ty.AccessError, match="cannot choose its label"):
            await guest.join(trial.id, One, label="minimax")
        await guest.join(trial.id, impostor)
        alice = (await trial.result()).actor("alice")
        assert (alice.label, alice.implementation) == (label, "guest:minimax")
        assert await host.list(actor="minimax") == []
