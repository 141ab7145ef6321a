"""Feeds a record's seed, actions and messages to its environment, and compares what comes back."""

import json
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from typing import Any, Self

from trialyard import pb
from trialyard.client.client import Client
from trialyard.client.history import spec_of
from trialyard.client.results import TrialInfo
from trialyard.errors import ContractError, Error, InputError
from trialyard.replay.stage import Place, Stage, place_of
from trialyard.spec.space import Space
from trialyard.values import OUTCOMES
from trialyard.wire.api import RemoteApi


class DivergenceError(Error):
    def __init__(self, tick: int, difference: str) -> None:
        super().__init__(f"tick {tick} differs: {difference}")
        self.tick = tick


class Rehearsals:
    """Keeps the environments that it has used, for the next trial of the same game."""

    def __init__(self, client: Client, environment: str | None) -> None:
        self._client = client
        self._environment = environment
        self._stages: dict[tuple[Place, str], Stage] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def replay(
        self, trial: TrialInfo, uses: pb.Uses, on_step: Callable[[pb.Step], None] | None = None
    ) -> AsyncGenerator[pb.RecordPart, None]:
        """The record again, with the aids in `uses` computed for every seat. Raises DivergenceError."""
        async with aclosing(self._client._record(trial.id)) as parts:
            heading = await anext(parts)
            if not heading.HasField("spec"):
                raise InputError(f"trial '{trial.id}' never reached its environment, so there is nothing to replay")
            if trial._wire.unseeded:
                raise InputError(
                    f"trial '{trial.id}' cannot be verified or played again: its environment takes no seed, "
                    "as is so for every Cogment environment"
                )
            spec, params = spec_of(heading.spec.SerializeToString()), heading.params
            trusted = trial._wire.embedded and not isinstance(self._client._api, RemoteApi)
            key = place_of(params.environment, self._environment, trusted=trusted), spec._id
            if key not in self._stages:
                self._stages[key] = await self._stack.enter_async_context(Stage(key[0], spec))
            stage = self._stages[key]
            seats = [(actor.name, spec.actor_classes[actor.actor_class].observation_space) for actor in params.actors]
            yield heading
            await stage.start(trial._wire, params, uses)
            tick, due, chosen = 0, set[int](), dict[int, bytes]()
            async for part in parts:
                for entry in part.record.entries:
                    kind = entry.WhichOneof("kind")
                    if kind == "step":
                        fresh = await stage.answer()
                        if isinstance(fresh, pb.Failure):
                            raise DivergenceError(entry.step.tick, f"the environment now fails: {fresh.detail}")
                        _compare(entry.step, fresh, seats)
                        entry.step.CopyFrom(fresh)
                        if on_step:
                            on_step(fresh)
                        tick, due, chosen = fresh.tick, {view.seat for view in fresh.views if view.act}, {}
                    elif kind == "message" and not entry.receivers:
                        await stage.send(pb.Frame(message=entry.message))
                    elif kind == "absence" or (kind == "action" and not entry.action.HasField("unreadable")):
                        if kind == "action" or entry.absence.HasField("default_action"):
                            chosen[entry.seat] = (
                                entry.action.payload if kind == "action" else entry.absence.default_action
                            )
                        due.discard(entry.seat)
                        if not due and tick < trial.ticks:
                            actions = pb.Actions(
                                tick=tick, seats=sorted(chosen), payloads=[chosen[seat] for seat in sorted(chosen)]
                            )
                            await stage.send(pb.Frame(actions=actions))
                yield part
            await stage.send(pb.Frame(ending=pb.Ending(end=trial._wire.end, tick=tick)))


def _compare(recorded: pb.Step, fresh: pb.Step, seats: list[tuple[str, Space]]) -> None:
    if recorded == fresh:
        return
    before, now = _meaning(recorded, seats), _meaning(fresh, seats)
    for what in {**before, **now}:
        if before.get(what) != now.get(what):
            raise DivergenceError(
                recorded.tick, f"{what} was {_brief(before.get(what))} and is now {_brief(now.get(what))}"
            )


def _meaning(step: pb.Step, seats: list[tuple[str, Space]]) -> dict[str, Any]:
    """Decoded, since equal messages may differ as bytes. The info is left out: it may well hold timings."""
    meaning: dict[str, Any] = {}
    for view in step.views:
        name, space = seats[view.seat]
        if view.HasField("observation"):
            try:
                meaning[f"the observation of '{name}'"] = space.to_json(space.decode_strictly(view.observation))
            except ContractError:
                meaning[f"the observation of '{name}'"] = view.observation.hex()
        for what, value in (
            (f"the reward that came with it for '{name}'", view.reward),
            (f"whether '{name}' is asked to act", view.act),
            (f"the rejection of '{name}'", view.rejection),
            (f"whether '{name}' has finished", view.finished),
            (f"the outcome for '{name}'", OUTCOMES.get(view.outcome)),
        ):
            if value:
                meaning[what] = value
    return {**meaning, "done": step.done, "truncated": step.truncated}


def _brief(value: Any) -> str:
    text = "nothing" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 300 else text[:300] + "..."
