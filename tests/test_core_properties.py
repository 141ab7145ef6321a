"""Random orders of events, with delays, repeats, faults and deadlines, against what must always hold."""

import random
from collections import Counter

import pytest
from core_driver import SPEC, CompactDriver, Driver, codecs

from trialyard import pb
from trialyard.core.events import Turn, TurnExtra
from trialyard.record.codec import read_entries
from trialyard.record.playback import Playback
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.frames import to_frame
from trialyard.wire.outbox import Outbox


class World:
    """Participants that answer each frame, through a network that reorders and repeats."""

    def __init__(self, seed, driver=Driver):
        self.rng = rng = random.Random(seed)
        params = pb.TrialParams(
            environment={"name": "env"}, max_steps=rng.choice([0, 4]), max_inactivity=rng.choice([0, 30])
        )
        for index in range(rng.randint(1, 3)):
            actor = params.actors.add(
                name=f"p{index}", actor_class="player", optional=rng.random() < 0.5, response_timeout=5
            )
            if actor.optional and rng.random() < 0.5:
                actor.default_action = b"default"
        self.players = [actor.name for actor in params.actors]
        if rng.random() < 0.4:
            params.actors.add(name="judy", actor_class="judge")
        self.names = [actor.name for actor in params.actors]
        self.has_aids, self.finished = rng.random() < 0.5, set()
        self.driver = driver(params, uses=pb.Uses(text=self.has_aids))
        self.in_flight = []
        self.heard = {name: [] for name in self.driver.by_name}

    def run(self):
        driver, rng = self.driver, self.rng
        for name in driver.by_name:
            driver.bind(name)
        for _ in range(400):
            self.answer()
            roll = rng.random()
            if roll > 0.9:
                driver.commit()  # at any point of a tick
            if driver.ends:
                break
            if roll < 0.004:
                driver.trial.terminate(driver.now, hard=rng.random() < 0.5)
            elif roll < 0.012:
                driver.trial.on_disconnect(rng.choice(driver.everyone), "lost", driver.now)
            elif roll < 0.06 or not self.in_flight:
                driver.wait(rng.choice([0.5, 3, 6]))
            else:
                name, frame = self.in_flight.pop(rng.randrange(len(self.in_flight)))
                if name != "env" and rng.random() < 0.1:
                    self.in_flight.append((name, pb.Frame.FromString(frame.SerializeToString())))
                driver.receive(name, frame)
        driver.wait(1000)  # everybody falls silent
        self.answer()
        for name, frame in self.in_flight:  # stragglers
            driver.receive(name, frame)
        self.answer()

    def answer(self):
        rng = self.rng
        for name, frame in self.driver.sent:
            self.heard[name].append(frame)
            kind = frame.WhichOneof("kind")
            if kind in ("start", "actions"):
                self.say(name, step=self.step(frame.actions.tick + 1 if kind == "actions" else 0))
            elif kind == "turn" and frame.turn.act:
                tick, attempt = frame.turn.tick, frame.turn.attempt
                extra = {"unreadable": {"text": "?"}} if rng.random() < 0.1 else {"payload": f"{name}@{tick}".encode()}
                self.say(name, action=pb.Action(tick=tick, attempt=attempt, note=rng.choice(["", "", "[1]"]), **extra))
                if rng.random() < 0.1:
                    self.say(
                        name,
                        message={"to": rng.choice([*self.names, "*", "env", "nobody"]), "payload": rng.randbytes(4)},
                    )
                if rng.random() < 0.01:
                    self.say(name, failure={"kind": rng.randrange(3)})
            elif kind == "turn" and name == "judy":
                self.say(name, feedback={"to": "*", "tick": frame.turn.tick, "value": rng.random()})
            elif kind == "ending" and frame.ending.linger:
                self.say(name, done={})
        self.driver.sent.clear()

    def say(self, name, **kind):
        self.in_flight.append((name, pb.Frame(**kind)))

    def step(self, tick):
        rng = self.rng
        acted = getattr(self, "asked", [])
        playing = [name for name in self.players if name not in self.finished]
        self.asked = rng.sample(playing, rng.randint(1, len(playing)))
        step = pb.Step(
            tick=tick, done=tick >= 12 or rng.random() < 0.05, info=rng.choice(["", "", f'{{"at": {tick}}}'])
        )
        for index, name in enumerate(self.names):
            if name in self.asked or rng.random() < 0.5:
                view = step.views.add(seat=index, observation=f"{name}#{tick}".encode(), act=name in self.asked)
                view.reward = rng.randint(-2, 2)
                view.rejection = "no" if name in acted and rng.random() < 0.1 else ""
                if self.has_aids:
                    view.aids.text = f"{name} at {tick}"
                if name in playing and name not in self.asked and rng.random() < 0.1:
                    view.finished = True
                    self.finished.add(name)
        if rng.random() < 0.1:
            step.views.reverse()
        return step


def of_kind(frames, kind):
    return [getattr(frame, kind) for frame in frames if frame.HasField(kind)]


def check(world):
    trial, heard = world.driver.trial, world.heard
    entries, info = list(world.driver.commit().entries), trial.describe()
    assert world.driver.ends == 1
    assert info.end.reason != pb.END_REASON_ENVIRONMENT_FAILED or "within" in info.end.detail
    for frames in heard.values():
        assert len(of_kind(frames, "ending")) == len(of_kind(frames, "start") + of_kind(frames, "join")) <= 1

    recorded, tick = {}, -1
    for entry in entries:
        if entry.HasField("step"):
            tick += 1
            assert entry.step.tick == tick
        elif entry.HasField("action") and not entry.action.HasField("unreadable"):
            assert entry.action.payload == f"{world.names[entry.seat]}@{tick}".encode()
            assert (tick, entry.seat) not in recorded
            recorded[tick, entry.seat] = entry.action.payload
        elif entry.absence.HasField("default_action"):
            assert (tick, entry.seat) not in recorded
            recorded[tick, entry.seat] = b"default"
    assert info.ticks == max(tick, 0)
    applied = of_kind(heard["env"], "actions")
    assert [actions.tick for actions in applied] == list(range(len(applied)))
    played = {
        (actions.tick, seat): payload
        for actions in applied
        for seat, payload in zip(actions.seats or range(len(actions.payloads)), actions.payloads, strict=True)
    }
    assert played == {key: payload for key, payload in recorded.items() if key[0] < len(applied)}

    for index, name in enumerate(world.names):
        views = [view for step in of_kind(entries, "step") for view in step.views if view.seat == index]
        turns = [turn for turn in of_kind(heard[name], "turn") if not (turn.act and turn.attempt)]
        seen = [turn.observation for turn in turns]
        assert seen == [view.observation for view in views][: len(seen)]
        assert [turn.aids for turn in turns] == [view.aids for view in views][: len(seen)]
        assert info.actors[index].total_reward == sum(view.reward for view in views)
        messages = [entry.message for entry in entries if entry.HasField("message") and index in entry.receivers]
        assert of_kind(heard[name], "message") == messages
        if views and not info.actors[index].HasField("dropped"):
            assert len(seen) == len(views)
            (ending,) = of_kind(heard[name], "ending")
            assert sum(turn.reward for turn in turns if turn.act) + ending.reward == info.actors[index].total_reward
            graded = [entry.feedback for entry in entries if entry.HasField("feedback") and index in entry.receivers]
            assert [grade.sources[-1] for grade in of_kind(heard[name], "grade")] == graded
    if info.end.reason in (pb.END_REASON_UNREACHABLE, pb.END_REASON_TERMINATED, pb.END_REASON_TRUNCATED):
        assert not any(actor.outcome for actor in info.actors)


@pytest.mark.parametrize("block", range(4))
def test_invariants_hold_in_any_order_of_events(block):
    reasons = Counter()
    for seed in range(block * 500, (block + 1) * 500):
        world = World(seed)
        world.run()
        try:
            check(world)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}") from error
        reasons[world.driver.trial.describe().end.reason] += 1
    assert len(reasons) >= 7, "the events should lead to most kinds of end"


def test_columns_and_routines_say_what_frames_and_entries_do():
    in_columns = 0
    for seed in range(1000):
        plain, compact = World(seed), World(seed, CompactDriver)
        plain.run()
        compact.run()
        assert compact.heard == plain.heard, seed
        assert compact.driver.commit() == plain.driver.commit(), seed
        assert compact.driver.trial.describe() == plain.driver.trial.describe(), seed
        in_columns += compact.driver.in_columns
    assert in_columns > 3000


def test_playing_a_record_back_tells_everyone_what_the_trial_did():
    kinds = ("turn", "actions", "message", "grade")
    for seed in range(1000):
        world = World(seed, CompactDriver)
        world.run()
        world.driver.commit()
        trial = world.driver.trial
        playback = Playback(trial.params, trial.describe(), CompiledSpec(SPEC), dict.fromkeys(world.heard, 0))
        playback.play(read_entries(pb.Record.FromString(world.driver.stored), len(trial.seats)))
        assert playback.trial.describe().fingerprint == trial.describe().fingerprint or trial.describe().stopping, seed
        for name, heard in world.heard.items():
            again = [to_frame(event) for event, _ in playback.transcripts[name].events]
            for kind in kinds if not trial.describe().stopping else ():  # a soft termination is not in the record
                said = [[getattr(e, "payloads", e) for e in of_kind(frames, kind)] for frames in (again, heard)]
                assert said[0] == said[1], (seed, name, kind)


def test_each_slots_events_arrive_in_order_whether_as_frames_or_in_columns():
    rng, outbox, arrived = random.Random(0), Outbox(lambda: None), []
    (ours, theirs), outbox.most_events = codecs(columns=True), 6
    for tick in range(3000):
        aids, extra = rng.choice([b"", b"", pb.Aids(text="x").SerializeToString()]), rng.choice([None, TurnExtra("no")])
        outbox.send(Turn(rng.randrange(4), tick, b"", 0.0, True, aids, 0, extra))
        while (rng.random() < 0.1 or tick == 2999) and (batch := outbox.take()):
            decoded = theirs.decode(ours.encode(batch)).events
            assert sorted(decoded, key=lambda turn: turn.tick) == batch.events
            arrived += [(turn.slot, turn.tick) for turn in decoded]
    assert len(arrived) == 3000 and sorted(arrived, key=lambda pair: pair[0]) == sorted(arrived)
