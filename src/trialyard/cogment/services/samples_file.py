"""Moves trials between a datastore and a file in Cogment's own format, so that Cogment's exports can be read too.

The file is a mark, a header and the samples. Each message follows its length, in four bytes with the lowest first.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from google.protobuf.message import DecodeError, Message

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import is_header
from trialyard.cogment.handlers import versions
from trialyard.cogment.services.samples import NO_MORE_SAMPLES
from trialyard.errors import InputError, NotFoundError

_MARK = b"COGMENTTRIALS001"
_SAMPLES_PER_CALL = 100
Call = Callable[..., Any]
"""The function that calls a datastore's methods, as `connected` yields it."""


async def find_trials(call: Call, ids: Sequence[str]) -> Sequence[cog.StoredTrialInfo]:
    """Returns the datastore's trials with these ids. Raises NotFoundError if any of them is unknown."""
    reply: cog.RetrieveTrialsReply = await call("RetrieveTrials", cog.RetrieveTrialsRequest(trial_ids=ids))
    if unknown := set(ids) - {info.trial_id for info in reply.trial_infos}:
        raise NotFoundError(f"the datastore has no trial '{min(unknown)}'")
    return reply.trial_infos


async def export_trials(call: Call, ids: Sequence[str], file: IO[bytes]) -> int:
    """Writes trials to a file, and returns its size in bytes. Of a running trial, it writes the samples so far."""
    trials = await find_trials(call, ids)
    params = {info.trial_id: info.params for info in trials}
    header = cog.TrialSamplesFileHeader(version_info=versions(), export_timestamp=time.time_ns(), trial_params=params)
    size = file.write(_MARK + _framed(header))
    for info in trials:
        replies = call("RetrieveSamples", cog.RetrieveSamplesRequest(trial_ids=[info.trial_id]), timeout=None)
        for _ in range(info.samples_count):
            reply = await replies.read()
            size += file.write(_framed(reply.trial_sample))
        replies.cancel()  # for a running trial, the call would go on
    return size


async def import_trials(call: Call, file: IO[bytes], prefix: str, user_id: str) -> dict[str, int]:
    """Adds all of a file's trials to the datastore, or none, and returns each trial's count of samples.

    The trials' ids get the `prefix`, and their user is `user_id`.
    """
    has_mark = file.read(len(_MARK)) == _MARK
    header = next(_messages(file, cog.TrialSamplesFileHeader), None) if has_mark else None
    if not header:
        raise InputError("that is not a file of exported trials")
    counts = Counter({prefix + name: 0 for name in sorted(header.trial_params)})
    if not all(map(is_header, counts)):
        raise InputError("a trial id is printable ASCII, since it travels in headers")
    if counts:  # a request with no ids would find every trial
        reply = await call("RetrieveTrials", cog.RetrieveTrialsRequest(trial_ids=counts))
        if reply.trial_infos:
            raise InputError(f"the datastore has a trial '{reply.trial_infos[0].trial_id}' already: give a --prefix")
    try:
        for trial_id in counts:
            params = header.trial_params[trial_id.removeprefix(prefix)]
            request = cog.AddTrialRequest(user_id=user_id, trial_params=params)
            await call("AddTrial", request, {"trial-id": trial_id})
        samples = _messages(file, cog.StoredTrialSample)
        for name, its_samples in itertools.groupby(samples, lambda sample: str(sample.trial_id)):
            trial_id = prefix + name
            if trial_id not in counts:
                raise InputError(f"the file has samples of '{name}', and not its parameters")
            while batch := list(itertools.islice(its_samples, _SAMPLES_PER_CALL)):
                for sample in batch:
                    sample.trial_id = trial_id
                requests = [cog.AddSampleRequest(trial_sample=sample) for sample in batch]
                await call("AddSample", iter(requests), {"trial-id": trial_id})
                counts[trial_id] += len(requests)
        for trial_id in counts:
            await call("AddSample", iter([]), {"trial-id": trial_id, NO_MORE_SAMPLES: "true"})
    except BaseException:
        await call("DeleteTrials", cog.DeleteTrialsRequest(trial_ids=counts))
        raise
    return counts


def _framed(message: Message) -> bytes:
    """Returns a message as the file holds it: its length, and then its bytes."""
    data = message.SerializeToString()
    return len(data).to_bytes(4, "little") + data


def _messages(file: IO[bytes], kind: type[Message]) -> Iterator[Any]:
    """Yields the messages from the file's present position to its end, each read as this kind."""
    while length_bytes := file.read(4):
        size = int.from_bytes(length_bytes, "little")
        data = file.read(size)
        if len(length_bytes) < 4 or len(data) < size:
            raise InputError("the file is cut off, so nothing was imported")
        try:
            yield kind.FromString(data)
        except DecodeError:
            raise InputError("the file is damaged, so nothing was imported") from None
