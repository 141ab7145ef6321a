"""Random orders of events, with delays, repeats, faults and deadlines, against what must always hold."""

import random
from collections import Counter

import pytest
from core_driver import Driver, RowDriver

from trialyard import pb
from trialyard.core.journal import spelt_out
from trialyard.core.rows import TURN, write_frame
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
        self.driver = driver(params)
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
                driver.trial.journal.record(driver.trial.tick)  # as a commit does, at any point of a tick
            if driver.ends:
                break
            if roll < 0.004:
                driver.trial.terminate(driver.now, hard=rng.random() < 0.5)
            elif roll < 0.012:
                driver.trial.lose(rng.choice(driver.everyone), "lost", driver.now)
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
                self.say(name, action=pb.Action(tick=tick, attempt=attempt, **extra))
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
        self.asked = rng.sample(self.players, rng.randint(1, len(self.players)))
        step = pb.Step(tick=tick, done=tick >= 12 or rng.random() < 0.05)
        for index, name in enumerate(self.names):
            if name in self.asked or rng.random() < 0.5:
                view = step.views.add(seat=index, observation=f"{name}#{tick}".encode(), act=name in self.asked)
                view.reward = rng.randint(-2, 2)
                view.rejection = "no" if name in acted and rng.random() < 0.1 else ""
        return step


def of_kind(frames, kind):
    return [getattr(frame, kind) for frame in frames if frame.HasField(kind)]


def check(world):
    trial, heard = world.driver.trial, world.heard
    entries, info = list(trial.record.entries), trial.describe()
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


def test_rows_give_what_frames_give():
    taken = 0
    for seed in range(1000):
        plain, quick = World(seed), World(seed, RowDriver)
        plain.run()
        quick.run()
        assert quick.heard == plain.heard, seed
        assert spelt_out(quick.driver.trial.record) == plain.driver.trial.record, seed
        assert quick.driver.trial.describe() == plain.driver.trial.describe(), seed
        taken += quick.driver.rows_taken
    assert taken > 3000


def test_an_outbox_keeps_each_slots_rows_and_frames_in_order():
    rng, outbox, arrived = random.Random(0), Outbox(lambda: None), []
    outbox.most_frames = 6
    for tick in range(3000):
        row = (rng.randrange(4), TURN, tick, b"", 0.0, True)
        outbox.row(row, 0) if rng.random() < 0.7 else write_frame(outbox.frame(row[0]), row)
        while (rng.random() < 0.1 or tick == 2999) and (parcel := outbox.take()):
            arrived += [(frame.slot, frame.turn.tick) for frame in parcel.frames] + [(r[0], r[2]) for r in parcel.rows]
    assert len(arrived) == 3000 and sorted(arrived, key=lambda pair: pair[0]) == sorted(arrived)
