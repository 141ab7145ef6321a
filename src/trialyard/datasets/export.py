"""Writes a dataset to a file that appears whole or not at all."""

import functools
import os
import uuid
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from pathlib import Path
from typing import IO, Any

from trialyard import pb
from trialyard.client.blocking import wait_for
from trialyard.client.client import Client, session_of
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.decisions import Decision, context_of, decisions_in, read_decisions
from trialyard.datasets.rows import as_chat, as_line, as_row, is_models_own
from trialyard.datasets.selection import Selection
from trialyard.errors import DamagedTrialError, Error, InputError, choose_from
from trialyard.exiting import unfinished_files
from trialyard.launch.connection import connection_to
from trialyard.launch.orchestrator import Store
from trialyard.replay.replayer import DivergenceError, Replayer
from trialyard.store.database import store_path

FORMATS = ("parquet", "jsonl", "chat", "minari")
_NO_MATCH = "no decision matches, so nothing was written: `trialyard trials list` shows what there is"
ARRAYS = ("lists", "bytes")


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
    arrays: str = "lists",
) -> int:
    """Writes the decisions of the trials that have ended, and returns how many rows there are."""
    destination, selection = Path(path), Selection(run, game, actor, outcome, properties)
    kind = format or destination.suffix.removeprefix(".").lower()
    if kind not in FORMATS:
        raise InputError(f"unknown format '{kind}'; {choose_from(kind, FORMATS)}")
    if destination.resolve() == store_path(store).resolve():
        raise InputError(f"{destination} is the store itself")

    if arrays not in ARRAYS:
        raise InputError(f"arrays cannot be '{arrays}'; {choose_from(arrays, ARRAYS)}")
    if arrays != "lists" and kind != "parquet":
        raise InputError(f"only Parquet can hold arrays as {arrays}")
    if kind == "minari":
        from trialyard.datasets.episodes import episodes
        from trialyard.datasets.minari import write_minari

        filters: Any = {"run": run, "game": game, "actor": actor, "outcome": outcome, "properties": properties}
        with closing(episodes(**filters, store=store, orchestrator=orchestrator)) as found:
            if not (steps := write_minari(destination, found)):
                raise InputError(_NO_MATCH)
        return steps

    async def write(client: Client, replayer: Replayer) -> int:
        with _whole(destination) as file:
            read = functools.partial(_with_text, client, replayer) if kind == "chat" else None
            async with aclosing(read_decisions(client, selection, read)) as found:
                count = await (
                    _write_parquet(file, found, arrays) if kind == "parquet" else _write_lines(file, found, kind)
                )
            if not count:
                raise InputError(_NO_MATCH)
        return count

    async def write_undamaged() -> int:
        async with (
            connection_to(orchestrator, store, must_exist=True) as client,
            Replayer(client, environment) as replayer,
        ):
            while True:  # the damage may show only after some of a trial's rows have been written
                known = len(selection.damaged)
                try:
                    return await write(client, replayer)
                except DamagedTrialError:
                    if len(selection.damaged) == known:
                        raise

    return wait_for(write_undamaged())


@contextmanager
def _whole(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished_files.add(partial)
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
        unfinished_files.discard(partial)
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


async def _write_parquet(file: IO[bytes], found: AsyncGenerator[Decision, None], arrays: str) -> int:
    from trialyard.datasets.parquet import ParquetWriter

    count = 0
    with closing(ParquetWriter(file, arrays_as_bytes=arrays == "bytes")) as writer:
        async for decision in found:
            writer.add(decision)
            count += 1
        writer.flush()
    return count


async def _write_lines(file: IO[bytes], found: AsyncGenerator[Decision, None], kind: str) -> int:
    count = 0
    async for decision in found:
        if row := as_chat(decision) if kind == "chat" else as_row(decision, lambda space, value: space.to_json(value)):
            file.write(as_line(row))
            count += 1
    return count


async def _with_text(
    client: Client, replayer: Replayer, trial: TrialResult, actors: list[ActorResult]
) -> AsyncGenerator[Decision, None]:
    """The record has text views only for seats that used them. For the others, the trial is replayed."""
    is_complete = True
    async with aclosing(decisions_in(session_of(client).record(trial.id), trial, actors)) as found:
        async for one in found:
            tick = context_of(one).tick
            has_aids = one.actor.name in tick.texts and tick.legal_actions
            is_complete &= bool(is_models_own(one) or has_aids)
    uses = pb.Uses(text=True, legal_actions=True)
    record = session_of(client).record(trial.id) if is_complete else replayer.replay(trial, uses)
    try:
        async with aclosing(decisions_in(record, trial, actors)) as found:
            async for decision in found:
                yield decision
    except DivergenceError as error:
        raise Error(f"the text views of trial '{trial.id}' cannot be made again, since {error}") from None
