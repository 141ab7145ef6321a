"""Every reader of a record gives the same transitions, whatever happened in the trial."""

import asyncio
import itertools
import json
import random
from collections import defaultdict

import pyarrow.parquet as pq
import pytest
from commands import ROOT
from helpers import TIMEOUT, seat, skip_time

import trialyard as ty
from trialyard import pb
from trialyard.client.client import session_of
from trialyard.client.history import read_ticks
from trialyard.record.codec import expand_routines
from trialyard.record.ticks import TickReader
from trialyard.record.transitions import TransitionReader
from trialyard.ui.web import tick_index
from trialyard.ui.web.ticks import describe_tick

FAIR = ty.TrialParams.load(ROOT / "tests/support/fair/trial.yaml")
Observation = FAIR.spec.message("fair.Observation")
Action = FAIR.spec.message("fair.Action")
REJECTED = 9
DEFAULT = 7


class Fair(ty.Environment):
    """Asks, shows and pays its seats at random, also out of turn and at the reset."""

    def reset(self, trial):
        self.rng = trial.rng
        self.tick = 0
        self.names = [actor.name for actor in trial.actors]
        self.is_steady = self.rng.random() < 0.5  # for a lone seat, such a record is read as columns
        return self.show(self.names, {})

    def step(self, actions):
        self.tick += 1
        rejected = {name: "not that" for name, action in actions.items() if action.number == REJECTED}
        return self.show(self.some(), rejected)

    def some(self):
        return [name for name in self.names if self.is_steady or self.rng.random() < 0.7]

    def show(self, observed, rejected):
        is_over = self.tick == 12
        return ty.Step(
            {name: Observation(tick=self.tick) for name in observed},
            rewards={name: self.rng.randint(1, 9) for name in self.some()},
            rejected=rejected,
            to_act=[] if is_over else self.some() or self.names,
            done=is_over,
        )


class Fickle(ty.Actor):
    async def act(self, turn):
        draw = turn.rng.random()
        if draw < 0.03:
            raise ty.Forfeit
        if draw < 0.04:
            raise ty.Unavailable("down")
        if draw < 0.12:
            return ty.Unreadable("?")
        if draw < 0.2:
            return Action(number=REJECTED)
        if draw < 0.3 and turn.seat.name == "alice":
            await be_late()
        return ty.Reply(Action(number=turn.rng.randint(0, 5)), note={"tick": turn.tick} if draw > 0.8 else None)


async def be_late():
    while True:
        await asyncio.sleep(0.002)
        skip_time()
        await asyncio.sleep(0.1)


def random_params(rng):
    params = FAIR.with_environment(Fair).with_actors(Fickle, Fickle)
    params = params.replace(seed=rng.randrange(10**6), forfeit_reward=-100, max_inactivity=0)
    params = seat(params, "bob", response_timeout=0, optional=rng.random() < 0.5)
    default = rng.choice([None, {"number": DEFAULT}, {"number": DEFAULT}])
    params = seat(params, "alice", response_timeout=TIMEOUT, optional=True, default_action=default)
    return params.replace(actors=params.actors[: rng.choice([1, 2, 2])])


async def play(client, rng):
    """Returns the result of a trial and those of its forks, each with the seats whose moves were given."""
    parent = await (await client.start(random_params(rng))).result()
    played = [(parent, {})]
    history = await client.trial(parent.id).history()
    for tick in rng.sample(history[:-1], min(2, len(history) - 1)):
        given = {name: {"number": 6} for name in tick.actions if name not in tick.absent and rng.random() < 0.5}
        fork = await client.fork(parent.id, tick=tick.tick, actions=given, seed=rng.randrange(100))
        played.append((await fork.result(), given))
    for result, _ in played:
        for _ in range(rng.choice([0, 3])):
            tick = rng.randint(0, result.ticks)
            await client.trial(result.id).give_feedback("alice", rng.randint(1, 5), tick=tick)
    return played


def transitions_in(ticks, result, name, given, at_reset):
    """Works a seat's transitions out from its ticks as JSON. Returns them, and what it earned before the first."""
    rows = []
    seen = None
    before = at_reset
    for tick in ticks:
        number = tick["tick"]
        if name in tick["observations"]:
            seen = tick["observations"][name]["tick"]
        earned = tick["rewards"].get(name, 0)
        if number == 0:  # a history shows the reset's reward at tick 0
            earned -= at_reset
        if name in tick["actions"] and (result.fork_tick or 0) <= number < result.ticks:
            is_given = name in given and number == result.fork_tick
            row = {
                "tick": number,
                "played_by": "default" if name in tick.get("absent", ()) else "given" if is_given else "actor",
                "observation": seen,
                "action": tick["actions"][name]["number"],
                "reward": 0,
                "rejected": tick.get("rejected", {}).get(name),
                "note": tick.get("notes", {}).get(name),
                "grades": [],
            }
            rows.append(row)
        if rows:
            rows[-1]["reward"] += earned
            graded = [one for one in tick.get("feedback", ()) if one["actor"] == name]
            rows[-1]["grades"] += [source["value"] for one in graded for source in one["sources"]]
        else:
            before += earned
    for row, following in itertools.pairwise([*rows, {"observation": seen}]):
        row["next_observation"] = following["observation"]
    return rows, before


def of_row(row):
    fields = {name: row[name] for name in ("tick", "played_by", "reward", "rejected", "note")}
    return fields | {
        "observation": row["observation"]["tick"],
        "next_observation": row["next_observation"]["tick"],
        "action": row["action"]["number"],
        "grades": [source["value"] for source in row["feedback_sources"] or ()],
    }


def of_decision(decision):
    fields = {name: getattr(decision, name) for name in ("tick", "played_by", "reward", "rejected", "note")}
    return fields | {
        "observation": decision.observation.tick,
        "next_observation": decision.next_observation.tick,
        "action": decision.action.number,
        "grades": [source.value for source in decision.feedback.sources] if decision.feedback else [],
    }


def by_seat(pairs):
    found = defaultdict(list)
    for key, row in pairs:
        found[key].append(row)
    return dict(found)


async def parts_of(client, trial_id):
    return [part async for part in session_of(client).record(trial_id)]


async def expected_transitions(seed):
    """Plays, and returns each seat's transitions as its history and the page's ticks both have them."""
    rng = random.Random(seed)
    expected = {}
    async with ty.embedded(inline=True) as client:
        for result, given in [one for _ in range(8) for one in await play(client, rng)]:
            history = [tick.to_json() for tick in await client.trial(result.id).history()]
            index = tick_index.TickIndex(client, result)
            while not index.is_whole:
                await index.catch_up()
            page = [await describe_tick(index, number) for number in range(index.length)]
            assert [{key: shown[key] for key in tick} for tick, shown in zip(history, page, strict=True)] == history
            assert page[-1]["returns"] == {actor.name: actor.total_reward for actor in result.actors}
            _, first, *_ = await parts_of(client, result.id)
            views = first.record.entries[0].step.views
            at_reset = {result.actors[view.seat].name: view.reward for view in views}
            for actor in result.actors:
                rows, before = transitions_in(history, result, actor.name, given, at_reset[actor.name])
                assert sum(row["reward"] for row in rows) == actor.total_reward - before
                if rows:
                    expected[result.id, actor.name] = rows
    return expected


@pytest.mark.parametrize("seed", range(3))
def test_every_reader_gives_the_same_transitions(seed, tmp_path, monkeypatch):
    expected = asyncio.run(expected_transitions(seed))
    rows = [row for own in expected.values() for row in own]
    assert {row["played_by"] for row in rows} == {"actor", "default", "given"}
    assert all(any(row[key] for row in rows) for key in ("rejected", "note", "grades"))
    assert any(row["reward"] < 0 for row in rows), "some seat forfeited"

    decisions = list(ty.decisions())
    assert by_seat(((one.trial.id, one.actor.name), of_decision(one)) for one in decisions) == expected
    ends = by_seat(((one.trial.id, one.actor.name), (one.terminated, one.truncated)) for one in decisions)
    assert all([any(flags) for flags in own] == [False] * (len(own) - 1) + [True] for own in ends.values())

    episodes = {(one.trial.id, one.actor.name): one for one in ty.episodes()}
    assert episodes.keys() == expected.keys()
    for key, own in expected.items():
        episode = episodes[key]
        seen = [*(row["observation"] for row in own), own[-1]["next_observation"]]
        assert episode.observations.ravel().tolist() == seen
        assert episode.actions.ravel().tolist() == [row["action"] for row in own]
        assert episode.rewards.tolist() == [row["reward"] for row in own]
        assert episode.played_by.tolist() == [row["played_by"] for row in own]
        assert list(zip(episode.terminations, episode.truncations, strict=True)) == ends[key]

    ty.export(tmp_path / "rows.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert by_seat(((row["trial"], row["seat"]), of_row(row)) for row in lines) == expected
    ty.export(tmp_path / "rows.parquet")
    table = pq.read_table(tmp_path / "rows.parquet").to_pylist()
    table = [row | {key: json.loads(row[key] or "null") for key in ("note", "feedback_sources")} for row in table]
    assert by_seat(((row["trial"], row["seat"]), of_row(row)) for row in table) == expected

    ty.export(tmp_path / "chat.jsonl", format="chat", metadata=True, environment="test_transitions:Fair")
    chats = [json.loads(line) for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    assert {(row["trial"], row["seat"], row["tick"]): row["reward"] for row in chats} == {
        (*key, row["tick"]): row["reward"]
        for key, own in expected.items()
        for row in own
        if row["played_by"] == "actor" and not row["rejected"]
    }

    monkeypatch.setattr("trialyard.store.sqlite.reader._MOST_WHOLE_BYTES", 0)  # so that each is read as a long one
    monkeypatch.setattr("trialyard.store.sqlite.reader._PART_BYTES", 1)
    assert list(ty.decisions()) == decisions


def one_by_one(parts):
    """Returns a record with each step, action and other entry in a part of its own."""
    return [pb.Record(entries=[entry]) for part in parts for entry in expand_routines(part.record).entries]


def ticks_in(records, seats):
    reader = TickReader(seats)
    return [tick for record in records for tick in reader.read(record)]


def read_transitions(params, records):
    reader = TransitionReader(params, range(len(params.actors)))
    for record in records:
        reader.read(record)
    reader.read_end()
    return reader.rest()


async def test_a_record_reads_the_same_wherever_it_is_cut_and_from_any_place(inline, monkeypatch):
    monkeypatch.setattr(tick_index, "_CACHED_BYTES", 0)
    monkeypatch.setattr(tick_index, "_FEWEST_CACHED_PARTS", 0)
    rng = random.Random(9)
    for result, _ in [one for _ in range(4) for one in await play(inline, rng)]:
        heading, *parts = await parts_of(inline, result.id)
        pieces = one_by_one(parts)
        whole = read_transitions(heading.params, [part.record for part in parts])
        assert read_transitions(heading.params, pieces) == whole

        later = ticks_in(pieces[len(pieces) // 2 :], len(result.actors))
        assert later == ticks_in(pieces, len(result.actors))[result.ticks - len(later) :]

        async def in_pieces(_, after=0, heading=heading, pieces=pieces):
            if not after:
                yield heading
            for place, piece in list(enumerate(pieces, 1))[after:]:
                yield pb.RecordPart(record=piece, place=place)

        history = await inline.trial(result.id).history()
        with monkeypatch.context() as patch:
            patch.setattr(session_of(inline), "record", in_pieces)
            index = tick_index.TickIndex(inline, result)
            while not index.is_whole:
                await index.catch_up()
            assert [await index.tick(number) for number in range(index.length)] == history
        returns = [index.return_at(place, result.ticks) for place in range(len(result.actors))]
        assert returns == [actor.total_reward for actor in result.actors]


async def test_the_aids_that_an_earlier_record_has_as_entries_are_read(inline):
    result = await (await inline.start(random_params(random.Random(1)))).result()
    heading, *parts = await parts_of(inline, result.id)
    first, *rest = one_by_one(parts)
    aids = pb.Aids(text="a view", legal_actions={"payloads": [Action(number=3).SerializeToString()]})
    stored = pb.Record(entries=[pb.Entry(seat=0, aids={"aids": aids})] * 2)

    async def record():
        yield heading
        for piece in (first, stored, *rest):
            yield pb.RecordPart(record=piece)

    ticks = [tick async for tick in read_ticks(record())]
    assert (ticks[0].texts["alice"], ticks[0].legal_actions["alice"]) == ("a view", [Action(number=3)])
