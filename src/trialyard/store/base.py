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

PAGE = 1000  # the most items in one page
PAGE_BYTES = 2**22  # about the most bytes in one page
MOST_NAMED = 100  # the most ids that the report of one deletion lists
START = "start"  # the cursor that lies before every trial


class NewTrial(NamedTuple):
    """A trial that is to be added, with its `TrialParams` and `TrialInfo` serialised."""

    id: str
    params: bytes
    info: bytes
    properties: list[tuple[str, str]]
    lineup: Lineup


CheckRepeat = Callable[[NewTrial, bytes], None]
"""A function that is given a trial whose id is stored already, and the stored parameters. It raises if they differ."""


@dataclass
class Changes:
    """The changes that one commit makes to the running trials."""

    specs: list[tuple[str, bytes]] = field(default_factory=list)
    """The id and the bytes of each spec that may be new to the store."""
    parts: dict[int, bytes] = field(default_factory=dict)
    """The serialised `Record` that each trial's record gains, by the trial's number."""
    repetitive: set[int] = field(default_factory=set)
    """The trials whose parts are likely to repeat their earlier ones."""
    trials: dict[int, tuple[int, int, str | None, bytes, Lineup]] = field(default_factory=dict)
    """Each changed trial's state, end reason, spec id, serialised info and lineup, by the trial's number."""

    def update(self, number: int, spec_id: str | None, info: pb.TrialInfo) -> None:
        """Notes a trial's new info, in place of any that was noted before."""
        self.trials[number] = info.state, info.end.reason, spec_id, info.SerializeToString(), lineup_of(info)


@dataclass
class WholeTrials:
    """Trials that ended before they were stored, with one spec and properties. Each list has an item for each."""

    spec: tuple[str, bytes]
    """The id and the bytes of their spec."""
    properties: list[tuple[str, str]]
    ids: list[str] = field(default_factory=list)
    params: list[bytes] = field(default_factory=list)
    infos: list[bytes] = field(default_factory=list)
    records: list[bytes] = field(default_factory=list)
    """Each serialised `Record`, which is empty for a trial that keeps none."""
    reasons: list[int] = field(default_factory=list)
    lineups: list[Lineup] = field(default_factory=list)


@dataclass(frozen=True)
class PackedTrial:
    """An ended trial, on its way from one store to another."""

    params: bytes
    info: bytes
    spec: tuple[str, bytes] | None
    """The id and the bytes of its spec, if it has one."""
    parts: list[tuple[bytes, int]]
    """Its record as parts.py packs it: each part, and how that is compressed."""


class Reader(ABC):
    """Reads trials. A damaged trial raises DamagedTrialError, except in a list, which names it and leaves it out."""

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

        A record that is large, chain-compressed or damaged comes back empty. Read it with `record`.
        """

    @abstractmethod
    def export_trials(self, ids: Sequence[str]) -> list[PackedTrial]:
        """Returns the ended trials among `ids`, packed for another store's `import_trials`."""


class Writer(ABC):
    """Writes trials, in one transaction a call. It owns the trials that it adds, until they end or it does."""

    @abstractmethod
    def add(self, trials: Sequence[NewTrial], check_repeat: CheckRepeat | None = None) -> list[int | None]:
        """Adds pending trials. Returns each trial's number, or None if its id was stored already.

        `check_repeat` is called for each such id, and may refuse the whole call. Without it, the ids must be new.
        """

    @abstractmethod
    def add_whole(self, groups: Sequence[WholeTrials]) -> None:
        """Adds ended trials, whose ids must be new, for a fraction of what `add` and `write` cost."""

    @abstractmethod
    def write(self, changes: Changes) -> None:
        """Adds to the records and results of the trials that this writer owns."""

    @abstractmethod
    def amend(self, trial_id: str, change: Callable[[pb.TrialInfo], pb.Entry]) -> None:
        """Adds an entry to the record of an ended trial. `change` makes it, and may also edit the info."""

    @abstractmethod
    def set_properties(self, wanted: Sequence[pb.PropertyChange]) -> None:
        """Adds properties to ended trials, or replaces their values. Their parameters keep what they began with."""

    @abstractmethod
    def import_trials(self, trials: Sequence[PackedTrial]) -> None:
        """Adds another store's trials, except those whose ids this store has already."""

    @abstractmethod
    def beat(self) -> None:
        """Notes that this writer is alive. After its death, a trial's reconnect_timeout counts from the last note."""

    @abstractmethod
    def settle_orphans(self, *, adopt: bool) -> tuple[int, dict[str, bool]]:
        """Ends the trials whose owner is gone, but takes the recoverable ones over.

        Without `adopt`, it leaves the trials that may still be resumed. Returns how many trials it ended, and for each
        id that it took over whether that trial may still go on.
        """

    @abstractmethod
    def interrupt(self, trial_id: str, detail: str) -> None:
        """Ends a trial that was taken over, but cannot be resumed."""

    @abstractmethod
    def rest(self) -> None:
        """Does the housekeeping that is best done while no trial runs, such as a checkpoint."""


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
    def answer(self, command_id: str, reply: str) -> None:
        """Leaves the reply to a request that this process has taken."""

    @abstractmethod
    def reply_to(self, command_id: str) -> str | None:
        """Returns the reply to a request and forgets the request, or returns None if there is no reply yet."""

    @abstractmethod
    def withdraw(self, command_id: str) -> bool:
        """Removes a request, and returns True, unless it has been taken."""


class Upload(ABC):
    """The bytes of some weights, on their way in."""

    @property
    @abstractmethod
    def sha256(self) -> str:
        """The hash of the bytes that have been added, in hexadecimal."""

    @abstractmethod
    def add(self, data: bytes) -> None:
        """Appends bytes to the upload."""

    @abstractmethod
    def publish(self, name: str, properties: Mapping[str, str]) -> pb.WeightsVersion:
        """Makes the uploaded bytes the next version of a name, and returns that version."""

    @abstractmethod
    def close(self) -> None:
        """Ends the upload, and drops its bytes unless they were published."""


class WantedVersion(NamedTuple):
    """A request for one version of some weights."""

    name: str
    version: int
    """The version's number, or 0 for the latest."""
    or_next: bool = False
    """Whether the next version will do if this one has been deleted, or the latest if there is no next."""


class WeightsStore(ABC):
    """Keeps published weights. An unknown name or version raises NotFoundError."""

    @abstractmethod
    def begin_upload(self) -> Upload:
        """Starts an upload, which the caller must close."""

    @abstractmethod
    def find(self, name: str, version: int) -> pb.WeightsVersion:
        """Returns a version, or for 0 the latest."""

    @abstractmethod
    def numbers(self, name: str) -> list[int]:
        """Returns a name's versions, in order."""

    @abstractmethod
    def page(self, name: str, after: tuple[str, int]) -> list[pb.WeightsVersion]:
        """Returns a page of the versions that follow `after`, in the order of names and numbers.

        They are the versions of `name`, or of all names if that is empty.
        """

    @abstractmethod
    def open(self, version: pb.WeightsVersion) -> IO[bytes]:
        """Opens a version's bytes. The caller checks their hash."""

    @abstractmethod
    def hold(self, hold_id: str, wanted: Sequence[WantedVersion]) -> list[pb.WeightsVersion]:
        """Finds versions, and in that step keeps them from deletion, until `Store.release` or this process's end."""

    @abstractmethod
    def delete(self, name: str, numbers: Collection[int]) -> None:
        """Deletes all of these versions, or none.

        Raises InputError if a version is held, or is playing in an unfinished trial.
        """

    @abstractmethod
    def describe(self, name: str, properties: Mapping[str, str] | None) -> None:
        """Gives properties to a name itself, which need have no version. None takes them away."""

    @abstractmethod
    def names(self) -> dict[str, dict[str, str]]:
        """Returns each name that has a version or has been described, with its properties."""


class EndedTrial(NamedTuple):
    """An ended trial's age and size, by which the trials to delete are chosen."""

    id: str
    ended_at: float
    size: int
    """The rough number of bytes that the trial takes."""


@dataclass(frozen=True)
class Group:
    """The trials that have one value of a property, such as an evaluation's."""

    key: str
    marker: str
    """The key of a property that each of them has too."""
    value: str
    count: int
    ended_at: float
    """The time at which the last of them ended."""


@dataclass(frozen=True)
class Share:
    """The part of a store that one game's trials, or one name's versions, take: their count and their bytes."""

    name: str
    count: int
    size: int


@dataclass(frozen=True)
class Contents:
    """A summary of a store: its format's version, its size, and the share of each game and each name of weights."""

    format: int
    size: int
    """The store's size in bytes, with its indexes and weights."""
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
        """Returns the groups by the property `key` all of whose trials match and have ended.

        Only trials that also have the property `marker` count as members.
        """

    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Returns the bytes that the trials take, and those that the weights take. This call is quick."""

    @abstractmethod
    def least_size(self) -> int:
        """Returns about how many of the trials' bytes would be left if every trial were deleted."""

    @abstractmethod
    def contents(self) -> Contents:
        """Returns a summary of what the store holds."""

    @abstractmethod
    def check(self) -> Iterator[str]:
        """Reads all that is stored, and yields a sentence for each thing that is damaged."""

    @abstractmethod
    def back_up(self, destination: Path) -> list[str]:
        """Writes a copy of the store as of one moment, which appears whole or not at all.

        Returns a sentence for each damage that was noticed, and that the copy shares with the store.
        """

    @abstractmethod
    def accept_loss(self) -> bool:
        """Gives up the commits that a store was parted from, as when it was copied without its log.

        Returns whether it had been parted. The store can be written once it is opened again.
        """


class Store(ABC):
    """An open store. Each of its five parts has one of its jobs."""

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
        """Closes the store. The unfinished trials that its writer owns are then orphans."""
