"""Writes a dataset to a file."""

import functools
import os
import tempfile
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, closing
from pathlib import Path
from typing import IO, Any

from trialyard.client.blocking import wait_for
from trialyard.client.client import Client
from trialyard.datasets.chat import as_chat, as_prompt_completion, examples_in
from trialyard.datasets.decisions import Decision, read_decisions
from trialyard.datasets.preferences import preference_rows
from trialyard.datasets.reading import read_trials
from trialyard.datasets.rollouts import rollout_rows
from trialyard.datasets.rows import as_line, as_row
from trialyard.datasets.selection import Selection
from trialyard.datasets.tuning_file import TuningFile
from trialyard.errors import DamagedTrialError, InputError, choose_from
from trialyard.replay.replayer import Replayer
from trialyard.runtime.connection import connection_to
from trialyard.store.location import Location
from trialyard.store.outputs import check_output, output_file

FORMATS = ("parquet", "jsonl", "chat", "prompt-completion", "preference", "rollouts", "minari")
_WITH_REWARDS = ("parquet", "jsonl", "rollouts", "minari")
_NO_MATCH = "no decision matches, so nothing was written: `trialyard trials list` shows what there is"
_NO_ROWS = {
    "rollouts": "no episode that a model played to its end matches, so nothing was written",
    "preference": "no prompt has a better and a worse reply, so nothing was written. Play with --rollouts and a "
    "temperature above 0, and `react:` with think=false; or review a game",
}
ARRAYS = ("lists", "bytes")


def export(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    run: str | None = None,
    game: str | None = None,
    actor: str | None = None,
    outcome: str | None = None,
    success: bool | None = None,
    properties: Mapping[str, str] | None = None,
    environment: str | None = None,
    store: Location = None,
    orchestrator: str | None = None,
    arrays: str = "lists",
    metadata: bool = False,
    forfeit_reward: float | None = None,
    reviews: bool = False,
) -> int:
    """Writes the decisions of the trials that have ended, and returns how many rows there are."""
    destination = Path(path)
    kind = format or destination.suffix.removeprefix(".").lower()
    if kind not in FORMATS:
        raise InputError(f"unknown format '{kind}'; {choose_from(kind, FORMATS)}")
    selection = Selection(
        run,
        game,
        actor,
        outcome,
        properties,
        success,
        forfeit_reward=forfeit_reward,
        checks_forfeits=kind in _WITH_REWARDS,
        reviews=reviews or kind == "preference",  # their pairs are what a review is exported for
    )
    check_output(destination)

    if arrays not in ARRAYS:
        raise InputError(f"arrays cannot be '{arrays}'; {choose_from(arrays, ARRAYS)}")
    if arrays != "lists" and kind != "parquet":
        raise InputError(f"only Parquet can hold arrays as {arrays}")
    if kind == "minari":
        from trialyard.datasets.episodes import read_episodes
        from trialyard.datasets.minari import write_minari

        with closing(read_episodes(selection, store, orchestrator)) as found:
            if not (steps := write_minari(destination, found)):
                raise InputError(_NO_MATCH)
        return steps

    async def write_rows(file: IO[bytes], client: Client, replayer: Replayer) -> int:
        if kind == "parquet":
            return await _write_parquet(file, read_decisions(client, selection), arrays)
        if kind == "jsonl":
            to_json = functools.partial(as_row, convert=lambda space, value: space.to_json(value))
            return await _write_lines(file, read_decisions(client, selection), to_json)
        if kind == "rollouts":
            return await _write_for_tuning(file, destination.parent, rollout_rows(client, selection), dict)
        if kind == "preference":
            pairs = preference_rows(client, selection, replayer, metadata=metadata)
            return await _write_for_tuning(file, destination.parent, pairs, dict)
        examples = read_trials(client, selection, functools.partial(examples_in, client, replayer))
        to_row = as_chat if kind == "chat" else as_prompt_completion
        return await _write_for_tuning(file, destination.parent, examples, functools.partial(to_row, metadata=metadata))

    async def write(client: Client, replayer: Replayer) -> int:
        with output_file(destination) as file:
            if not (count := await write_rows(file, client, replayer)):
                raise InputError(_NO_ROWS.get(kind, _NO_MATCH))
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


async def _write_parquet(file: IO[bytes], found: AsyncGenerator[Decision, None], arrays: str) -> int:
    from trialyard.datasets.parquet import ParquetWriter

    count = 0
    with closing(ParquetWriter(file, arrays_as_bytes=arrays == "bytes")) as writer:
        async with aclosing(found):
            async for decision in found:
                writer.add(decision)
                count += 1
        writer.flush()
    return count


async def _write_lines(
    file: IO[bytes], found: AsyncGenerator[Any, None], to_row: Callable[[Any], dict[str, Any]]
) -> int:
    count = 0
    async with aclosing(found):
        async for item in found:
            file.write(as_line(to_row(item)))
            count += 1
    return count


async def _write_for_tuning(
    file: IO[bytes], folder: Path, found: AsyncGenerator[Any, None], to_row: Callable[[Any], dict[str, Any]]
) -> int:
    # Beside the file, since the system's temporary folder may be in memory.
    with tempfile.TemporaryFile(dir=folder) as spool:
        rows = TuningFile(spool)
        async with aclosing(found):
            async for item in found:
                rows.add(to_row(item))
        rows.write_to(file)
    return len(rows)
