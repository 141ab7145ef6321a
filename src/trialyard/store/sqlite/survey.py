"""Measures a store: what its trials take, and which are the oldest."""

from collections.abc import Sequence

from trialyard import pb
from trialyard.store.base import PAGE, Contents, EndedTrial, Group, Share
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.filters import conditions_of
from trialyard.store.sqlite.schema import version_of

TRIAL_SIZE = "length(params) + length(info) + (SELECT total(length(record)) FROM parts WHERE trial = number)"
_MICROSECONDS = 1e6
_OWN_PAGES = 2  # SQLite's: the schema, and the map that lets the file shrink
# The tables whose rows outlive trials, each with an SQL expression that is about as long as a row.
_LASTING = {
    "specs": "id || spec",
    "lineups": "lineup || game || seat || label || implementation",
    "weights": "name || sha256 || published_at || properties",
    "weights_names": "name || coalesce(properties, '')",
}


def oldest(database: Database, wanted: pb.TrialFilter, before: float, without: Sequence[str]) -> list[EndedTrial]:
    """Returns a page of the oldest matching trials that ended before a time, and have no property in `without`."""
    condition, values = conditions_of(wanted)
    marks = ",".join("?" * len(without))
    query = f"""SELECT id, revision / {_MICROSECONDS}, CAST({TRIAL_SIZE} AS INTEGER) FROM trials
        WHERE revision < ? AND state = 3 AND {condition}
            AND number NOT IN (SELECT trial FROM properties WHERE key IN ({marks}))
        ORDER BY revision LIMIT {PAGE}"""
    return [EndedTrial(*row) for row in database.read(query, before * _MICROSECONDS, *values, *without)]


def groups(database: Database, wanted: pb.TrialFilter, key: str, marker: str) -> list[Group]:
    """Returns the groups by the property `key`, of trials that also have `marker`, that wholly match and have ended."""
    condition, values = conditions_of(wanted)
    query = f"""SELECT value, count(*), max(revision) / {_MICROSECONDS} FROM properties JOIN trials ON number = trial
        WHERE key = ? AND +trial IN (SELECT trial FROM properties WHERE key = ?)
        GROUP BY value HAVING min(state = 3 AND {condition})"""
    return [Group(key, marker, *row) for row in database.read(query, key, marker, *values)]


def sizes(database: Database) -> tuple[int, int]:
    """Returns the bytes of the file's pages that are in use, and the bytes of the weights, with each blob once."""
    query = """SELECT (page_count - freelist_count) * page_size,
            (SELECT CAST(total(size) AS INTEGER) FROM (SELECT DISTINCT sha256, size FROM weights))
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
    ((trials, weights),) = database.read(query)
    return trials, weights


def least_size(database: Database) -> int:
    """Estimates the bytes that the file would take with no trials.

    It counts a page for each table and index. The rows that outlive trials count twice, since their pages may be half
    full.
    """
    pages = f"SELECT (count(*) + {_OWN_PAGES}) * page_size FROM main.sqlite_master, pragma_page_size WHERE rootpage"
    rows = " + ".join(f"(SELECT total(length(CAST({row} AS BLOB))) FROM {table})" for table, row in _LASTING.items())
    ((size,),) = database.read(f"SELECT ({pages}) + 2 * ({rows})")
    return int(size)


def contents(database: Database) -> Contents:
    """Returns the store's format and size, with its games and its weights, the largest first."""
    by_lineup = f"SELECT lineup, count(*) AS count, total({TRIAL_SIZE}) AS size FROM trials GROUP BY lineup"
    by_game = f"""SELECT coalesce(game, ''), sum(count), CAST(total(size) AS INTEGER)
        FROM ({by_lineup}) LEFT JOIN (SELECT DISTINCT lineup, game FROM lineups) USING (lineup)
        GROUP BY 1 ORDER BY 3 DESC"""
    by_blob = "SELECT name, count(*) AS count, size FROM weights GROUP BY name, sha256"
    by_name = f"SELECT name, sum(count), sum(size) FROM ({by_blob}) GROUP BY name ORDER BY 3 DESC"
    with database.explained():
        version = version_of(database)
    return Contents(
        format=version,
        size=sum(sizes(database)),
        games=[Share(*row) for row in database.read(by_game)],
        weights=[Share(*row) for row in database.read(by_name)],
    )
