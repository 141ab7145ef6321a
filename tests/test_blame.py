"""A seat is blamed for what it did, and for nothing else."""

import pytest
from raw_services import first_legal, raw_bot
from support import TABLE, Action, play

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
