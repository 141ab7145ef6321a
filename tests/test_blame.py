"""A seat is blamed for what it did, and for nothing else."""

import asyncio
import threading
import time

import pytest
from raw_services import first_legal, raw_bot
from support import ROOT, TABLE, Action, One, play, seat, trialyard

import trialyard as ty
from trialyard import pb

TICTACTOE = ty.game("tictactoe")


async def test_an_actor_that_is_false_as_a_truth_value_plays_like_any_other(client):
    made = []

    class Learner(ty.BatchActor):
        def __init__(self):
            made.append(self)

        def __len__(self):
            return 0

        def act(self, turns):
            return [Action(number=1) for _ in turns]

    for _ in range(2):
        result = await (await client.start(TABLE.with_actors(Learner, Learner))).result()
        assert result.end.reason == "completed"
    assert len(made) == 1


TEXT = "google.protobuf.StringValue"


@pytest.mark.parametrize(
    "message",
    [
        {"to": "*", "type": TEXT, "payload": b"good luck!"},
        {"to": "o", "type": TEXT, "payload": b"\n\x01\xff"},
        {"to": "o", "type": "no.Such"},
        {"to": "o"},
        {"to": "env", "type": "tictactoe.PlaceMark", "payload": b"\xff"},
    ],
)
async def test_a_message_that_cannot_be_read_is_its_senders_loss(embedded, message):
    def on_frame(frame):
        return [pb.Frame(slot=frame.slot, message=message), first_legal(frame)] if frame.turn.act else []

    with raw_bot(on_frame) as bot:
        result, history = await play(embedded, TICTACTOE.with_actors(bot, "minimax"))
    assert (result.end.reason, result.end.actor, result.actor("o").outcome) == ("actor_failed", "x", "win")
    assert "cannot be read" in result.end.detail and not history[0].messages


async def test_a_flood_of_messages_is_its_senders_loss(monkeypatch):
    class Flood(ty.Actor):
        def act(self, turn):
            for _ in range(50 + turn.tick):
                turn.seat.send("look here", "*")
            return Action()

    monkeypatch.setenv("TRIALYARD_MAX_MESSAGES", "51")
    async with ty.embedded() as client:
        result, _ = await play(client, TABLE.with_actors(Flood))
    assert (result.end.reason, result.end.actor, result.ticks) == ("actor_failed", "alice", 2)


LIMIT = 0.2


def hold_the_gil():
    """One native call, which takes well over the limit."""
    began = time.thread_time()
    sum(range(10**6))
    sum(range(int(10**6 * 4 * LIMIT / (time.thread_time() - began))))
    return Action()


class Plain(ty.Actor):
    def act(self, turn):
        return hold_the_gil()


class Blocking(ty.Actor):
    async def act(self, turn):
        await asyncio.sleep(0)
        return hold_the_gil()


class Threaded(ty.Actor):
    @ty.threaded
    def act(self, turn):
        return hold_the_gil()


class Batch(ty.BatchActor):
    def act(self, turns):
        return [hold_the_gil()] * len(turns)


class BlockingBatch(ty.BatchActor):
    async def act(self, turns):
        return [hold_the_gil()] * len(turns)


class AfterAPause(ty.Actor):
    def act(self, turn):
        with turn.pause_clock(600):
            pass
        return hold_the_gil()


class SlowStart(One):
    def on_start(self, seat):
        hold_the_gil()


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("actor", [Plain, Blocking, Threaded, Batch, BlockingBatch, AfterAPause, SlowStart])
async def test_a_deadline_holds_for_code_that_stops_the_orchestrators_clock(actor, inline):
    async with ty.embedded(inline=inline) as client:
        result, _ = await play(client, seat(TABLE.with_actors(actor), "alice", response_timeout=LIMIT))
    assert (result.end.reason, result.end.actor, result.ticks) == ("actor_timeout", "alice", 0)


@pytest.mark.parametrize("way", ["after weights", "after a pause", "in a task"])
async def test_a_deadline_holds_for_code_that_hangs(threaded_client, way):
    released = threading.Event()

    async def hang():
        released.wait(60)

    class Hangs(ty.Actor):
        def load_weights(self, weights):
            time.sleep(0.1)  # so that its turn comes meanwhile

        def act(self, turn):
            if way == "in a task":
                return asyncio.gather(hang())
            if way == "after a pause":
                with turn.pause_clock(600):
                    pass
            return released.wait(60)

    await threaded_client.weights.publish("w", b"abc")
    weights = "w@1" if way == "after weights" else None
    params = seat(TABLE.with_actors(Hangs), "alice", response_timeout=1, weights=weights)
    result, _ = await play(threaded_client, params)
    released.set()
    assert (result.end.reason, result.end.actor) == ("actor_timeout", "alice")


class Pauses(ty.Actor):
    def act(self, turn):
        with turn.pause_clock(600):
            time.sleep(0.3)
        return Action()


async def test_paused_time_is_in_the_result_and_on_no_clock(client):
    params = seat(TABLE.with_actors(Pauses).with_config(ticks=2), "alice", response_timeout=LIMIT)
    alice, bob = (await play(client, params))[0].actors
    assert (alice.timeouts, alice.answers, bob.paused_seconds) == (0, 2, 0)
    assert alice.to_json()["paused_seconds"] > 0.5 > alice.seconds


async def test_a_pause_that_is_overrun_is_in_the_result(embedded):
    class Waits(ty.Actor):
        async def act(self, turn):
            with turn.pause_clock(0.3):
                await asyncio.Event().wait()

    result, _ = await play(embedded, TABLE.with_actors(Waits))
    assert result.end.reason == "unreachable" and result.actor("alice").paused_seconds >= 0.3


def test_paused_time_is_in_what_commands_print():
    table = ROOT / "tests/table", "--actor", f"{__name__}:Pauses"
    assert "paused" in trialyard("run", *table, "--id", "it").stdout
    assert "The clock of alice was paused for" in trialyard("trials", "show", "it").stdout
    assert "paused)" in trialyard("eval", *table, "--actor", "random", "--trials", 1).stdout
