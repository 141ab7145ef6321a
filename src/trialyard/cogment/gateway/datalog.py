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

_NO_ACTION = -2  # the tick_id of an action that was not given
_FIELDS = [field.name for field in cog.DatalogSample.DESCRIPTOR.fields]


def check_excluded(params: cog.DatalogParams) -> None:
    """Raises InputError if a datalog's `exclude_fields` names anything but a field of a sample."""
    for name in params.exclude_fields:
        if name.lower() not in _FIELDS:
            raise InputError(f"the datalog cannot exclude '{name}'; {choose_from(name, _FIELDS)}")


class Datalog:
    """A trial's call to a datalog. Samples stay open for a few ticks, so that a late reward can join its tick.

    Attributes:
        sample: The sample of the present tick, to which the trial's adapter adds actions, messages and events.
    """

    def __init__(self, info: CogmentTrialInfo) -> None:
        self._info = info
        self._stream = ParticipantStream()
        self._open: dict[int, cog.DatalogSample] = {}  # the samples not sent yet, by tick
        self._begin(0)
        self._stream.send(cog.RunTrialDatalogInput(trial_params=info.params))

    async def run(self, address: str, security: Security) -> None:
        """Makes the call, and sends samples until the trial ends. If the datalog fails, the trial goes on."""
        async with dial(address, security) as channel:
            method = stub(channel, "DatalogSP", "RunTrialDatalog")
            headers = [*self._info.metadata, *call_metadata(security)]
            try:
                await self._stream.dial(method, headers, on_output=lambda _: None)
            except (grpc.aio.AioRpcError, StreamLostError) as error:
                why = explain(error) if isinstance(error, grpc.aio.AioRpcError) else error
                log.warning("Trial '%s' goes on without its datalog at %s: %s", self._info.id, address, why)
            except asyncio.CancelledError:
                log.warning("Stopping before the datalog at %s has taken all of trial '%s'", address, self._info.id)
                raise

    def observe(self, tick: int, observations: cog.ObservationSet) -> None:
        """Begins a tick's sample with its observations. The sample of tick 0 has been open from the start."""
        if tick:
            self.sample.info.state = self._info.state
            self._begin(tick)
        self.sample.observations.CopyFrom(observations)

    def reward(self, tick: int, reward: cog.Reward) -> None:
        """Adds a reward to its tick's sample. If that sample has been sent, the reward gets a sample of its own."""
        if tick in self._open:
            self._open[tick].rewards.append(reward)
        else:
            info = cog.SampleInfo(tick_id=tick, timestamp=time.time_ns(), state=self._info.state, out_of_sync=True)
            self._send(cog.DatalogSample(info=info, rewards=[reward]))

    def send_due(self) -> None:
        """Sends the oldest samples, until fewer than `nb_buffered_ticks` are open. That counts as at least 2."""
        while len(self._open) >= max(self._info.params.nb_buffered_ticks, 2):
            oldest_tick = next(iter(self._open))
            self._send(self._open.pop(oldest_tick))

    def finish(self) -> None:
        """Marks the last sample as the trial's end, sends all the open samples, and closes the stream."""
        self.sample.info.state = cog.ENDED
        for sample in self._open.values():
            self._send(sample)
        self._open.clear()
        self._stream.close()

    def _begin(self, tick: int) -> None:
        self.sample = cog.DatalogSample(
            info=cog.SampleInfo(tick_id=tick, timestamp=time.time_ns()),
            actions=[cog.Action(tick_id=_NO_ACTION) for _ in self._info.params.actors],
        )
        self._open[tick] = self.sample

    def _send(self, sample: cog.DatalogSample) -> None:
        sample.default_actors.sort()
        sample.unavailable_actors.sort()
        for name in self._info.params.datalog.exclude_fields:
            sample.ClearField(name.lower())
        self._stream.send(cog.RunTrialDatalogInput(sample=sample))
