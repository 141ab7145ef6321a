"""What environments and actors are given, and can do."""

import asyncio

import pytest
from helpers import TABLE, TIMEOUT, Action, Hint, Observation, One, Table, play, seat, skip_time, until, with_judge

import trialyard as ty


def recording(events):
    class Recording(ty.Actor):
        def on_start(self, seat):
            events.append(("start", seat.name, seat.rules))

        async def act(self, turn):
            events.append(("act", turn.tick, turn.observation.secret, turn.reward))
            return Action(number=2)

        def on_observation(self, turn):
            events.append(("see", turn.tick, turn.finished))

        def on_message(self, message):
            events.append(("message", message.sender, message.content))

        def on_feedback(self, feedback):
            events.append(("feedback", feedback.tick, feedback.value, [source.sender for source in feedback.sources]))

        async def on_end(self, ending):
            events.append(("end", ending.end.reason, ending.observation.tick, ending.reward, ending.outcome))

        def close(self):
            events.append(("close",))

    return Recording


class TakingTurns(Table):
    def rules(self):
        return "Take turns."

    def reset(self, trial):
        return ty.Step(super().reset(trial).observations, to_act=["alice"])

    def step(self, actions):
        assert list(actions) == [["alice", "bob"][self.tick % 2]]
        step = super().step(actions)
        step.to_act = [["alice", "bob"][self.tick % 2]]
        return step


async def test_an_actor_is_told_its_own_part_in_order(client):
    events = []
    await play(client, TABLE.with_environment(TakingTurns).with_actors(recording(events)))
    await until(lambda: ("close",) in events)
    assert events == [
        ("start", "alice", "Take turns."),
        ("act", 0, "alice", 0),
        ("see", 1, False),
        ("act", 2, "alice", 2),
        ("see", 3, False),
        ("end", "completed", 3, 2, "win"),
        ("close",),
    ]


async def test_an_actor_that_finishes_early_is_not_asked_again(embedded):
    class Knockout(Table):
        def step(self, actions):
            step = super().step(actions)
            step.finished = ["alice"] if self.tick == 1 else []
            return step

    events = []
    result, history = await play(embedded, TABLE.with_environment(Knockout).with_actors(recording(events)))
    await until(lambda: ("close",) in events)
    assert [list(tick.actions) for tick in history] == [["alice", "bob"], ["bob"], ["bob"], []]
    assert ("see", 1, True) in events
    assert events[-2] == ("end", "completed", 3, 2, "loss")
    assert result.actor("bob").outcome == "win"


async def test_feedback_reaches_the_actor_and_the_record_and_changes_no_score(client):
    def judge(value, confidence):
        class Judge(ty.Actor):
            async def on_end(self, ending):
                ending.seat.give_feedback("player.*", value, confidence=confidence, tick=2)

        return Judge

    events = []
    params = with_judge(with_judge(TABLE.with_actors(recording(events)), judge(1, 1)), judge(4, 0.5), "jules")
    result, history = await play(client, params)
    await until(lambda: ("close",) in events)
    assert events[-3][:3] == ("feedback", 2, 2.0)
    assert sorted(events[-3][3]) == ["judy", "jules"]
    assert [(graded.actor, graded.value, len(graded.sources)) for graded in history[2].feedback] == [
        ("alice", 2, 2),
        ("bob", 2, 2),
    ]
    assert [(a.total_reward, a.outcome, a.feedback) for a in result.actors[:3]] == [
        (6, "win", 2),
        (3, "loss", 2),
        (0, None, None),
    ]

    trial = client.trial(result.id)
    await trial.give_feedback("bob", 8, confidence=1.5, sender="reviewer")
    bob = (await client.get(result.id)).actor("bob")
    assert (bob.total_reward, bob.outcome, bob.feedback) == (3, "loss", 5)
    assert (await trial.history())[3].feedback[0].sources[0].sender == "reviewer"
    with pytest.raises(ty.ContractError, match="tick 3 or an earlier one"):
        await trial.give_feedback("bob", 1, tick=4)


async def test_messages_are_typed_delivered_and_recorded(client):
    heard = []

    class Announcing(Table):
        def reset(self, trial):
            trial.send(Hint(text="welcome"), to="*")
            return super().reset(trial)

        def on_message(self, message):
            heard.append(message.content)

    class Talker(One):
        @ty.threaded
        def act(self, turn):
            if turn.tick == 1:
                turn.seat.send("psst", to="alice")
                turn.seat.send(Hint(text="hello"), to="env")
            return Action()

    events = []
    _, history = await play(client, TABLE.with_environment(Announcing).with_actors(recording(events), Talker))
    await until(lambda: ("close",) in events)
    assert [event for event in events if event[0] == "message"] == [
        ("message", "env", Hint(text="welcome")),
        ("message", "bob", "psst"),
    ]
    assert heard == [Hint(text="hello")]
    assert [(m.tick, m.sender, m.to) for tick in history for m in tick.messages] == [
        (0, "env", "*"),
        (1, "bob", "alice"),
        (1, "bob", "env"),
    ]


async def test_what_cannot_be_delivered_is_an_error_to_the_sender(embedded):
    errors = []

    class Careless(One):
        def attempt(self, call, *arguments):
            with pytest.raises(ty.ContractError) as raised:
                call(*arguments)
            errors.append(str(raised.value))

        def on_start(self, seat):
            self.attempt(seat.send, "hi", "bobby")
            self.attempt(seat.send, {"not": "typed"}, "bob")
            self.attempt(seat.give_feedback, "bob", 1)

        def on_end(self, ending):
            self.attempt(ending.seat.send, "bye", "bob")

    await play(embedded, TABLE.with_actors(Careless))
    await until(lambda: len(errors) == 4)
    for error, cause in zip(
        errors, ["did you mean 'bob'", "not a dict", "may not give feedback", "after the trial's end"], strict=True
    ):
        assert cause in error


async def test_a_late_action_is_never_played_at_a_later_tick(client):
    moved_on = []

    class Watching(Table):
        def step(self, actions):
            moved_on.append(True)
            return super().step(actions)

    class SlowStarter(ty.Actor):
        async def act(self, turn):
            if not turn.tick:
                skip_time()
            await until(lambda: moved_on)
            return Action(number=100 + turn.tick)

    params = seat(
        TABLE.with_environment(Watching).with_actors(SlowStarter),
        "alice",
        optional=True,
        default_action={"number": -1},
        response_timeout=TIMEOUT,
    )
    result, history = await play(client, params)
    assert [tick.actions["alice"].number for tick in history[:3]] == [-1, 101, 102]
    assert (history[0].absent, result.actor("alice").timeouts, result.end.reason) == (["alice"], 1, "completed")


async def test_notes_and_invalid_attempts_are_recorded(embedded):
    class Strict(Table):
        def step(self, actions):
            if actions["alice"].number < 0:
                return ty.Step(to_act=["alice"], rejected={"alice": "not negative"})
            return ty.Step(done=True, info={"fine": True})

    class Learner(ty.Actor):
        def act(self, turn):
            return {
                None: ty.Unreadable("mumble", reason="speak up", usage={"tokens": 2}),
                "speak up": Action(number=-1),
                "not negative": ty.Reply(Action(), note={"logp": -0.5}, usage={"tokens": 3}),
            }[turn.rejection]

    result, history = await play(embedded, TABLE.with_environment(Strict).with_actors(Learner))
    alice = result.actor("alice")
    assert (result.ticks, result.info, alice.unreadable, alice.rejected, alice.usage) == (
        2,
        {"fine": True},
        1,
        1,
        {"tokens": 5},
    )
    assert (history[0].unreadable[0].text, history[0].rejected) == ("mumble", {"alice": "not negative"})
    assert history[1].notes == {"alice": {"logp": -0.5}}


async def test_an_actors_rng_depends_on_its_seat_and_turn_alone(embedded):
    class Drawing(ty.Actor):
        def act(self, turn):
            number = turn.rng.randrange(10**6)
            if turn.seat.config.favourite:
                turn.rng.random()
            return Action(number=number)

    params = TABLE.with_actors(Drawing, Drawing).replace(seed=3)
    histories = [
        (await play(embedded, p))[1]
        for p in (params, seat(params, "alice", config={"favourite": 1}), params.replace(seed=4))
    ]
    assert histories[0] == histories[1] != histories[2]
    assert len({action.number for tick in histories[0] for action in tick.actions.values()}) == 6


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_batch_actor_acts_for_many_trials_and_its_exception_fails_that_batch(embedded, is_async):
    sizes = []

    class Counting(ty.BatchActor):
        def act(self, turns):
            return asyncio.sleep(0, self.decide(turns)) if is_async else self.decide(turns)

        def decide(self, turns):
            sizes.append(len(turns))
            for turn in turns:
                turn.seat.state["turns"] = turn.seat.state.get("turns", 0) + 1
                assert not turn.seat.config.favourite, "poisoned"
            return [Action(number=turn.seat.state["turns"]) for turn in turns]

    params = TABLE.with_actors(Counting)
    poisoned, _ = await play(embedded, seat(params, "alice", config={"favourite": 1}))
    assert (poisoned.end.reason, "poisoned" in poisoned.end.detail) == ("actor_failed", True)
    results = [await handle.result() for handle in await embedded.start_many([params] * 40)]
    assert {result.actor("alice").total_reward for result in results} == {1 + 2 + 3}
    assert max(sizes) > 1


async def test_an_observer_is_never_asked_to_act(embedded):
    class Asking(Table):
        def reset(self, trial):
            return ty.Step(super().reset(trial).observations, to_act=["judy"])

    result, history = await play(embedded, with_judge(TABLE, ty.Actor))
    assert (result.end.reason, list(history[0].observations["judy"].players)) == ("completed", ["alice", "bob"])
    assert history[0].observations["bob"] == Observation(secret="bob")
    assert (
        "asked the observer"
        in (await play(embedded, with_judge(TABLE.with_environment(Asking), ty.Actor)))[0].end.detail
    )


async def test_a_note_apart_from_an_answer_is_recorded_and_its_usage_counts(client):
    class Judge(ty.Actor):
        def on_end(self, ending):
            self.seat.add_note({"verdict": "fine"}, usage={"cost": 0.5})

    class Fails(ty.Actor):
        def act(self, turn):
            self.seat.add_note("half an answer", usage={"cost": 2})
            raise ty.Unavailable("down")

    result, history = await play(client, with_judge(TABLE.with_actors(Fails), Judge))
    assert [actor.usage for actor in result.actors] == [{"cost": 2}, {}, {"cost": 0.5}]
    assert history[0].other_notes == [ty.Note("alice", "half an answer"), ty.Note("judy", {"verdict": "fine"})]
