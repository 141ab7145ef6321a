"""Writes to the store, one transaction a call. Every call blocks: keep it off the event loop."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trialyard import pb
from trialyard.errors import NotFoundError
from trialyard.store.database import conditions_of, explained, open_database, transaction, with_rows
from trialyard.store.owners import Owner, died_at, forget


@dataclass(frozen=True, slots=True)
class NewTrial:
    id: str
    params: bytes
    info: bytes
    properties: list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Orphan:
    number: int
    params: pb.TrialParams
    info: pb.TrialInfo
    spec: bytes | None
    record: bytes


@dataclass
class Changes:
    specs: list[tuple[str, bytes]] = field(default_factory=list)
    parts: list[tuple[int, bytes]] = field(default_factory=list)
    trials: dict[int, tuple[int, int, int, str | None, bytes]] = field(default_factory=dict)
    """By number: the number, state, end reason, spec id and info."""


class Writer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection = open_database(path)
        with explained(path):
            self._owner = Owner(path)

    def close(self, *, leaves_trials: bool = False) -> None:
        self._connection.close()
        self._owner.release(leaves_trials=leaves_trials)

    def beat(self) -> None:
        self._owner.beat()

    def add(self, trials: Sequence[NewTrial], check_repeat: Callable[[NewTrial, bytes], None]) -> list[int | None]:
        """Returns each trial's number, or None if its id was there. `check_repeat` may then refuse them all."""
        with explained(self._path), transaction(self._connection):
            query = "SELECT id, params FROM trials WHERE id IN (VALUES {rows})"
            stored = dict(with_rows(self._connection, query, [(trial.id,) for trial in trials]))
            number = self._one("SELECT max(seq) FROM sqlite_sequence WHERE name = 'trials'")
            revision = self._next_revision()
            numbers: list[int | None] = []
            rows, properties = [], []
            for trial in trials:
                if trial.id in stored:
                    check_repeat(trial, stored[trial.id])
                    numbers.append(None)
                    continue
                stored[trial.id] = trial.params
                number += 1
                numbers.append(number)
                rows.append(
                    (
                        number,
                        trial.id,
                        self._owner.id,
                        revision,
                        pb.TRIAL_STATE_PENDING,
                        0,
                        None,
                        trial.params,
                        trial.info,
                    )
                )
                properties += [(key, value, number) for key, value in trial.properties]
            with_rows(self._connection, "INSERT INTO trials VALUES {rows}", rows)
            with_rows(self._connection, "INSERT INTO properties VALUES {rows}", properties)
            return numbers

    def write(self, changes: Changes) -> None:
        with explained(self._path), transaction(self._connection):
            self._apply(changes)

    def amend(self, trial_id: str, change: Callable[[pb.TrialInfo], pb.Entry]) -> None:
        """Adds to the record of a stored trial. `change` may also edit its info."""
        with explained(self._path), transaction(self._connection):
            row = self._connection.execute("SELECT number, info FROM trials WHERE id = ?", [trial_id]).fetchone()
            if row is None:
                raise NotFoundError(f"there is no trial '{trial_id}'")
            info = pb.TrialInfo.FromString(row[1])
            self._apply(Changes(parts=[(row[0], pb.Record(entries=[change(info)]).SerializeToString())]))
            self._connection.execute("UPDATE trials SET info = ? WHERE number = ?", [info.SerializeToString(), row[0]])

    def delete(self, request: pb.DeleteTrialsRequest) -> int:
        run = self._connection.execute
        condition, values = conditions_of(request.filter)
        with explained(self._path):
            with transaction(self._connection):
                run("CREATE TEMP TABLE doomed (number INTEGER PRIMARY KEY)")
                choose = f"INSERT OR IGNORE INTO doomed SELECT number FROM trials WHERE state = 3 AND {condition}"
                if request.ids:
                    self._connection.executemany(f"{choose} AND id = ?", [[*values, one] for one in request.ids])
                else:
                    run(choose, values)
                for table in ("parts", "properties"):
                    run(f"DELETE FROM {table} WHERE trial IN doomed")
                count = run("DELETE FROM trials WHERE number IN doomed").rowcount
                run("DROP TABLE doomed")
            self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
        return count

    def absorb(self, other: Path) -> None:
        """Copies the ended trials of another store that this one does not have: all of them, or none."""
        run = self._connection.execute
        with explained(self._path):
            run("ATTACH ? AS other", [str(other)])
            try:
                with transaction(self._connection):
                    shift = self._one("SELECT max(seq) FROM main.sqlite_sequence WHERE name = 'trials'")
                    run(
                        """INSERT INTO main.trials SELECT number + ?, id, owner, ?, state, reason, spec, params, info
                        FROM other.trials WHERE state = 3 AND id NOT IN (SELECT id FROM main.trials)""",
                        [shift, self._next_revision()],
                    )
                    copied = "WHERE trial + :shift IN (SELECT number FROM main.trials WHERE number > :shift)"
                    for copy in (
                        f"INTO main.parts SELECT NULL, trial + :shift, record FROM other.parts {copied} ORDER BY id",
                        f"INTO main.properties SELECT key, value, trial + :shift FROM other.properties {copied}",
                        "OR IGNORE INTO main.specs SELECT * FROM other.specs",
                    ):
                        run(f"INSERT {copy}", {"shift": shift})
            finally:
                run("DETACH other")

    def settle_orphans(self, *, adopt: bool) -> tuple[int, list[Orphan]]:
        """Takes over, or ends, the trials whose orchestrator is gone. Returns how many it ended, and those taken."""
        run, changes, adopted = self._connection.execute, Changes(), []
        with explained(self._path):
            owners = [row[0] for row in run("SELECT DISTINCT owner FROM trials WHERE state != 3").fetchall()]
            if not (dead := {owner: at for owner in owners if (at := died_at(self._path, owner)) is not None}):
                return 0, []
            settled = set(dead)
            with transaction(self._connection):
                query = (
                    "SELECT number, owner, spec, params, info FROM trials WHERE state != 3 AND owner IN (VALUES {rows})"
                )
                for number, owner, spec, *stored in with_rows(self._connection, query, [(owner,) for owner in dead]):
                    params, info = pb.TrialParams.FromString(stored[0]), pb.TrialInfo.FromString(stored[1])
                    if (
                        info.embedded
                        or time.time() >= dead[owner] + params.reconnect_timeout
                        or not params.reconnect_timeout
                    ):
                        changes.trials[number] = (
                            number,
                            pb.TRIAL_STATE_ENDED,
                            pb.END_REASON_INTERRUPTED,
                            spec,
                            _interrupted(info),
                        )
                    elif adopt:
                        run("UPDATE trials SET owner = ? WHERE number = ?", [self._owner.id, number])
                        parts = run("SELECT record FROM parts WHERE trial = ? ORDER BY id", [number]).fetchall()
                        (game,) = run("SELECT (SELECT spec FROM specs WHERE id = ?)", [spec]).fetchone()
                        adopted.append(Orphan(number, params, info, game, b"".join(part for (part,) in parts)))
                    else:
                        settled.discard(owner)  # it may yet be restarted
                self._apply(changes)
        for owner in settled:
            forget(self._path, owner)
        return len(changes.trials), adopted

    def _apply(self, changes: Changes) -> None:
        with_rows(self._connection, "INSERT OR IGNORE INTO specs VALUES {rows}", changes.specs)
        with_rows(self._connection, "INSERT INTO parts (trial, record) VALUES {rows}", changes.parts)
        update = """
            UPDATE trials
            SET revision = iif(state = column2, revision, column6),
                state = column2, reason = column3, spec = column4, info = column5
            FROM (VALUES {rows}) WHERE number = column1"""
        revision = self._next_revision()
        with_rows(self._connection, update, [(*row, revision) for row in changes.trials.values()])

    def _next_revision(self) -> int:
        # The clock keeps it rising even after the latest trials are deleted.
        return max(self._one("SELECT max(revision) FROM trials") + 1, time.time_ns() // 1000)

    def _one(self, query: str) -> int:
        return self._connection.execute(query).fetchone()[0] or 0


def _interrupted(info: pb.TrialInfo) -> bytes:
    info.state, info.ended_at = pb.TRIAL_STATE_ENDED, time.time()
    info.end.reason, info.end.detail = pb.END_REASON_INTERRUPTED, "its orchestrator was lost"
    for actor in info.actors:
        actor.outcome, actor.open = pb.OUTCOME_UNSPECIFIED, False
    return info.SerializeToString()
