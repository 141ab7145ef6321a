"""Text views and renderings. Where a record has none, they come from playing it into its environment again."""

import asyncio
import re
from contextlib import aclosing

from trialyard import pb
from trialyard.client.client import Client
from trialyard.client.results import TrialInfo
from trialyard.errors import Error
from trialyard.replay.replayer import Replayer

_MOST_BYTES = 2**26
_MOST_SECONDS = 120


class Renderings:
    def __init__(self, client: Client, trial: TrialInfo, environment: str | None) -> None:
        self.problem = ""
        self._aids: dict[tuple[int, int], bytes] = {}
        self._reached = -1
        self._news = asyncio.Event()
        self._task = asyncio.create_task(self._draw(client, trial, environment))
        self._task.add_done_callback(lambda _: self._news.set())

    async def at(self, tick: int, seat: int) -> pb.Aids | None:
        while tick > self._reached and not self._task.done():
            self._news.clear()
            await self._news.wait()
        return pb.Aids.FromString(self._aids.get((tick, seat), b"")) if tick <= self._reached else None

    def close(self) -> None:
        self._task.cancel()

    async def _draw(self, client: Client, trial: TrialInfo, environment: str | None) -> None:
        size = 0

        def keep(step: pb.Step) -> None:
            nonlocal size
            for view in step.views:
                self._aids[step.tick, view.seat] = kept = view.aids.SerializeToString()
                size += len(kept) + 200
            self._reached = step.tick
            self._news.set()
            if size > _MOST_BYTES:
                raise Error(f"only the first {step.tick:,} ticks are drawn, to bound the memory")

        try:
            async with (
                asyncio.timeout(_MOST_SECONDS),
                Replayer(client, environment) as replayer,
                aclosing(replayer.replay(trial, pb.Uses(text=True, image=True), keep)) as parts,
            ):
                async for _ in parts:
                    pass
        except Error as error:
            self.problem = re.sub(r"[:.] (name it with )?--environment.*", "", str(error))  # which this command lacks
        except TimeoutError:
            self.problem = f"drawing was given up after {_MOST_SECONDS} s"
