"""Finds a recorded trial's environment, and talks to it as an orchestrator would."""

import asyncio
import itertools
import json
from collections import deque
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from trialyard import pb
from trialyard.core.params import DIALLED
from trialyard.core.participants import DEFAULT_RESPONSE_TIMEOUT
from trialyard.errors import InputError, UnreachableError
from trialyard.launch.names import ENVIRONMENT_PREFIXES, ENVIRONMENTS, find_factory
from trialyard.launch.targets import pick
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.service.server import Service
from trialyard.spec.document import plain
from trialyard.spec.notation import LOCAL, parse_who
from trialyard.spec.spec import Spec
from trialyard.wire.api import dial_service
from trialyard.wire.parcel import Parcel
from trialyard.wire.stream import Pipe, Stream, StreamLostError

Place = tuple[str, str, str]
"""An endpoint, an implementation, and its options as JSON."""


def place_of(recorded: pb.ParticipantParams, given: str | None, *, trusted: bool) -> Place:
    """A record's own word is taken for code only if it never crossed a network, and the code is in this folder."""
    if given:
        who = parse_who(given)
        if who.endpoint != LOCAL and not who.endpoint.startswith(DIALLED):
            raise InputError("to be replayed into, an environment must run here or at grpc://HOST:PORT")
        return who.endpoint, who.implementation, json.dumps(plain(who.options))
    name, options = recorded.implementation, recorded.options or "{}"
    if recorded.endpoint.startswith(DIALLED):
        return recorded.endpoint, name, "{}"
    prefix, _, rest = name.partition(":")
    code = rest if prefix in ENVIRONMENT_PREFIXES else name
    if name in ENVIRONMENTS or (prefix in ENVIRONMENT_PREFIXES and ":" not in code and (trusted or options == "{}")):
        return LOCAL, name, options
    module = code.partition(":")[0].removesuffix(".py").replace(".", "/").lstrip("/")
    if trusted and ":" in code and Path(f"{module}.py").is_file():
        return LOCAL, name, options
    raise InputError(f"the environment '{name}' cannot be found from the record alone: name it with --environment")


class Stage:
    """A stream to one environment, on which trials are replayed one at a time."""

    def __init__(self, place: Place, spec: Spec) -> None:
        self._place = place
        self._spec = spec
        self._slots = itertools.count(1)
        self._frames: deque[pb.Frame] = deque()
        self._slot = 0

    async def __aenter__(self) -> Self:
        endpoint, name, options = self._place
        async with AsyncExitStack() as stack:
            if endpoint == LOCAL:
                factory = find_factory(name, json.loads(options), is_environment=True)
                service = await stack.enter_async_context(Service(self._spec, environments={name: factory}))
                self._stream: Stream
                self._stream, theirs = Pipe.pair()
                task = asyncio.create_task(service._converse(theirs))
                stack.callback(theirs.close)
            else:
                opened: asyncio.Future[Stream] = asyncio.get_running_loop().create_future()

                async def hold(stream: Stream) -> str:
                    opened.set_result(stream)
                    return await asyncio.Future[str]()

                task = asyncio.create_task(
                    dial_service(endpoint.removeprefix(DIALLED), hold, Endpoints.load().security_for(endpoint))
                )
                stack.push_async_callback(_cancel, task)
                self._stream = await opened
            self._task = task
            offered = pick(name, (await self._next()).hello.environments, endpoint)
            if mismatch := self._spec._mismatch(Spec(offered.spec)):
                raise InputError(f"the record's spaces are not those of the environment '{offered.name}': {mismatch}")
            self._name = offered.name
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def start(self, trial: pb.TrialInfo, params: pb.TrialParams, uses: pb.Uses) -> None:
        self._slot = next(self._slots)
        seats = [pb.SeatName(name=actor.name, actor_class=actor.actor_class) for actor in params.actors]
        start = pb.Start(
            trial_id=trial.id, implementation=self._name, name=params.environment.name, seats=seats, seed=trial.seed,
            uses=[uses] * len(seats), config=params.environment.config, trial_config=params.trial_config,
        )  # fmt: skip
        await self.send(pb.Frame(start=start))

    async def send(self, frame: pb.Frame) -> None:
        frame.slot = self._slot
        try:
            await self._stream.write(Parcel(pb.Batch(frames=[frame])))
        except StreamLostError as error:
            raise UnreachableError(f"the environment at {self._place[0]} was lost: {error}") from None

    async def answer(self) -> pb.Step | pb.Failure:
        while True:
            frame = await self._next()
            if frame.slot == self._slot and frame.WhichOneof("kind") in ("step", "failure"):
                return frame.step if frame.HasField("step") else frame.failure

    async def _next(self) -> pb.Frame:
        try:
            async with asyncio.timeout(DEFAULT_RESPONSE_TIMEOUT):
                while not self._frames:
                    self._frames.extend((await self._stream.read()).frames)
        except (StreamLostError, TimeoutError) as error:
            why = str(error) or f"no answer within {DEFAULT_RESPONSE_TIMEOUT:g} s"
            raise UnreachableError(
                f"cannot reach the environment at {self._place[0]}: {why}. --environment names another"
            ) from None
        return self._frames.popleft()


async def _cancel(task: asyncio.Task[str]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
