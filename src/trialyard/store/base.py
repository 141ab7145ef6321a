"""The interface of a store.

Every call blocks, so keep it off the event loop. Any thread may make it, and any number of processes may have one store
open. A call raises StoreError if the store fails.

A trial's number, a place in a record, a page and a cursor are the store's own. A caller only hands them back, and
neither compares them nor computes with them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from trialyard import pb
from trialyard.store.lineups import Lineup, lineup_of

PAGE = 1000
PAGE_BYTES = 2**22
MOST_NAMED = 100  # of the trials that one deletion takes
START = "start"  # the cursor that lies before every trial


class NewTrial(NamedTuple):
    id: str
    params: bytes
    info: bytes
    properties: list[tuple[str, str]]
    lineup: Lineup


CheckRepeat = Callable[[NewTrial, bytes], None]
"""Is given a trial whose id is stored already, and the stored parameters. It raises if they differ."""


@dataclass
class Changes:
    """What one commit adds to the running trials."""

    specs: list[tuple[str, bytes]] = field(default_factory=list)
    parts: dict[int, bytes] = field(default_factory=dict)
    """What each trial's record gains, by the trial's number."""
    repetitive: set[int] = field(default_factory=set)
    """The trials whose parts are likely to repeat their earlier ones."""
    trials: dict[int, tuple[int, int, str | None, bytes, Lineup]] = field(default_factory=dict)

    def update(self, number: int, spec_id: str | None, info: pb.TrialInfo) -> None:
        self.trials[number] = info.state, info.end.reason, spec_id, info.SerializeToString(), lineup_of(info)


@dataclass(frozen=True)
class PackedTrial:
    """An ended trial, on its way from one store to another."""

    params: bytes
    info: bytes
    spec: tuple[str, bytes] | None
    """Its id and its bytes."""
    parts: list[tuple[bytes, int]]
    """Its record as parts.py packs it: each part, and how that is compressed."""


class Reader(ABC):
    """Reads trials. A damaged one raises DamagedTrialError, or in a list is named and left out."""

    @abstractmethod
    def get(self, ids: Sequence[str]) -> list[pb.TrialInfo]:
        """Returns these trials. Raises NotFoundError for an unknown id."""

    @abstractmethod
    def page(self, request: pb.ListTrialsRequest) -> pb.TrialList:
        """Returns a page of the trials that match, in the order of their starts or its reverse."""

    @abstractmethod
    def values(self, request: pb.ListPropertyValuesRequest) -> pb.PropertyValues:
        """Returns the values that a property has, the most recently used first."""

    @abstractmethod
    def unfinished(self, wanted: pb.TrialFilter) -> list[pb.TrialList]:
        """Returns the matching trials that have not ended, in at least one page."""

    @abstractmethod
    def latest_cursor(self) -> str:
        """Returns the cursor that lies after every change so far."""

    @abstractmethod
    def changed(self, wanted: pb.TrialFilter) -> tuple[pb.TrialList, bool]:
        """Returns a page of the trials whose state has changed since the filter's cursor, and whether there are more.

        Each trial has its cursor, and so has the page. No change ever appears behind a cursor that was given out.
        Raises InputError for a cursor of another store.
        """

    @abstractmethod
    def heading(self, trial_id: str) -> tuple[int, pb.TrialInfo, pb.RecordPart]:
        """Returns a trial's number and info, and its parameters and spec as the first part of its record."""

    @abstractmethod
    def record(self, trial_id: str, number: int, after: int) -> tuple[pb.Record, int]:
        """Returns about 256 KiB of a record from the place `after`, and the place where it stops. 0 is its start."""

    @abstractmethod
    def whole_records(self, ids: Sequence[str]) -> pb.WholeRecords:
        """Returns the records of short, ended trials in the order of `ids`, until the reply has about 4 MiB.

        One that is large, chained or damaged comes back empty. Read it with `record`.
        """

    @abstractmethod
    def export_trials(self, ids: Sequence[str]) -> list[PackedTrial]:
        """Returns those of these trials that have ended, for another store's `import_trials`."""


class Writer(ABC):
    """Writes trials, one transaction a call. The trials that it adds are its own until they end, or it does."""

    @abstractmethod
    def add(self, trials: Sequence[NewTrial], check_repeat: CheckRepeat | None = None) -> list[int | None]:
        """Adds pending trials. Returns each one's number, or None if its id was there.

        `check_repeat` may then refuse them all. Without it, the ids must be new.
        """

    @abstractmethod
    def write(self, changes: Changes) -> None:
        """Adds to the records and results of its own trials."""

    @abstractmethod
    def amend(self, trial_id: str, change: Callable[[pb.TrialInfo], pb.Entry]) -> None:
        """Adds an entry to the record of an ended trial. `change` makes it, and may also edit the info."""

    @abstractmethod
    def set_properties(self, wanted: Sequence[pb.PropertyChange]) -> None:
        """Adds properties to ended trials, or replaces their values. Their parameters keep what they began with."""

    @abstractmethod
    def import_trials(self, trials: Sequence[PackedTrial]) -> None:
        """Adds those of another store's trials whose ids this one does not have."""

    @abstractmethod
    def beat(self) -> None:
        """Notes that it is alive. After its death, a trial's reconnect_timeout counts from the last such note."""

    @abstractmethod
    def settle_orphans(self, *, adopt: bool) -> tuple[int, dict[str, bool]]:
        """Ends the trials whose owner is gone, but takes the recoverable ones over.

        Without `adopt`, it leaves those that may still be resumed. Returns how many it ended, and for each id that it
        took whether that trial may still go on.
        """

    @abstractmethod
    def interrupt(self, trial_id: str, detail: str) -> None:
        """Ends a trial that was taken over, but cannot be resumed."""

    @abstractmethod
    def rest(self) -> None:
        """Does what is best done while no trial runs."""


class Commands(ABC):
    """Passes requests to the process that owns a running trial, which may have no port."""

    @abstractmethod
    def post(self, trial_id: str, request: bytes, seconds: float) -> str | None:
        """Leaves a request that may be taken for so long. Returns its id, or None if the trial has ended.

        Raises UnreachableError if no other living process owns the trial.
        """

    @abstractmethod
    def take(self) -> dict[str, bytes]:
        """Returns the requests to this process, by id. Each is given out once."""

    @abstractmethod
    def answer(self, command_id: str, reply: str) -> None: ...

    @abstractmethod
    def reply_to(self, command_id: str) -> str | None:
        """Returns the reply once there is one, and forgets the request."""

    @abstractmethod
    def withdraw(self, command_id: str) -> bool:
        """Removes a request, and returns True, unless it has been taken."""


class Upload(ABC):
    """The bytes of some weights, on their way in."""

    @property
    @abstractmethod
    def sha256(self) -> str:
        """The hash of what has been added."""

    @abstractmethod
    def add(self, data: bytes) -> None: ...

    @abstractmethod
    def publish(self, name: str, properties: Mapping[str, str]) -> pb.WeightsVersion:
        """Makes it the next version of a name."""

    @abstractmethod
    def close(self) -> None:
        """Drops it, unless it was published."""


class WantedVersion(NamedTuple):
    name: str
    version: int
    """0 is the latest."""
    or_next: bool = False
    """If it has been deleted, the next one will do."""


class WeightsStore(ABC):
    """Keeps published weights. An unknown name or version raises NotFoundError."""

    @abstractmethod
    def begin_upload(self) -> Upload: ...

    @abstractmethod
    def find(self, name: str, version: int) -> pb.WeightsVersion:
        """Returns a version, or for 0 the latest."""

    @abstractmethod
    def numbers(self, name: str) -> list[int]:
        """Returns a name's versions, in order."""

    @abstractmethod
    def page(self, name: str, after: tuple[str, int]) -> list[pb.WeightsVersion]:
        """Returns a page of a name's versions, or with no name of all, in the order of names and versions."""

    @abstractmethod
    def open(self, version: pb.WeightsVersion) -> IO[bytes]:
        """Opens a version's bytes. The caller checks their hash."""

    @abstractmethod
    def hold(self, hold_id: str, wanted: Sequence[WantedVersion]) -> list[pb.WeightsVersion]:
        """Finds versions, and in that step keeps them from deletion, until `Store.release` or this process's end."""

    @abstractmethod
    def delete(self, name: str, numbers: Collection[int]) -> None:
        """Deletes all of these versions, or none. One that is held, or in an unfinished trial, raises InputError."""

    @abstractmethod
    def describe(self, name: str, properties: Mapping[str, str] | None) -> None:
        """Gives properties to a name itself, which need have no version. None takes them away."""

    @abstractmethod
    def names(self) -> dict[str, dict[str, str]]:
        """Returns each name that has a version or has been described, with its properties."""


class EndedTrial(NamedTuple):
    id: str
    ended_at: float
    size: int
    """About how many bytes it takes."""


@dataclass(frozen=True)
class Group:
    """The trials that have one value of a property, such as an evaluation's."""

    key: str
    marker: str
    """The key of a property that each of them has too."""
    value: str
    count: int
    ended_at: float
    """When the last of them ended."""


@dataclass(frozen=True)
class Share:
    """What one game's trials, or one name's weights, take of a store."""

    name: str
    count: int
    size: int


@dataclass(frozen=True)
class Contents:
    format: int
    size: int
    """In bytes, with its indexes and weights."""
    games: list[Share]
    weights: list[Share]


class Upkeep(ABC):
    """Deletes, measures, checks and copies a store. Its calls may take long, and hold no running trial up."""

    @abstractmethod
    def remove(self, wanted: pb.TrialFilter, ids: Sequence[str] = ()) -> pb.Deleted:
        """Removes the ended trials that match, or only those among `ids`. Call `reclaim` afterwards."""

    @abstractmethod
    def remove_group(self, group: Group) -> int:
        """Removes all of a group's trials in one step, and returns about how many bytes they took.

        It removes none, and returns 0, if the group is held or has changed since it was read.
        """

    @abstractmethod
    def hold_group(self, hold_id: str, key: str, value: str) -> None:
        """Keeps a group from `remove_group`, until `Store.release` or this process's end."""

    @abstractmethod
    def reclaim(self) -> None:
        """Frees the space of the trials that have been removed."""

    @abstractmethod
    def oldest(self, wanted: pb.TrialFilter, before: float, without: Sequence[str]) -> list[EndedTrial]:
        """Returns a page of the matching trials that ended before a time and have none of these properties."""

    @abstractmethod
    def groups(self, wanted: pb.TrialFilter, key: str, marker: str) -> list[Group]:
        """Returns the groups all of whose trials match and have ended."""

    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Returns, quickly, the bytes that the trials take and those that the weights do."""

    @abstractmethod
    def least_size(self) -> int:
        """Returns about how many of the trials' bytes would be left if every trial were deleted."""

    @abstractmethod
    def contents(self) -> Contents: ...

    @abstractmethod
    def check(self) -> Iterator[str]:
        """Reads all that is stored, and yields a sentence for each thing that is damaged."""

    @abstractmethod
    def back_up(self, destination: Path) -> list[str]:
        """Writes a copy, as of one moment, that appears whole or not at all. Returns the damage that it shares."""

    @abstractmethod
    def accept_loss(self) -> bool:
        """Gives up the commits that a store was parted from, and returns whether there were any such.

        It can be written once it is opened again.
        """


class Store(ABC):
    reader: Reader
    writer: Writer
    commands: Commands
    weights: WeightsStore
    upkeep: Upkeep

    @abstractmethod
    def release(self, hold_id: str) -> None:
        """Lets go of all that is held under an id, which its caller chose."""

    @abstractmethod
    def close(self) -> None:
        """Closes it. Its unfinished trials are then orphans."""
