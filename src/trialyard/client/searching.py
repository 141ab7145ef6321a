"""Searches the transcripts of stored trials for a text, a few trials at a time."""

import json
import re
import unicodedata
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import NamedTuple

from trialyard import pb
from trialyard.client.history import Parts, read_ticks
from trialyard.client.results import TrialInfo, ends_in, wire_of
from trialyard.client.session import ClientSession
from trialyard.client.transcripts import passages_in
from trialyard.errors import DamagedTrialError, InputError, NotFoundError, brief

TRIALS_AT_ONCE = 50
_AROUND = 40  # characters that are shown on each side of a match
_DEEPEST = 3  # levels of JSON within JSON's strings, such as a call's argument that holds a file
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Found(NamedTuple):
    """The first place in a transcript that has the text."""

    tick: int
    actor: str | None
    """The name of the seat or of the sender. It is None for the end of a trial that no seat brought about."""
    part: str
    """What the text is in, such as "observation" or "reasoning"."""
    excerpt: str


class Search:
    """A search for a literal text, in any letter case, and whether its accents are composed or not."""

    def __init__(self, session: ClientSession, text: str) -> None:
        if not isinstance(text, str):
            raise InputError(f"grep is the text to search for, not {brief(text)}")
        if not text:
            raise InputError("the text to search for is empty")
        self._session = session
        self._wanted = unicodedata.normalize("NFC", text).casefold()

    async def among(self, trials: AsyncGenerator[TrialInfo, None]) -> AsyncGenerator[tuple[TrialInfo, Found], None]:
        """Yields each of these trials whose transcript has the text, with the first place that has it."""
        waiting: list[TrialInfo] = []
        while True:
            while len(waiting) < TRIALS_AT_ONCE and (trial := await anext(trials, None)):
                if not wire_of(trial).result_only:
                    waiting.append(trial)
            if not waiting:
                return
            # The reply may cover only the first of these trials. A record that must be read in parts is left empty.
            reply = await self._session.api.call("ReadRecords", pb.TrialIds(ids=[trial.id for trial in waiting]))
            for trial, whole in zip(waiting, reply.records, strict=False):
                is_whole = whole.HasField("params")
                record = _as_parts(whole, reply.specs[whole.spec]) if is_whole else self._session.record(trial.id)
                if found := await self._first_in(trial, record):
                    yield trial, found
            del waiting[: len(reply.records)]

    async def _first_in(self, trial: TrialInfo, record: Parts) -> Found | None:
        try:
            async with aclosing(read_ticks(record)) as ticks:
                async for tick in ticks:
                    for actor, part, text in passages_in(tick):
                        if excerpt := self._excerpt(text):
                            return Found(tick.tick, actor, part, excerpt)
        except DamagedTrialError:
            self._session.report_damage(trial.id)
            return None
        except NotFoundError:  # it has been deleted since it was listed
            return None
        for end in ends_in(trial):
            if excerpt := self._excerpt(end.detail):
                return Found(trial.ticks, end.actor, "end", excerpt)
        return None

    def _excerpt(self, text: str) -> str | None:
        """Returns the first match in a text with the words around it, or None if there is none."""
        for reading in _readings(text):
            start = reading.casefold().find(self._wanted)
            if start < 0:
                continue
            start = _before_folding(reading, start)
            first = max(start - _AROUND, 0)
            last = start + len(self._wanted) + _AROUND
            return ("..." if first else "") + reading[first:last] + ("..." if last < len(reading) else "")
        return None


def _readings(text: str) -> Iterator[str]:
    """Yields a text as it is, and then with JSON's escapes undone, since a tool's output or a call may be JSON."""
    yield unicodedata.normalize("NFC", text)
    for _ in range(_DEEPEST):
        text, count = _ESCAPES.subn(lambda escapes: json.loads(f'"{escapes[0]}"'), text)
        if not count:
            return
        yield unicodedata.normalize("NFC", text)


def _before_folding(text: str, place: int) -> int:
    """Returns the place in a text that has moved to `place` by folding its case, which makes some letters two."""
    if len(text[:place].casefold()) == place:
        return place
    for index, letter in enumerate(text):
        place -= len(letter.casefold())
        if place < 0:
            return index
    return len(text)


async def _as_parts(whole: pb.WholeRecord, spec: pb.Spec) -> Parts:
    yield pb.RecordPart(params=whole.params, spec=spec)
    yield pb.RecordPart(record=whole.record)
