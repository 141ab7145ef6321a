"""Sends a trial to a Cogment datalog, a sample for each tick."""

import asyncio
import logging
import time

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import ParticipantStream, dial, stub
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.errors import InputError, choose_from
from trialyard.wire.channel import StreamLostError, explain
from trialyard.wire.security import Security, call_metadata

log = logging.getLogger("trialyard.cogment")

_NO_ACTION = -2
_FIELDS = [field.name for field in cog.DatalogSample.DESCRIPTOR.fields]


def check_excluded(params: cog.DatalogParams) -> None:
    for name in params.exclude_fields:
        if name.lower() not in _FIELDS:
            raise InputError(f"the datalog cannot exclude '{name}'; {choose_from(name, _FIELDS)}")


class Datalog:
    """Samples stay open for a few ticks, so that a late reward can join its own."""

    def __init__(self, info: CogmentTrialInfo) -> None:
        self._listing = info
        self._conversation = ParticipantStream()
        self._open: dict[int, cog.DatalogSample] = {}
        self._begin(0)
        self._conversation.send(cog.RunTrialDatalogInput(trial_params=info.params))

    async def run(self, address: str, security: Security) -> None:
        async with dial(address, security) as channel:
            method = stub(channel, "DatalogSP", "RunTrialDatalog")
            try:
                await self._conversation.dial(
                    method, [*self._listing.metadata, *call_metadata(security)], lambda _: None
                )
            except (grpc.aio.AioRpcError, StreamLostError) as error:
                why = explain(error) if isinstance(error, grpc.aio.AioRpcError) else error
                log.warning("Trial '%s' goes on without its datalog at %s: %s", self._listing.id, address, why)
            except asyncio.CancelledError:
                log.warning("Stopping before the datalog at %s has taken all of trial '%s'", address, self._listing.id)
                raise

    def observe(self, tick: int, observations: cog.ObservationSet) -> None:
        if tick:
            self.sample.info.state = self._listing.state
            self._begin(tick)
        self.sample.observations.CopyFrom(observations)

    def reward(self, tick: int, reward: cog.Reward) -> None:
        if tick in self._open:
            self._open[tick].rewards.append(reward)
        else:
            info = cog.SampleInfo(tick_id=tick, timestamp=time.time_ns(), state=self._listing.state, out_of_sync=True)
            self._send(cog.DatalogSample(info=info, rewards=[reward]))

    def send_due(self) -> None:
        while len(self._open) >= max(self._listing.params.nb_buffered_ticks, 2):
            self._send(self._open.pop(next(iter(self._open))))

    def finish(self) -> None:
        self.sample.info.state = cog.ENDED
        for sample in self._open.values():
            self._send(sample)
        self._open.clear()
        self._conversation.close()

    def _begin(self, tick: int) -> None:
        self.sample = self._open[tick] = cog.DatalogSample(
            info=cog.SampleInfo(tick_id=tick, timestamp=time.time_ns()),
            actions=[cog.Action(tick_id=_NO_ACTION) for _ in self._listing.params.actors],
        )

    def _send(self, sample: cog.DatalogSample) -> None:
        sample.default_actors.sort()
        sample.unavailable_actors.sort()
        for name in self._listing.params.datalog.exclude_fields:
            sample.ClearField(name.lower())
        self._conversation.send(cog.RunTrialDatalogInput(sample=sample))
