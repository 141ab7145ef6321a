"""Exports a dataset. The table `FORMATS`, at the end, has each format's writer."""

import functools
import os
import tempfile
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from trialyard.client.blocking import wait_for
from trialyard.client.client import Client
from trialyard.datasets.chat import as_chat, as_prompt_completion, examples_in
from trialyard.datasets.decisions import read_decisions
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

ARRAYS = ("lists", "bytes")
_NO_MATCH = "no decision matches, so nothing was written: `trialyard trials list` shows what there is"
_NO_ROLLOUTS = "no episode that a model played to its end matches, so nothing was written"
_NO_PAIRS = (
    "no prompt has a better and a worse reply, so nothing was written. Play with --rollouts and a "
    "temperature above 0, and `react:` with think=false; or review a game"
)


@dataclass(frozen=True, kw_only=True)
class _Export:
    """The arguments of one export, as a format's writer gets them."""

    destination: Path
    selection: Selection
    store: Location
    orchestrator: str | None
    environment: str | None
    arrays: str
    metadata: bool


@dataclass(frozen=True)
class _Format:
    """A format that can be exported."""

    write: Callable[[_Export], int]
    """The function that writes an export whole or not at all, and returns the number of rows."""
    has_rewards: bool = False
    """Whether learners take rewards from it. It is then refused if giving up has earned more than playing on."""
    has_reviews: bool = False
    """Whether it always takes in the forks of reviews."""


_RowWriter = Callable[[_Export, IO[bytes], Client, Replayer], Awaitable[int]]
"""A function that writes an export's rows to an open file, and returns how many there are."""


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
    """Writes the trials that have ended to a file, which appears whole or not at all.

    A trial must match all the filters that are given. By default none is. Of an evaluation, only the games that its
    report counts are written.

    Args:
        path: The file to write. For "minari", it is a new folder.
        format: "parquet" or "jsonl", with a row for each decision; "chat", "prompt-completion", "preference" or
            "rollouts", for tuning a language model; or "minari", with episodes for offline learning. The default is the
            extension of `path`.
        run: The name of the evaluation whose trials to write.
        game: The game's name, as `trialyard trials list` shows it.
        actor: The label, or else the implementation or name, of the seats to write.
        outcome: "win", "draw" or "loss", to write only the seats with that outcome.
        success: True or False, to write only the seats that succeeded or that failed, as an evaluation counts them.
        properties: The properties that a trial must have.
        environment: The environment in which to replay a trial whose record lacks the text views that a conversation
            needs. By default the recorded one is looked for.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to read from, in place of a store.
        arrays: How Parquet holds NumPy arrays: as nested "lists", the default, or as "bytes", which is many times
            faster for images.
        metadata: Whether conversations and pairs get columns for their trial, reward and outcome. The default is False.
        forfeit_reward: What to add to the last reward of a seat that gave up or failed, in trials that did not say what
            that earns. By default nothing is added.
        reviews: Whether to write the forks of reviews too. The default is False, but "preference" always has them.

    Returns:
        The number of rows that were written. For "minari", that is the number of steps.

    Raises:
        InputError: If an argument is invalid, nothing matches, a value cannot be written exactly, or the rewards would
            teach a learner to give up.
        NotFoundError: If one of the trials is deleted during the export.
    """
    destination = Path(path)
    name = format or destination.suffix.removeprefix(".").lower()
    if not isinstance(name, str) or name not in FORMATS:
        raise InputError(f"unknown format '{name}'; {choose_from(name, FORMATS)}")
    chosen = FORMATS[name]
    selection = Selection(
        run=run,
        game=game,
        actor=actor,
        outcome=outcome,
        properties=properties,
        success=success,
        forfeit_reward=forfeit_reward,
        checks_forfeits=chosen.has_rewards,
        reviews=reviews or chosen.has_reviews,
    )
    check_output(destination)
    if arrays not in ARRAYS:
        raise InputError(f"arrays cannot be '{arrays}'; {choose_from(arrays, ARRAYS)}")
    if arrays != "lists" and name != "parquet":
        raise InputError(f"only Parquet can hold arrays as {arrays}")
    job = _Export(
        destination=destination,
        selection=selection,
        store=store,
        orchestrator=orchestrator,
        environment=environment,
        arrays=arrays,
        metadata=metadata,
    )
    return chosen.write(job)


def _as_file(write_rows: _RowWriter, if_empty: str = _NO_MATCH) -> Callable[[_Export], int]:
    """Returns the writer of a format that is one file. With no rows, it raises InputError with the text `if_empty`."""
    return lambda job: wait_for(_write_file(job, write_rows, if_empty))


async def _write_file(job: _Export, write_rows: _RowWriter, if_empty: str) -> int:
    """Writes an export's file, and starts again without any trial that turns out to be damaged."""
    async with (
        connection_to(job.orchestrator, job.store, must_exist=True) as client,
        Replayer(client, job.environment) as replayer,
    ):
        while True:  # the damage may show only after some of a trial's rows have been written
            known_damaged = len(job.selection.damaged)
            try:
                with output_file(job.destination) as file:
                    count = await write_rows(job, file, client, replayer)
                    if not count:
                        raise InputError(if_empty)
                return count
            except DamagedTrialError:
                if len(job.selection.damaged) == known_damaged:
                    raise


async def _write_parquet(job: _Export, file: IO[bytes], client: Client, _replayer: Replayer) -> int:
    from trialyard.datasets.parquet import ParquetWriter  # this needs an extra

    count = 0
    with closing(ParquetWriter(file, arrays_as_bytes=job.arrays == "bytes")) as writer:
        async with aclosing(read_decisions(client, job.selection)) as decisions:
            async for decision in decisions:
                writer.add(decision)
                count += 1
        writer.flush()
    return count


async def _write_jsonl(job: _Export, file: IO[bytes], client: Client, _replayer: Replayer) -> int:
    to_row = functools.partial(as_row, convert=lambda space, value: space.to_json(value))
    count = 0
    async with aclosing(read_decisions(client, job.selection)) as decisions:
        async for decision in decisions:
            file.write(as_line(to_row(decision)))
            count += 1
    return count


async def _write_chat(job: _Export, file: IO[bytes], client: Client, replayer: Replayer) -> int:
    examples = read_trials(client, job.selection, functools.partial(examples_in, client, replayer))
    return await _write_for_tuning(job, file, examples, functools.partial(as_chat, metadata=job.metadata))


async def _write_prompt_completion(job: _Export, file: IO[bytes], client: Client, replayer: Replayer) -> int:
    examples = read_trials(client, job.selection, functools.partial(examples_in, client, replayer))
    return await _write_for_tuning(job, file, examples, functools.partial(as_prompt_completion, metadata=job.metadata))


async def _write_preference(job: _Export, file: IO[bytes], client: Client, replayer: Replayer) -> int:
    return await _write_for_tuning(job, file, preference_rows(client, job.selection, replayer, metadata=job.metadata))


async def _write_rollouts(job: _Export, file: IO[bytes], client: Client, _replayer: Replayer) -> int:
    return await _write_for_tuning(job, file, rollout_rows(client, job.selection))


async def _write_for_tuning(
    job: _Export, file: IO[bytes], items: AsyncGenerator[Any, None], to_row: Callable[[Any], dict[str, Any]] = dict
) -> int:
    """Writes a row for each item, as JSON Lines that Hugging Face's `load_dataset` reads back as they are."""
    # The rows wait beside the file, since the system's temporary folder may be in memory.
    with tempfile.TemporaryFile(dir=job.destination.parent) as spool:
        rows = TuningFile(spool)
        async with aclosing(items):
            async for item in items:
                rows.add(to_row(item))
        rows.write_to(file)
    return len(rows)


def _write_minari(job: _Export) -> int:
    """Writes episodes to a folder, and returns the number of their steps."""
    # These need extras.
    from trialyard.datasets.episodes import read_episodes
    from trialyard.datasets.minari import write_minari

    with closing(read_episodes(job.selection, job.store, job.orchestrator)) as episodes:
        steps = write_minari(job.destination, episodes)
    if not steps:
        raise InputError(_NO_MATCH)
    return steps


FORMATS = {
    "parquet": _Format(_as_file(_write_parquet), has_rewards=True),
    "jsonl": _Format(_as_file(_write_jsonl), has_rewards=True),
    "chat": _Format(_as_file(_write_chat)),
    "prompt-completion": _Format(_as_file(_write_prompt_completion)),
    # The pairs of its forks are what a review is exported for.
    "preference": _Format(_as_file(_write_preference, _NO_PAIRS), has_reviews=True),
    "rollouts": _Format(_as_file(_write_rollouts, _NO_ROLLOUTS), has_rewards=True),
    "minari": _Format(_write_minari, has_rewards=True),
}
