"""A small game, and the helpers that the tests share."""

import asyncio
import contextlib
import dataclasses
import socket

from commands import ROOT

import trialyard as ty

TABLE_FILE = ROOT / "tests/support/table/trial.yaml"
TABLE = ty.TrialParams.load(TABLE_FILE)
Observation, Action, Overview, Hint = (
    TABLE.spec.message(f"table.{n}") for n in ("Observation", "Action", "Overview", "Hint")
)
RPS_HERE = [
    "--environment",
    "environment_service.main:RockPaperScissors",
    "--actor",
    "agent_service.main:Random",
    "--actor",
    "agent_service.main:Heuristic",
]


class Table(ty.Environment):
    """Each player earns the number that it names. With no `ticks` it never ends."""

    competitive = True

    def reset(self, trial):
        self.trial, self.tick = trial, 0
        return ty.Step(self.observe())

    def step(self, actions):
        self.tick += 1
        rewards = {name: action.number for name, action in actions.items()}
        return ty.Step(self.observe(), rewards=rewards, done=self.tick == self.trial.config.ticks)

    def observe(self):
        players = [actor.name for actor in self.trial.actors if actor.actor_class == "player"]
        views = {name: Observation(tick=self.tick, secret=name) for name in players}
        return {actor.name: views.get(actor.name, Overview(players=players)) for actor in self.trial.actors}


class Orders(ty.Environment):
    """Takes any three actions. It has no rules, text view or legal actions."""

    def reset(self, trial):
        self.book = trial.spec.message("orders.Book")()
        return ty.Step({"trader": self.book})

    def step(self, actions):
        self.book.past.append(actions["trader"])
        return ty.Step({"trader": self.book}, done=len(self.book.past) == 3)


class Weather(ty.Environment):
    """Shows its config, and ends with the first plan that has no wind."""

    def reset(self, trial):
        self.seen = {"planner": trial.config}
        return ty.Step(self.seen)

    def step(self, actions):
        is_windy = actions["planner"].HasField("wind")
        return ty.Step(self.seen, rejected={"planner": "no wind today"} if is_windy else {}, done=not is_windy)


class One(ty.Actor):
    def act(self, turn):
        return Action(number=1)


class Hangs(ty.Actor):
    async def act(self, turn):
        await asyncio.Event().wait()


TIMEOUT = 20  # for a deadline that is meant to pass: far off in real time, and below the default of 60 s
CLOCKS = []


def skip_time(seconds=TIMEOUT + 1):
    """For the orchestrators in this process, this much time has passed."""
    for clock in CLOCKS:
        clock._now += seconds


async def overrun():
    while True:  # once is not enough: a clock may start only when a frame that is still on its way arrives
        skip_time()
        await asyncio.sleep(0.5)


class Overruns(ty.Actor):
    response_timeout = TIMEOUT

    def act(self, turn):
        return overrun()


def seat(params, name, **changes):
    actors = tuple(dataclasses.replace(a, **changes) if a.name == name else a for a in params.actors)
    return params.replace(actors=actors)


def with_judge(params, judge, name="judy"):
    return params.replace(actors=(*params.actors, ty.ActorParams(name=name, actor_class="judge", implementation=judge)))


async def play(client, params):
    trial = await client.start(params)
    return await trial.result(), await trial.history()


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def comparable(report):
    """An evaluation's JSON, without its timings and the ids of its tries, or how many of them were played now."""
    timings = {"seconds_per_move": None, "paused_seconds_per_move": None}
    tasks = [{**task, "agents": [{**row, "trials": None} for row in task["agents"]]} for task in report["by_task"]]
    agents = [{**agent, **timings} for agent in report["agents"]]
    return {**report, "agents": agents, "by_task": tasks, "played_now": None}


def without_restarts(report):
    """An evaluation's JSON, as if none of its games had been lost with a worker."""
    cleared = {key: [{**one, "no_result": 0} for one in report[key]] for key in ("agents", "pairings")}
    warnings = [warning for warning in report["warnings"] if "started again" not in warning]
    return {**report, **cleared, "no_result": [], "warnings": warnings}
