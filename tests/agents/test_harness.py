"""`ty.Harness` in each kind of seat: its tools, its end, its failures, and its return to a game under way."""

import asyncio
import contextlib
import dataclasses
import inspect
import re
import sys
import threading
import time

import mcp
import openai
import pytest
from harnesses import HELLO, Looping, ask, harness, notes_in, post, requests_in
from helpers import play
from model_server import Status, calls
from tool_games import TASK, Cancels, Counter, Desk, Leaves, Quiz, Refunds, saying

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
COUNTER = ty.game(Counter, task=TASK)
CANCEL = ("cancel", {"order": "A1", "reason": "late"})


def cancels(request):
    steps = [calls(("status", {"order": "A1"})), calls(CANCEL), "Done."]
    return steps[sum(message["role"] == "tool" for message in request["messages"])]


def first_legal(view):
    return int(re.search(r"Legal actions: (\d)", view)[1])


async def test_each_call_of_a_tool_is_an_action_and_each_request_is_recorded_at_its_tick(client, server):
    server.script = cancels
    result, ticks = await play(client, DESK.with_actors(Looping))
    assert (result.end.reason, result.scores) == ("completed", {"success": True})
    played = [tick.actions["agent"] for tick in ticks[:3]]
    assert [[call["name"] for call in action["calls"]] for action in played] == [["status"], ["cancel"], []]
    assert played[2]["text"] == "Done."
    assert [tick for tick, _ in notes_in(ticks)] == [0, 1, 2]
    assert [len(request["prompt"]) for request in requests_in(ticks)] == [2, 4, 6]
    assert server.requests[0]["messages"][0]["content"] == Desk.__doc__
    assert result.actor("agent").usage == {"input_tokens": 300, "output_tokens": 30, "requests": 3}


async def test_tools_are_functions_with_signatures_and_a_bad_call_gets_the_games_error(embedded):
    seen = {}

    async def run(task):
        seen["signature"] = str(inspect.signature(task.tools["refund"]))
        seen["doc"] = task.tools[0].__doc__
        seen["results"] = [
            await task.tools["refund"](5, ["a"], share=None),
            await task.tools["status"](order="B2"),
            await task.tools["status"](number=1),
            await task.tools["refund"](cents=float("nan"), items=[]),
        ]

    await play(embedded, ty.game(Refunds, task=TASK).with_actors(harness(run), Leaves))
    assert seen["signature"] == "(cents: int, items: list[str], share: Optional[float] = None) -> str"
    assert seen["doc"] == "Look an order up.\n\nArgs:\n    order: Its id."
    assert seen["results"][:2] == ['[5,["a"],null]', "Error: there is no order B2"]
    assert all(result.startswith("Error: ") for result in seen["results"][2:])


async def test_calls_at_the_same_time_are_played_in_order(embedded):
    async def run(task):
        status = task.tools["status"]
        return " ".join(await asyncio.gather(status("A1"), task.tools["cancel"]("A1", "late"), status("A1")))

    _, ticks = await play(embedded, DESK.with_actors(harness(run)))
    assert ticks[3].actions["agent"]["text"] == 'open {"refunded":true} cancelled'


async def test_the_same_tools_are_served_over_mcp(embedded):
    async def run(task):
        async with mcp.Client(task.mcp_url) as client:
            listed = (await client.list_tools()).tools
            assert [tool.input_schema for tool in listed] == [tool.parameters for tool in task.tools]
            assert (await client.call_tool("status", {"order": "B2"})).is_error
            return (await client.call_tool(*CANCEL)).content[0].text

    result, ticks = await play(embedded, DESK.with_actors(harness(run)))
    assert (result.end.reason, result.scores) == ("completed", {"success": True})
    assert ticks[2].actions["agent"]["text"] == '{"refunded":true}'


async def test_a_plain_def_gets_a_thread(threaded_client, server):
    class Blocking(ty.Harness):
        def run(self, task):
            asyncio.run(task.tools["cancel"]("A1", "late"))
            with openai.OpenAI(base_url=task.base_url, api_key=task.api_key) as client:
                return client.chat.completions.create(model="m", messages=HELLO).choices[0].message.content

    server.script = ["Done."]
    result, ticks = await play(threaded_client, DESK.with_actors(Blocking))
    assert result.scores["success"] and len(requests_in(ticks)) == 1


async def test_in_an_ordinary_game_the_tools_are_its_moves(client):
    views = []
    returned = asyncio.Event()
    loop = asyncio.get_running_loop()

    async def run(task):
        (move,) = task.tools
        views.append(await move(cell=11))
        while not task.is_over:
            views.append(await move(first_legal(views[-1])))
        with pytest.raises(ty.ContractError, match="the game is over"):
            await move(0)
        loop.call_soon_threadsafe(returned.set)

    result, _ = await play(client, ty.game("tictactoe").with_actors(harness(run), "minimax"))
    await returned.wait()
    assert (result.end.reason, result.actor("x").outcome) == ("completed", "loss")
    assert views[0].startswith("Your last move was rejected") and views[-1].endswith("The game is over. You lost.")


@pytest.mark.parametrize(("answer", "ticks"), [("I am done.", 0), ("", 0), ("<Action> 4", 2), ("4", 2)])
async def test_an_answer_is_one_last_move_and_then_a_forfeit(embedded, answer, ticks):
    async def run(task):
        return answer

    result, _ = await play(embedded, ty.game("tictactoe").with_actors(harness(run), "random"))
    assert (result.end.reason, result.end.actor, result.ticks) == ("forfeit", "x", ticks)
    assert "returned before the game was over" in result.end.detail


async def test_a_plain_answer_is_the_move_of_a_text_game(embedded):
    class Riddle(ty.TextGame):
        def reset(self, trial):
            return ty.Step({"player": "What has keys and no lock?"})

        def step(self, actions):
            return ty.Step({}, rewards={"player": float(actions["player"] == "A piano")}, done=True)

    async def run(task):
        return "A piano"

    result, _ = await play(embedded, ty.game(Riddle).with_actors(harness(run)))
    assert (result.end.reason, result.actor("player").total_reward) == ("completed", 1)


async def test_it_talks_to_a_user_with_a_tool_and_its_answer_ends_the_conversation(embedded):
    async def run(task):
        order = await task.tools["message_user"]("Which order?")
        await task.tools["cancel"](order, "late")
        return "Done."

    result, _ = await play(embedded, COUNTER.with_actors(harness(run), saying("A1")))
    assert (result.end.reason, result.scores, result.ticks) == ("completed", {"success": True}, 4)


async def test_it_can_be_the_user(embedded):
    async def run(task):
        assert "SECRET" in task.instructions and task.prompt == "Done."
        return "Thanks."

    result, _ = await play(embedded, COUNTER.with_actors(Cancels, harness(run)))
    assert (result.end.reason, result.scores) == ("completed", {"success": True})


async def test_it_can_judge(embedded, server):
    class Judged(Desk):
        judges = ("judge",)

    async def run(task):
        while not task.is_over:
            await task.tools["grade"](await ask(task))

    server.script = lambda request: '<Grade to="agent" score="0.25">Fine.</Grade>'
    result, ticks = await play(embedded, ty.game(Judged, task=TASK).with_actors(Cancels, harness(run)))
    assert result.end.reason == "completed"
    assert [[opinion.value for opinion in tick.feedback] for tick in ticks[:2]] == [[0.25], [0.25]]
    assert len(requests_in(ticks)) == len(server.requests) == 2


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: sys.exit(3), lambda: 7])
async def test_its_own_failure_loses_an_ordinary_game(embedded, fail):
    async def run(task):
        return fail()

    result, _ = await play(embedded, ty.game("tictactoe").with_actors(harness(run), "random"))
    assert (result.end.reason, result.actor("x").outcome) == ("actor_failed", "loss")


async def test_an_agent_that_is_busy_is_stopped_with_its_trial(embedded):
    started = asyncio.Event()
    cancelled = asyncio.Event()
    loop = asyncio.get_running_loop()

    async def run(task):
        loop.call_soon_threadsafe(started.set)
        try:
            await asyncio.Event().wait()
        finally:
            loop.call_soon_threadsafe(cancelled.set)

    trial = await embedded.start(DESK.with_actors(harness(run)))
    await started.wait()
    await trial.terminate(hard=True)
    await cancelled.wait()
    assert (await trial.result()).end.reason == "terminated"


async def test_after_an_outage_it_goes_on_from_the_record_and_pays_for_nothing_twice(server, no_retry_pause):
    failures = [Status(503)]
    server.script = lambda request: failures.pop() if len(request["messages"]) == 6 and failures else cancels(request)
    report = await asyncio.to_thread(ty.evaluate, Desk, ["harnesses:Looping?retries=0"], tasks=[TASK])
    assert [len(request["messages"]) for request in server.requests] == [2, 4, 6, 6]
    assert server.requests[2] == server.requests[3]
    assert report.agents[0].success_rate == 1


async def test_in_anothers_game_it_is_told_what_has_happened(embedded):
    async def run(task):
        return task.prompt

    parent, _ = await play(embedded, DESK.with_actors(Cancels))
    fork = await embedded.fork(parent.id, tick=1, actors={"agent": harness(run)})
    await fork.result()
    prompt = (await fork.history())[1].actions["agent"]["text"]
    assert re.search(r"(?s)so far.*> Cancel A1\..*> cancel\(.*Go on from here.*refunded", prompt)


async def test_an_agent_that_does_not_repeat_itself_is_told_too_and_sends_nothing_meanwhile(embedded, server):
    runs = []

    async def run(task):
        runs.append(task.prompt)
        await ask(task, messages=[{"role": "user", "content": f"Run {len(runs)}"}])
        await task.tools["status"]("A1")

    server.script = lambda request: "Yes."
    agent = harness(run)
    parent, _ = await play(embedded, DESK.with_actors(agent))
    fork = await embedded.fork(parent.id, tick=1, actors={"agent": agent})
    assert (await fork.result()).end.reason == "completed"
    assert [request["messages"][0]["content"] for request in server.requests] == ["Run 1", "Run 3"]
    assert runs[:2] == ["Cancel A1."] * 2 and runs[2].startswith("This has happened so far.")


async def test_a_harness_with_no_tools_just_answers(embedded, server):
    server.script = ["5"]
    result, _ = await play(embedded, ty.game(Quiz, task={"question": "Q?", "answer": "5"}).with_actors(harness(ask)))
    assert result.scores["success"]


async def test_an_agent_that_catches_each_refusal_does_not_hold_up_its_service(embedded, monkeypatch):
    monkeypatch.setattr(ty.Harness, "_seconds_to_return", 0.1)
    cancelled = threading.Event()

    async def run(task):
        try:
            for _ in range(1000):
                with contextlib.suppress(ty.ContractError):
                    await task.tools["status"]("A1")
        except asyncio.CancelledError:
            cancelled.set()

    await play(embedded, DESK.with_actors(harness(run)).replace(max_steps=1))
    assert await asyncio.to_thread(cancelled.wait, 20)


async def test_an_agent_that_swallows_its_cancellation_is_left_behind(embedded, monkeypatch, caplog):
    monkeypatch.setattr("trialyard.agents.harness.running._SECONDS_TO_CLEAN_UP", 0.01)
    closed = threading.Event()

    class Stubborn(ty.Harness):
        response_timeout = 0.2

        async def run(self, task):
            while not closed.is_set():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.01)

        async def close(self):
            await super().close()
            closed.set()

    await play(embedded, DESK.with_actors(Stubborn))
    was_closed = await asyncio.to_thread(closed.wait, 20)
    closed.set()
    assert was_closed and "left running" in caplog.text


def late_at_first(run):
    """Returns a game in which x is optional, and whose `run` is also given an event that is set at o's first turn."""
    is_late = threading.Event()

    class Second(ty.Actor):
        async def act(self, turn):
            is_late.set()
            await asyncio.sleep(0.1 if turn.tick == 1 else 0)  # time for a call to come in this turn
            return turn.legal_actions[-1]

    game = ty.game("tictactoe").with_actors(harness(lambda task: run(task, is_late)), Second)
    x, o = game.actors
    x = dataclasses.replace(x, optional=True, default_action=1, response_timeout=0.5)
    return game.replace(actors=[x, o], max_steps=3)


async def test_a_call_for_a_turn_that_has_run_out_is_not_played_in_the_next(embedded, server):
    views = []

    async def run(task, is_late):
        await asyncio.to_thread(is_late.wait)
        await post(task)
        views.append(await task.tools[0](5))
        await task.tools[0](2)

    server.script = ["Hm."]
    _, ticks = await play(embedded, late_at_first(run))
    assert [ticks[tick].actions["x"].cell for tick in (0, 2)] == [1, 2]
    assert "was not played" in views[0] and first_legal(views[0]) == 2
    assert [tick for tick, _ in notes_in(ticks)] == [2]


async def test_an_answer_for_a_turn_that_has_run_out_is_not_played_either(embedded):
    async def run(task, is_late):
        await asyncio.to_thread(is_late.wait)
        return "<Action> 5"

    result, _ = await play(embedded, late_at_first(run))
    assert "after its turn had run out" in result.actor("x").dropped.detail


async def test_a_threads_time_in_earlier_turns_is_not_counted_in_its_last(embedded, monkeypatch):
    real = time.thread_time

    def thread_time():
        return real() + 1000 * (threading.current_thread().name == "trialyard-run")

    class Busy(ty.Harness):
        response_timeout = 60

        def run(self, task):
            return asyncio.run(task.tools["cancel"]("A1", "late"))

    monkeypatch.setattr(time, "thread_time", thread_time)
    result, _ = await play(embedded, DESK.with_actors(Busy))
    assert result.end.reason == "completed"


async def test_it_cannot_stop_its_clock_by_blocking_the_orchestrators_thread(inline):
    class Blocks(ty.Harness):
        response_timeout = 0.4

        async def run(self, task):
            time.sleep(0.6)

    result, _ = await play(inline, DESK.with_actors(Blocks))
    assert result.end.reason == "actor_timeout"


async def test_an_agent_that_is_being_restored_is_stopped_with_its_trial(embedded):
    runs = []
    is_restoring = threading.Event()
    cancelled = threading.Event()

    async def run(task):
        runs.append(task)
        if len(runs) == 1:
            return await task.tools["status"]("A1")
        is_restoring.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    agent = harness(run)
    parent, _ = await play(embedded, DESK.with_actors(agent))
    fork = await embedded.fork(parent.id, tick=1, actors={"agent": agent})
    await asyncio.to_thread(is_restoring.wait)
    await fork.terminate(hard=True)
    assert await asyncio.to_thread(cancelled.wait, 20)
