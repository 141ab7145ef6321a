"""Random orders of events, with delays, repeats, faults and deadlines, against what must always hold."""

import random
from collections import Counter

import pytest
from core_driver import SPEC, CompactDriver, Driver, codecs
from hypothesis import given, settings
from hypothesis import strategies as st

from trialyard import pb
from trialyard.core.events import Turn, TurnExtra
from trialyard.record.codec import read_entries
from trialyard.record.playback import Playback, history_of
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.frames import to_frame
from trialyard.wire.outbox import Outbox

KINDS = {"deliver": 30, "play_on": 30, "commit": 10, "wait": 8, "disconnect": 5, "reconnect": 15, "terminate": 1}
SEEDS = pytest.mark.parametrize("seeds", [200, pytest.param(1000, marks=pytest.mark.slow)])
EVENTS = [kind for kind, weight in KINDS.items() for _ in range(weight)]


def played(seed, driver=Driver):
    rng, world = random.Random(seed), World(seed, driver)
    world.run([(rng.choice(EVENTS), rng.randrange(100)) for _ in range(40)])
    return world


class World:
    """Participants that answer each frame, through a network that reorders and repeats."""

    def __init__(self, seed, driver=Driver):
        self.rng = rng = random.Random(seed)
        params = pb.TrialParams(
            environment={"name": "env"}, max_steps=rng.choice([0, 4]), max_inactivity=rng.choice([0, 30])
        )
        params.reconnect_timeout = rng.choice([0, 100])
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
        self.lost, self.restored, self.steps = set(), 0, {}
        self.in_flight = []
        self.heard = {name: [] for name in self.driver.by_name}

    def run(self, events):
        """Each event is a kind and a number, which chooses among the frames or participants that it could be about."""
        driver = self.driver
        for name in driver.by_name:
            driver.bind(name)
        for kind, number in events:
            self.answer()
            if driver.ends:
                break
            getattr(self, kind)(number)
        for name in sorted(self.lost):
            self.answer()
            self.restore(name)
        self.answer()
        while driver.trial.environment.deadline.excused_until and not driver.trial.over and self.in_flight:
            self.deliver(0)
            self.answer()
        driver.wait(1000)  # everybody falls silent
        self.answer()
        for name, frame in self.in_flight:  # stragglers
            driver.receive(name, frame)
        self.answer()

    def deliver(self, number):
        if not self.in_flight:
            return self.wait(number)
        name = self.in_flight[number := number % len(self.in_flight)][0]
        if name == "env":  # which answers in order
            number = [sender for sender, _ in self.in_flight].index("env")
        frame = self.in_flight.pop(number)[1]
        if name != "env" and self.rng.random() < 0.1:
            self.in_flight.append((name, pb.Frame.FromString(frame.SerializeToString())))
        return self.driver.receive(name, frame)

    def play_on(self, number):
        for _ in range(number % 30):
            if not self.driver.ends:
                self.deliver(self.rng.randrange(100))
                self.answer()

    def wait(self, number):
        self.driver.wait([0.5, 3, 6][number % 3])

    def commit(self, _):
        self.driver.commit()

    def terminate(self, number):
        self.driver.trial.terminate(self.driver.now, hard=number % 2)

    def disconnect(self, number):
        participant = self.driver.everyone[number % len(self.driver.everyone)]
        if participant.is_connected:
            self.driver.trial.on_disconnect(participant, "lost", self.driver.now)
        if not participant.is_connected:
            self.lost.add(participant.name)
            self.in_flight = [sent for sent in self.in_flight if sent[0] != participant.name]

    def reconnect(self, number):
        if self.lost:
            self.restore(sorted(self.lost)[number % len(self.lost)])

    def restore(self, name):
        """A successor is told all that the lost one was, and all that it missed."""
        driver, participant = self.driver, self.driver.by_name[name]
        if not driver.trial.awaits(participant):
            return
        playback = Playback(
            driver.trial.params, driver.trial.describe(), CompiledSpec(SPEC), {name: participant.seen_entries}
        )
        playback.play(read_entries(driver.commit(), len(self.names)))
        transcript = playback.transcripts[name]
        whole = [to_frame(event) for event, _ in transcript.events]
        driver.bind(name, history_of(participant, transcript, driver.offer))
        told = [frame.past.frame if frame.HasField("past") else frame for to, frame in driver.sent if to == name]
        assert gist(told) == gist(whole) and gist(whole)[: len(gist(self.heard[name]))] == gist(self.heard[name])
        self.lost.remove(name)
        self.restored += 1
        self.answer()
        self.heard[name] = whole

    def answer(self):
        rng = self.rng
        for name, frame in self.driver.sent:
            self.heard[name].append(frame)
            kind = frame.WhichOneof("kind")
            if kind in ("start", "actions"):
                tick = frame.actions.tick + 1 if kind == "actions" else 0
                self.say(name, step=self.steps.get(tick) or self.steps.setdefault(tick, self.step(tick)))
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


def gist(frames):
    """What a participant is told, whatever its slot."""
    return [
        (one.turn.tick, one.turn.observation, one.turn.reward, one.actions.payloads[:], one.message, one.grade)
        for one in frames
        if one.WhichOneof("kind") in ("turn", "actions", "message", "grade")
    ]


def of_kind(frames, kind):
    return [getattr(frame, kind) for frame in frames if frame.HasField(kind)]


def check(world):
    trial, heard = world.driver.trial, world.heard
    entries, info = list(world.driver.commit().entries), trial.describe()
    assert world.driver.ends == 1
    assert info.end.reason != pb.END_REASON_ENVIRONMENT_FAILED or "within" in info.end.detail
    for name, frames in heard.items():
        if name in world.lost:
            continue  # it never came back, so it was told no more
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
        if name in world.lost:
            continue
        views = [view for step in of_kind(entries, "step") for view in step.views if view.seat == index]
        turns = [turn for turn in of_kind(heard[name], "turn") if not (turn.act and turn.attempt)]
        seen = [turn.observation for turn in turns]
        assert seen == [view.observation for view in views][: len(seen)]
        assert [turn.aids.text for turn in turns] == [view.aids.text for view in views][: len(seen)]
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


@pytest.mark.parametrize("examples", [1000, pytest.param(2000, marks=pytest.mark.slow)])
def test_invariants_hold_in_any_order_of_events(examples):
    reasons, seen = Counter(), Counter()

    @settings(max_examples=examples, derandomize=True, database=None, deadline=None)
    @given(st.integers(0, 2**32), st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(0, 99)), min_size=5))
    def holds(seed, events):
        world = World(seed)
        world.run(events)
        check(world)
        reasons[world.driver.trial.describe().end.reason] += 1
        seen.update(restored=world.restored)

    holds()
    assert len(reasons) >= 7, "the events should lead to most kinds of end"
    assert seen["restored"] > 50


@SEEDS
def test_columns_and_routines_say_what_frames_and_entries_do(seeds):
    in_columns = 0
    for seed in range(seeds):
        plain, compact = played(seed), played(seed, CompactDriver)
        assert compact.heard == plain.heard, seed
        assert compact.driver.commit() == plain.driver.commit(), seed
        assert compact.driver.trial.describe() == plain.driver.trial.describe(), seed
        in_columns += compact.driver.in_columns
    assert in_columns > 3 * seeds


@SEEDS
def test_playing_a_record_back_tells_everyone_what_the_trial_did(seeds):
    kinds = ("turn", "actions", "message", "grade")
    for seed in range(seeds):
        world = played(seed, CompactDriver)
        world.driver.commit()
        trial = world.driver.trial
        playback = Playback(trial.params, trial.describe(), CompiledSpec(SPEC), dict.fromkeys(world.heard, 0))
        playback.play(read_entries(pb.Record.FromString(world.driver.stored), len(trial.seats)))
        assert playback.trial.describe().fingerprint == trial.describe().fingerprint or trial.describe().stopping, seed
        for name, heard in world.heard.items():
            again = [to_frame(event) for event, _ in playback.transcripts[name].events]
            # A soft termination is not in the record.
            for kind in kinds if not (trial.describe().stopping or name in world.lost) else ():
                said = [[getattr(e, "payloads", e) for e in of_kind(frames, kind)] for frames in (again, heard)]
                assert said[0] == said[1], (seed, name, kind)


def test_each_slots_events_arrive_in_order_whether_as_frames_or_in_columns():
    rng, outbox, arrived = random.Random(0), Outbox(lambda: None), []
    (ours, theirs), outbox.most_events = codecs(columns=True, compact=True), 6
    for tick in range(3000):
        aids, extra = rng.choice([b"", b"", pb.Aids(text="x").SerializeToString()]), rng.choice([None, TurnExtra("no")])
        outbox.send(Turn(rng.randrange(4), tick, b"", 0.0, True, aids, extra))
        while (rng.random() < 0.1 or tick == 2999) and (batch := outbox.take()):
            decoded = theirs.decode(ours.encode(batch)).events
            assert sorted(decoded, key=lambda turn: turn.tick) == batch.events
            arrived += [(turn.slot, turn.tick) for turn in decoded]
    assert len(arrived) == 3000 and sorted(arrived, key=lambda pair: pair[0]) == sorted(arrived)
