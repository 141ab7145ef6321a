"""Writes a dataset to a file that appears whole or not at all."""

import os
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from pathlib import Path
from typing import IO

from trialyard import pb
from trialyard.client.blocking import wait_for
from trialyard.client.client import Client
from trialyard.client.history import read_ticks
from trialyard.datasets.decisions import Decision, Selection, decisions_in, read_decisions
from trialyard.datasets.rows import as_chat, as_line, as_row, is_models_own
from trialyard.errors import Error, InputError, choose_from
from trialyard.launch.connection import connection_to
from trialyard.launch.orchestrator import Store
from trialyard.replay.rehearsal import DivergenceError, Rehearsals
from trialyard.store.database import store_path

FORMATS = ("parquet", "jsonl", "chat")


def export(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    properties: Mapping[str, str] | None = None,
    environment: str | None = None,
    store: Store = None,
    orchestrator: str | None = None,
) -> int:
    """Writes the decisions of the trials that have ended, and returns how many rows there are."""
    destination, selection = Path(path), Selection(run, game, actor, outcome, properties)
    kind = format or destination.suffix.removeprefix(".").lower()
    if kind not in FORMATS:
        raise InputError(f"unknown format '{kind}'; {choose_from(kind, FORMATS)}")
    if destination.resolve() == store_path(store).resolve():
        raise InputError(f"{destination} is the store itself")

    async def write() -> int:
        async with connection_to(orchestrator, store, must_exist=True) as client:
            with _whole(destination) as file:
                found = (
                    _with_text(client, selection, environment) if kind == "chat" else read_decisions(client, selection)
                )
                async with aclosing(found):
                    count = await (
                        _write_parquet(file, found) if kind == "parquet" else _write_lines(file, found, kind)
                    )
                if not count:
                    raise InputError(
                        "no decision matches, so nothing was written: `trialyard trials list` shows what there is"
                    )
        return count

    return wait_for(write())


@contextmanager
def _whole(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


async def _write_parquet(file: IO[bytes], found: AsyncGenerator[Decision, None]) -> int:
    from trialyard.datasets.parquet import ParquetWriter

    count = 0
    with closing(ParquetWriter(file)) as writer:
        async for decision in found:
            writer.add(decision)
            count += 1
    return count


async def _write_lines(file: IO[bytes], found: AsyncGenerator[Decision, None], kind: str) -> int:
    count = 0
    async for decision in found:
        if row := as_chat(decision) if kind == "chat" else as_row(decision, lambda space, value: space.to_json(value)):
            file.write(as_line(row))
            count += 1
    return count


async def _with_text(client: Client, selection: Selection, environment: str | None) -> AsyncGenerator[Decision, None]:
    """The record has text views only for seats that used them. For the others, the trial is replayed."""
    async with Rehearsals(client, environment) as rehearsals, aclosing(selection.trials(client)) as trials:
        async for trial, actors in trials:
            async with aclosing(
                decisions_in(read_ticks(client._record(trial.id), promptly=True), trial, actors)
            ) as found:
                complete = all(
                    [
                        is_models_own(d) or (d._tick and d.actor.name in d._tick.texts and d._tick.legal_actions)
                        async for d in found
                    ]
                )
            record = (
                client._record(trial.id)
                if complete
                else rehearsals.replay(trial, pb.Uses(text=True, legal_actions=True))
            )
            try:
                async with aclosing(decisions_in(read_ticks(record, promptly=True), trial, actors)) as found:
                    async for decision in found:
                        yield decision
            except DivergenceError as error:
                raise Error(f"the text views of trial '{trial.id}' cannot be made again, since {error}") from None
