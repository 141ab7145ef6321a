"""Where a trial's time went. Sleeps give lower bounds, which no busy machine can break."""

import asyncio
import time

import pytest
import raw_services
from commands import json_lines, trialyard
from helpers import TABLE, Action, Hangs, One, Table, play, seat, with_judge

import trialyard as ty

PAUSE = 0.1


class SlowTable(Table):
    def step(self, actions):
        time.sleep(PAUSE)
        return super().step(actions)


class Blocks(ty.Actor):
    def act(self, turn):
        time.sleep(2 * PAUSE)
        return Action(number=1)


class Awaits(ty.Actor):
    async def act(self, turn):
        await asyncio.sleep(2 * PAUSE)
        return Action(number=1)


async def test_each_participant_has_its_own_time_and_the_parts_make_up_the_whole(client):
    result, _ = await play(client, TABLE.with_environment(SlowTable).with_actors(One, Blocks))
    timing = result.timing
    assert timing.environment >= 3 * PAUSE and timing.actors["bob"] >= 6 * PAUSE * 0.9
    assert timing.actors["alice"] < timing.environment < timing.actors["bob"]
    parts = timing.environment + sum(timing.actors.values()) + timing.waiting + timing.trialyard
    assert parts == pytest.approx(timing.total, rel=0.05)


async def test_seats_that_work_at_once_do_not_hide_our_own_time(embedded):
    timing = (await play(embedded, TABLE.with_actors(Awaits, Awaits)))[0].timing
    assert sum(timing.actors.values()) > timing.total - timing.trialyard and timing.trialyard > 0


async def test_a_turn_that_is_never_answered_and_a_judges_last_word_are_their_time(embedded):
    class Judge(ty.Actor):
        async def on_end(self, ending):
            await asyncio.sleep(PAUSE)

    params = with_judge(seat(TABLE.with_actors(One, Hangs), "bob", response_timeout=0.5), Judge)
    actors = (await play(embedded, params))[0].timing.actors
    assert actors["bob"] >= 0.5 > actors["alice"] and actors["judy"] >= PAUSE * 0.9


async def test_an_open_seat_is_waiting(embedded):
    trial = await embedded.start(TABLE.with_actors(One, "client"))
    await asyncio.sleep(3 * PAUSE)
    await embedded.join(trial.id, One)
    timing = (await trial.result()).timing
    assert timing.waiting >= PAUSE > timing.actors["bob"]


def test_the_command_shows_it_also_for_a_service_that_reports_none():
    def slowly(frame):
        time.sleep(PAUSE * frame.turn.act)
        return [raw_services.first_legal(frame)] if frame.turn.act else []

    with raw_services.raw_bot(slowly) as bot:
        trialyard("run", "tictactoe", "--actor", bot, "--id", "t")
    (shown,) = json_lines(trialyard("trials", "show", "t", "--timing", "--json"))
    assert shown["timing"]["actors"]["x"] >= 2 * PAUSE > shown["timing"]["environment"] > 0
    lines = trialyard("trials", "show", "t", "--timing").stdout.splitlines()
    assert [line.split()[0] for line in lines[-6:]] == ["environment", "x", "o", "waiting", "Trialyard", "total"]
