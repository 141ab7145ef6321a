"""A seat is blamed for what it did, and for nothing else."""

import asyncio
import threading
import time
from collections import Counter

import pytest
from commands import ROOT, trialyard
from helpers import TABLE, Action, One, play, seat
from raw_services import first_legal, raw_bot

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
    table = ROOT / "tests/support/table", "--actor", f"{__name__}:Pauses"
    assert "paused" in trialyard("run", *table, "--id", "it").stdout
    assert "The clock of alice was paused for" in trialyard("trials", "show", "it").stdout
    assert "paused)" in trialyard("eval", *table, "--actor", "random", "--trials", 1).stdout


def slow_bot(frame):
    if frame.turn.act:
        time.sleep(0.1)
        return [first_legal(frame)]
    return []


class SlowBot(ty.Actor):
    uses = ("legal_actions",)

    def act(self, turn):
        time.sleep(0.1)
        return turn.legal_actions[0]


@pytest.mark.parametrize("where", ["minimal", "minimal and recoverable", "python", "hosted"])
async def test_a_turn_is_not_charged_for_queueing_behind_its_services_other_turns(embedded, where):
    with raw_bot(slow_bot) as minimal:
        async with ty.Service(actors={"bot": SlowBot}, port=0) as python:
            bot = {"python": f"{python.endpoint}/bot", "hosted": SlowBot}.get(where, minimal)
            params = seat(TICTACTOE.with_actors(bot), "x", response_timeout=0.8)
            params = params.replace(max_steps=3, reconnect_timeout=30 * ("recoverable" in where))
            results = [result async for result in embedded.run(params.series(16))]
    assert {str(result.end.reason) for result in results} == {"truncated"}
    assert max(result.actor("x").paused_seconds for result in results) > 0.8


async def test_a_turn_that_overruns_after_queueing_is_its_own_loss(embedded):
    class Bot(SlowBot):
        def act(self, turn):
            time.sleep(1 if turn.seat.trial_id == "it-15" else 0)
            return super().act(turn)

    params = seat(TICTACTOE.with_actors(Bot), "x", response_timeout=0.8).replace(max_steps=1, id="it")
    ends = {result.id: result.end.reason async for result in embedded.run(params.series(16))}
    assert ends["it-15"] == "actor_timeout"


@pytest.mark.parametrize("is_concurrent", [False, True])
async def test_of_a_minimal_service_that_hangs_only_the_turns_that_it_began_are_lost(embedded, is_concurrent):
    turns = []

    def on_frame(frame):
        if frame.turn.act:
            turns.append(frame)
        return [first_legal(frame)] if frame.turn.act and is_concurrent and len(turns) == 4 else []

    with raw_bot(on_frame) as bot:
        params = seat(TICTACTOE.with_actors(bot), "x", response_timeout=1).replace(max_steps=1)
        ends = Counter([str(result.end.reason) async for result in embedded.run(params.series(4))])
    assert ends == ({"actor_timeout": 3, "truncated": 1} if is_concurrent else {"actor_timeout": 1, "unreachable": 3})
