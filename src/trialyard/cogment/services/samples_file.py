"""Moves trials between a datastore and a file in Cogment's own format, so that Cogment's exports can be read too.

It is a mark, a header and the samples. Each message follows its length, in four bytes with the lowest first.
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
Call = Callable[..., Any]


async def find_trials(call: Call, ids: Sequence[str]) -> Sequence[cog.StoredTrialInfo]:
    found: Sequence[cog.StoredTrialInfo] = (
        await call("RetrieveTrials", cog.RetrieveTrialsRequest(trial_ids=ids))
    ).trial_infos
    if unknown := set(ids) - {info.trial_id for info in found}:
        raise NotFoundError(f"the datastore has no trial '{min(unknown)}'")
    return found


async def export_trials(call: Call, ids: Sequence[str], file: IO[bytes]) -> int:
    """Of a running trial, the samples that there are now. Returns how many bytes it wrote."""
    trials = await find_trials(call, ids)
    params = {info.trial_id: info.params for info in trials}
    header = cog.TrialSamplesFileHeader(version_info=versions(), export_timestamp=time.time_ns(), trial_params=params)
    size = file.write(_MARK + _framed(header))
    for info in trials:
        replies = call("RetrieveSamples", cog.RetrieveSamplesRequest(trial_ids=[info.trial_id]), timeout=None)
        for _ in range(info.samples_count):
            size += file.write(_framed((await replies.read()).trial_sample))
        replies.cancel()
    return size


async def import_trials(call: Call, file: IO[bytes], prefix: str, user_id: str) -> dict[str, int]:
    """All or none. Returns each one's count of samples."""
    if file.read(len(_MARK)) != _MARK or not (header := next(_messages(file, cog.TrialSamplesFileHeader), None)):
        raise InputError("that is not a file of exported trials")
    counts = Counter({prefix + name: 0 for name in sorted(header.trial_params)})
    if not all(map(is_header, counts)):
        raise InputError("a trial id is printable ASCII, since it travels in headers")
    if counts and (there := (await call("RetrieveTrials", cog.RetrieveTrialsRequest(trial_ids=counts))).trial_infos):
        raise InputError(f"the datastore has a trial '{there[0].trial_id}' already: give a --prefix")
    try:
        for trial_id in counts:
            request = cog.AddTrialRequest(user_id=user_id, trial_params=header.trial_params[trial_id[len(prefix) :]])
            await call("AddTrial", request, {"trial-id": trial_id})
        samples = _messages(file, cog.StoredTrialSample)
        for name, run in itertools.groupby(samples, lambda sample: str(sample.trial_id)):
            if (trial_id := prefix + name) not in counts:
                raise InputError(f"the file has samples of '{name}', and not its parameters")
            while requests := [cog.AddSampleRequest(trial_sample=sample) for sample in itertools.islice(run, 100)]:
                for one in requests:
                    one.trial_sample.trial_id = trial_id
                await call("AddSample", iter(requests), {"trial-id": trial_id})
                counts[trial_id] += len(requests)
        for trial_id in counts:
            await call("AddSample", iter([]), {"trial-id": trial_id, NO_MORE_SAMPLES: "true"})
    except BaseException:
        await call("DeleteTrials", cog.DeleteTrialsRequest(trial_ids=counts))
        raise
    return counts


def _framed(message: Message) -> bytes:
    return len(data := message.SerializeToString()).to_bytes(4, "little") + data


def _messages(file: IO[bytes], kind: type[Message]) -> Iterator[Any]:
    while start := file.read(4):
        if len(start) < 4 or len(data := file.read(size := int.from_bytes(start, "little"))) < size:
            raise InputError("the file is cut off, so nothing was imported")
        try:
            yield kind.FromString(data)
        except DecodeError:
            raise InputError("the file is damaged, so nothing was imported") from None
