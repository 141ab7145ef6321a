"""The store's tables and format version, and the statements that bring an older format up to it."""

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import InputError
from trialyard.store.lineups import Lineup, lineup_of
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.wal import LOGGED

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"TYRD")
NEW_ID = "lower(hex(randomblob(6)))"

# Here and in all of the store's SQL, the state 3 is TRIAL_STATE_ENDED.
_FORMAT_1 = [
    "CREATE TABLE specs (id TEXT PRIMARY KEY, spec BLOB NOT NULL)",
    """CREATE TABLE trials (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        owner TEXT NOT NULL,       -- the orchestrator that runs it
        revision INTEGER NOT NULL, -- of the commit that last changed its state: at least its time, in microseconds
        state INTEGER NOT NULL,    -- a TrialState
        reason INTEGER NOT NULL,   -- an EndReason
        spec TEXT,
        params BLOB NOT NULL,      -- a TrialParams
        info BLOB NOT NULL         -- a TrialInfo
    )""",
    "CREATE INDEX trials_by_revision ON trials (revision)",
    "CREATE INDEX unfinished_trials ON trials (owner) WHERE state != 3",
    "CREATE TABLE properties (key TEXT, value TEXT, trial INTEGER, PRIMARY KEY (key, value, trial)) WITHOUT ROWID",
    # A trial's record is its parts, each a Record, in the order of their ids.
    "CREATE TABLE parts (id INTEGER PRIMARY KEY, trial INTEGER NOT NULL, record BLOB NOT NULL)",
    "CREATE INDEX parts_by_trial ON parts (trial)",
]
_LINEUPS = """TABLE lineups (
    lineup INTEGER, game TEXT, seat TEXT, label TEXT, implementation TEXT, outcome INTEGER, PRIMARY KEY (lineup, seat)
) WITHOUT ROWID"""
# No part is written again, so migrating needs little time or space, however long the records are.
_FORMAT_2 = [
    f"CREATE {_LINEUPS}",
    "ALTER TABLE trials ADD COLUMN lineup INTEGER",
    "ALTER TABLE trials ADD COLUMN checksum INTEGER",  # the CRC-32 of info; NULL if format 1 wrote it
    "UPDATE trials SET lineup = lineup_of(CAST(info AS BLOB))",
    "CREATE INDEX trials_by_lineup ON trials (lineup)",
    "ALTER TABLE parts ADD COLUMN compressed INTEGER NOT NULL DEFAULT 0",  # with zstd: see parts.py
    "ALTER TABLE parts ADD COLUMN merged BLOB",  # where each of the parts that it replaces ended: see parts.py
]
_TABLES_OF_FORMAT_3 = [
    """TABLE store (
        id TEXT NOT NULL,        -- which its backups share, so that a cursor holds in them
        file TEXT NOT NULL,      -- which they do not
        mark INTEGER NOT NULL,   -- see wal.py
        epoch INTEGER NOT NULL,  -- counts the checkpoints that were begun
        copied INTEGER NOT NULL, -- the last of them that is known to have reached the file
        cookie INTEGER NOT NULL DEFAULT 0, -- SQLite's schema_version when the last of them began
        migrated_from INTEGER NOT NULL DEFAULT 0 -- the format that it had, or 0 if it never had an older one
    )""",
    "TABLE owners (id TEXT PRIMARY KEY, alive_at REAL NOT NULL) WITHOUT ROWID",
    """TABLE commands (
        id TEXT NOT NULL,
        owner TEXT NOT NULL,     -- whom it is for
        expires_at REAL NOT NULL,
        request BLOB NOT NULL,
        is_taken INTEGER NOT NULL DEFAULT 0,
        reply TEXT
    )""",
    """TABLE weights_names (
        name TEXT PRIMARY KEY,
        last_version INTEGER NOT NULL DEFAULT 0,
        properties TEXT          -- JSON, for a model of Cogment's registry
    ) WITHOUT ROWID""",
    """TABLE weights (
        name TEXT,
        version INTEGER,
        sha256 TEXT NOT NULL,    -- which names its blob
        size INTEGER NOT NULL,
        published_at REAL NOT NULL,
        properties TEXT NOT NULL, -- JSON
        PRIMARY KEY (name, version)
    ) WITHOUT ROWID""",
    "TABLE holds (id TEXT NOT NULL, owner TEXT NOT NULL, thing TEXT NOT NULL)",  # see holds.py
    # The blobs of deleted versions. No other blob is ever removed.
    "TABLE deleted_blobs (sha256 TEXT PRIMARY KEY) WITHOUT ROWID",
]
_FORMAT_3 = [
    *(f"CREATE {table}" for table in _TABLES_OF_FORMAT_3),
    f"INSERT INTO store (id, file, mark, epoch, copied) VALUES ({NEW_ID}, {NEW_ID}, {LOGGED}, 0, 0)",
    # CRC-32s, which are NULL if an earlier format wrote the row. A compressed part has zstd's own.
    "ALTER TABLE trials ADD COLUMN params_checksum INTEGER",
    "ALTER TABLE parts ADD COLUMN checksum INTEGER",
]
_STEPS = [_FORMAT_1, _FORMAT_2, _FORMAT_3]

# Temporary tables hide those of the file, and show an older format as the present one.
_VIEWS = {
    1: [
        f"CREATE TEMP {_LINEUPS}",
        """CREATE TEMP VIEW trials AS
            SELECT *, lineup_of(CAST(info AS BLOB)) AS lineup, NULL AS checksum, NULL AS params_checksum
            FROM main.trials""",
        "CREATE TEMP VIEW parts AS SELECT *, 0 AS compressed, NULL AS merged, NULL AS checksum FROM main.parts",
        "SELECT count(lineup) FROM trials",  # calls `lineup_of` for each trial, so that `lineups` can be filled
    ],
    2: [
        "CREATE TEMP VIEW trials AS SELECT *, NULL AS params_checksum FROM main.trials",
        "CREATE TEMP VIEW parts AS SELECT *, NULL AS checksum FROM main.parts",
    ],
}


def version_of(database: Database) -> int:
    """Returns a store's format, or 0 for a blank file. Raises InputError for any other file, or a later format."""
    application, version = database.identity() or (APPLICATION_ID, 0)
    if application != APPLICATION_ID:
        raise InputError(f"{database.path} is a database, but not a Trialyard store")
    if version > FORMAT_VERSION:
        raise InputError(
            f"the store {database.path} has format {version}, and this Trialyard reads {FORMAT_VERSION}: upgrade it"
        )
    return version


def prepare_blank_file(database: Database) -> None:
    """Chooses the settings that SQLite takes only before a file has any table."""
    database.run("PRAGMA page_size = 16384")  # large observations then take a quarter of the writes
    database.query("PRAGMA auto_vacuum = INCREMENTAL")  # so that deleting trials can shrink the file


def upgrade_tables(database: Database, version: int) -> None:
    """Brings the tables of a format up to the present one, in the caller's transaction."""
    _run_and_index(database, [statement for step in _STEPS[version:] for statement in step])
    database.run("UPDATE store SET migrated_from = ?", [version])
    database.run(f"PRAGMA application_id = {APPLICATION_ID}")
    database.run(f"PRAGMA user_version = {FORMAT_VERSION}")


def view_as_present(database: Database, version: int) -> None:
    """Lets a connection read an older format as if it were the present one."""
    tables = [f"CREATE TEMP {table}" for table in _TABLES_OF_FORMAT_3]
    marking = f"INSERT INTO store (id, file, mark, epoch, copied) VALUES ('0', '0', {LOGGED}, 0, 0)"
    _run_and_index(database, ["PRAGMA temp_store = MEMORY", *tables, marking, *_VIEWS[version]])


def _run_and_index(database: Database, statements: list[str]) -> None:
    """Runs statements that may call the SQL function `lineup_of`, and stores each lineup that it gave."""
    seen: set[Lineup] = set()

    def note_lineup(info: bytes) -> int | None:
        try:
            lineup = lineup_of(pb.TrialInfo.FromString(info))
        except DecodeError:
            return None  # whoever reads that trial is told that it is damaged
        seen.add(lineup)
        return lineup[0]

    database.connection.create_function("lineup_of", 1, note_lineup)
    for statement in statements:
        database.query(statement)
    database.with_rows("INSERT OR IGNORE INTO lineups VALUES {rows}", [row for _, rows in seen for row in rows])
