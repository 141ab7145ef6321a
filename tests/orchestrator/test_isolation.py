"""What one trial's code or data does reaches no other trial."""

import _thread
import asyncio
import contextlib
import sys

import anyio
import pytest
from helpers import TABLE, TIMEOUT, Action, Hangs, Table, free_ports, play, seat, skip_time, until, with_judge

import trialyard as ty
from trialyard import pb
from trialyard._util.loops import Supervised
from trialyard.client.client import session_of


@pytest.mark.parametrize("ignores_cancellation", [False, True])
async def test_a_batch_that_hangs_once_costs_its_own_turn_alone(client, ignores_cancellation):
    class InTurns(Table):
        def observe(self):
            return {name: view for name, view in super().observe().items() if (name == "bob") == self.tick % 2}

    class Batch(ty.BatchActor):
        calls = 0

        async def act(self, turns):
            self.calls += 1
            if self.calls == 1:
                skip_time()
                with contextlib.suppress(*[asyncio.CancelledError] * ignores_cancellation):
                    await asyncio.Event().wait()
                await asyncio.Event().wait()
            return [Action(number=1)] * len(turns)

    params = TABLE.with_environment(InTurns).with_actors(Batch, Batch)
    result, history = await play(client, seat(params, "alice", optional=True, response_timeout=TIMEOUT))
    assert (result.end.reason, [tick.absent for tick in history]) == ("completed", [["alice"], [], [], []])


async def exit_in_a_task():
    sys.exit(3)


def interrupt():
    raise KeyboardInterrupt


ENDINGS = {
    "exit in a callback": lambda loop: loop.call_soon(sys.exit),
    "exit in a task": lambda loop: loop.create_task(exit_in_a_task()).add_done_callback(lambda task: task.exception()),
    "interrupt in a callback": lambda loop: loop.call_soon(interrupt),
    "stop": lambda loop: loop.stop(),
    "close": lambda loop: loop.close(),
    "exit the thread": lambda loop: _thread.exit(),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_code_that_ends_its_thread_or_loop_harms_no_other_trial(client, caplog, ending):
    class Player(ty.Actor):
        def act(self, turn):
            if turn.seat.trial_id == "culprit" and turn.tick == 1:
                ENDINGS[ending](asyncio.get_running_loop())
            return Action()

    params = TABLE.with_actors(Player)
    bystander = await client.start(params.with_config(ticks=0))
    culprit, _ = await play(client, params.replace(id="culprit"))
    assert culprit.end.reason == ("actor_failed" if ending in ("close", "exit the thread") else "completed")
    assert (await play(client, params))[0].end.reason == "completed"
    await bystander.terminate()
    assert (await bystander.result()).end.reason == "terminated"
    assert any(record.levelname == "ERROR" for record in caplog.records)


async def test_a_seat_whose_task_another_cancels_is_not_blamed(threaded_client):
    waiting = []

    class Player(ty.Actor):
        def act(self, turn):
            if turn.seat.trial_id == "victim":
                return waiting.append(True) or asyncio.Event().wait()
            for task in asyncio.all_tasks():
                task.cancel()
            return Action()

    victim = await threaded_client.start(TABLE.with_actors(Player).replace(id="victim"))
    await until(lambda: waiting)
    assert (await play(threaded_client, TABLE.with_actors(Player)))[0].end.reason == "completed"
    result = await victim.result()
    assert (result.end.reason, result.actor("alice").outcome) == ("unreachable", None)


async def test_a_background_task_that_fails_or_is_cancelled_is_logged_and_started_again(caplog):
    runs = []

    async def work():
        runs.append(asyncio.current_task())
        if len(runs) == 1:
            raise KeyError("a bug")
        await asyncio.Event().wait()

    supervised = Supervised(work)
    await until(lambda: len(runs) == 2)
    runs[1].cancel()
    await until(lambda: len(runs) == 3)
    await supervised.cancel()
    assert caplog.text.count("ended unexpectedly") == 2 and runs[2].cancelled()


def stepping(**fields):
    def step(self, actions):
        self.tick += 1
        return ty.Step(self.observe(), **{name: make(self.tick) for name, make in fields.items()})

    return TABLE.with_environment(type("Large", (Table,), {"step": step})).replace(max_steps=9, max_rejections=0)


async def test_the_payload_limit_holds_for_all_that_is_sent_or_adds_up(monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_PAYLOAD_MIB", "1")
    part, whole = "x" * 2**18, "x" * 2**21
    judge = type("Wordy", (ty.Actor,), {"on_end": lambda self, _: self.seat.give_feedback("bob", 1, comment=whole)})
    async with ty.embedded() as client:
        for params in (stepping(info=lambda tick: {tick: part}), stepping(rejected=lambda _: {"alice": whole})):
            end = (await play(client, params))[0].end
            assert (end.reason, "over the limit" in end.detail) == ("environment_failed", True)
        assert (await play(client, stepping(info=lambda _: {"same": part})))[0].end.reason == "truncated"
        assert "over the limit" in (await play(client, with_judge(TABLE, judge)))[0].actor("judy").dropped.detail


async def test_results_that_are_large_together_come_in_several_replies(remote):
    trials = await remote.start_many([stepping(info=lambda _: {"log": "x" * 2**21}).replace(max_steps=1)] * 6)
    assert len([await trial.result() for trial in trials]) == len(await remote.list()) == 6
    first_page = await session_of(remote).api.call("ListTrials", pb.ListTrialsRequest())
    assert len(first_page.trials) < 6


async def test_the_limit_of_waiting_trials_counts_those_that_would_wait(monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_WAITING_TRIALS", "3")
    away = TABLE.with_actors(f"grpc://127.0.0.1:{free_ports(1)[0]}").replace(reconnect_timeout=60)
    async with ty.embedded() as client:
        answers = await asyncio.gather(*(client.start(away) for _ in range(10)), return_exceptions=True)
        assert sum(isinstance(one, ty.LimitError) for one in answers) == 7
        assert len(await client.start_many([TABLE.with_actors(Hangs).replace(reconnect_timeout=60)] * 10)) == 10


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# allow: []\n",
        "credentials:\n",
        "credentials: {'grpc://a:1': }",
        "credentials: {'grpc://a:1': {token: ''}}",
        "credentials: {'grpc://a:1': {token: t, tls_ca: '${NOT_SET:-}'}}",
    ],
)
def test_an_endpoints_file_that_guards_nothing_is_refused(tmp_path, text):
    (tmp_path / "endpoints.yaml").write_text(text)
    with pytest.raises(ty.InputError, match=r"empty|neither"):
        ty.Orchestrator(endpoints=tmp_path / "endpoints.yaml")


@pytest.mark.parametrize("guard", ["token", "tls_ca", "tls_cert", "endpoints"])
def test_a_guard_that_is_empty_is_refused_however_it_is_given(monkeypatch, spawn, guard):
    status, output = spawn("trialyard", "orchestrator", "--port", 0, f"--{guard.replace('_', '-')}", "").finish()
    assert (status, "is empty" in output) == (2, True)
    with pytest.raises(ty.InputError, match="is empty"):
        ty.Orchestrator(endpoints="") if guard == "endpoints" else ty.Security(**{guard: ""})
    monkeypatch.setenv(f"TRIALYARD_{guard.upper()}", "")
    with pytest.raises(ty.InputError, match="is empty"):
        ty.Orchestrator()


def test_a_file_is_not_read_past_its_limit_of_values(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_FILE_VALUES", "100")
    (tmp_path / "trial.yaml").write_text("commands:\n" + "- 1\n" * 1000 + "[ not YAML")
    with pytest.raises(ty.InputError, match="limit of 100 values"):
        ty.TrialParams.load(tmp_path / "trial.yaml")


class InOneScope:
    """anyio refuses to leave a cancel scope in another task than the one that entered it."""

    closed = None

    async def open(self):
        self.stack = contextlib.AsyncExitStack()
        self.group = await self.stack.enter_async_context(anyio.create_task_group())

    async def close(self):
        try:
            await self.stack.aclose()
            self.closed.append("cleanly")
        except Exception as error:
            self.closed.append(repr(error))


@pytest.mark.parametrize("first_turn", ["answered", "missed"])
async def test_a_context_that_is_opened_at_the_start_can_be_closed_at_the_end(client, first_turn):
    log = []

    class Game(InOneScope, Table):
        closed = log

        async def reset(self, trial):
            await self.open()
            return super().reset(trial)

    class Player(InOneScope, ty.Actor):
        closed = log

        async def on_start(self, seat):
            await self.open()

        async def act(self, turn):
            if first_turn == "missed" and not turn.tick:
                skip_time()
                await asyncio.Event().wait()
            async with asyncio.timeout(5):
                await asyncio.sleep(0)
            return Action(number=1)

    params = TABLE.with_environment(Game).with_actors(Player, "random")
    params = seat(seat(params, "alice", optional=True, response_timeout=TIMEOUT), "bob", response_timeout=0)
    result, _ = await play(client, params)
    assert (result.end.reason, result.actor("alice").total_reward) == ("completed", 2 + (first_turn == "answered"))
    await until(lambda: len(log) == 2)
    assert log == ["cleanly"] * 2


async def test_a_context_that_fails_by_itself_is_an_outage_and_is_still_closed(client):
    async def connection():
        raise ConnectionError("the peer went away")

    class Player(InOneScope, ty.Actor):
        closed = log = []  # noqa: RUF012

        async def act(self, turn):
            await self.open()
            self.group.start_soon(connection)
            await asyncio.Event().wait()

    result, _ = await play(client, TABLE.with_actors(Player, "random"))
    assert (result.end.reason, result.actor("alice").outcome) == ("unreachable", None)
    assert "the peer went away" in (await until(lambda: Player.log))[0]
