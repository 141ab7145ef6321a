"""Calls a vector for a training loop, and gives what it returns to the recording."""

import atexit
import contextlib
import multiprocessing.util
import operator
from collections.abc import Mapping
from time import perf_counter
from typing import Any, NoReturn

import numpy as np

from trialyard import pb
from trialyard.errors import ContractError, Error, InputError, brief, describe
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.service.encoding import wire_text
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.spec.spaces.data import write_data
from trialyard.store.location import Location
from trialyard.training.vectors.book import VectorBook
from trialyard.training.vectors.frames import Frame, Reset
from trialyard.training.vectors.framing import Framer
from trialyard.training.vectors.given import check_vector, heading_of, innermost, setup_for
from trialyard.training.vectors.values import as_array, objects

# About what each of these takes in memory, beside its rows.
_FRAME_BYTES = 2048
_EPISODE_BYTES = 1024


class RecordedVector:
    """A vector whose episodes are recorded. Its `reset` and `step` return the vector's very values."""

    def __init__(
        self, vector: Any, *, store: Location, label: str, properties: Mapping[str, str] | None, record: float
    ) -> None:
        check_vector(vector)
        setup = setup_for(vector, store, label, properties=properties, record=record)
        seat = setup.classes[SEAT]
        assert isinstance(seat.observation_space, ValueSpace) and isinstance(seat.action_space, ValueSpace)
        self.vector = vector
        self.framer = Framer(vector, seat.observation_space, seat.action_space)
        self._heading = heading_of(setup, vector)
        self._book: VectorBook | None = None
        self._is_running = False  # whether every copy has been reset, and no step has been missed since

    @property
    def games(self) -> list[Any]:
        """The environment behind each copy, or None for each if the vector has no list of them."""
        games = getattr(innermost(self.vector), "envs", None)
        return list(games) if isinstance(games, list) else [None] * self.vector.num_envs

    def action_masks(self) -> Any:
        """Returns the vector's own masks. Raises InputError if it has no method for them."""
        for holder in (self.vector, innermost(self.vector)):
            if hasattr(holder, "action_masks"):
                return holder.action_masks()
        raise InputError("the vector has no action_masks(): a game's masks are in its infos or its observations")

    def reset(self, seed: Any, options: dict[str, Any] | None) -> tuple[Any, Any]:
        """Resets the vector. The unfinished episodes of the copies that it resets are terminated."""
        if options is not None and not isinstance(options, Mapping):
            raise InputError(f"reset's options are a dictionary, not a {type(options).__name__}")
        mask = self._mask_in(options)  # before the vector takes it out of them
        resets = _resets_of(seed, options, self.vector.num_envs)
        book = self._open()
        if mask is not None and not self._is_running:
            raise ContractError("reset all the copies first, with no reset_mask")
        if book.recording.room < 0:
            book.recording.wait_for_room()
        keywords = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        try:
            began = perf_counter()
            returned: tuple[Any, Any] = self.vector.reset(**keywords)
            self.framer.busy += perf_counter() - began
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ContractError("reset must return observations and infos")
            frame = self.framer.of_reset(returned[0], returned[1], mask)
            self._add(
                book, [frame if resets is None else frame._replace(resets=resets[frame.copies])], len(frame.copies)
            )
            self._is_running = True
        except BaseException as error:
            self._fail(book, error)
        book.keep()
        return returned

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Steps the vector. If the actions cannot be played or the store has failed, it raises and plays nothing."""
        book = self._book
        if book is None or not self._is_running:
            raise ContractError("call reset first" if book is None else "the episodes have failed: call reset")
        if book.recording.room < 0:
            book.recording.wait_for_room()
        framer = self.framer
        try:
            packed = framer.pack_actions(actions)
        except ContractError as error:
            raise InputError(str(error)) from None
        try:
            began = perf_counter()
            returned: tuple[Any, Any, Any, Any, Any] = self.vector.step(actions)
            framer.busy += perf_counter() - began
            frames, ended = framer.of_step(packed, returned)
            self._add(book, frames, ended)
        except BaseException as error:
            self._fail(book, error)
        if ended:
            book.keep()
        return returned

    def close(self, **keywords: Any) -> None:
        """Terminates the unfinished episodes, commits all, and closes the vector."""
        try:
            self._release()
        finally:
            self.vector.close(**keywords)

    def _mask_in(self, options: Mapping[str, Any] | None) -> Any:
        """Returns a copy of the options' `reset_mask`, or None if all the copies are to be reset."""
        given = options.get("reset_mask") if options else None
        if given is None:
            return None
        mask = as_array(given)
        if mask.shape != (self.vector.num_envs,) or mask.dtype != bool or not mask.any():
            count = self.vector.num_envs
            raise InputError(f"reset_mask is an array of {count} booleans, not all false, and not {brief(given)}")
        return None if mask.all() else mask.copy()

    def _add(self, book: VectorBook, frames: list[Frame], episodes: int) -> None:
        book.add(frames)
        book.recording.room -= sum([frame.size + _FRAME_BYTES for frame in frames]) + _EPISODE_BYTES * episodes

    def _fail(self, book: VectorBook, error: BaseException) -> NoReturn:
        """Ends every running trial, since nothing says which copies have moved on, and raises."""
        self._is_running = False
        if not isinstance(error, Exception):
            book.stop(pb.End(reason=pb.END_REASON_INTERRUPTED, detail="its training program was interrupted"))
            raise error
        detail = wire_text(describe(error))
        book.stop(pb.End(reason=pb.END_REASON_ENVIRONMENT_FAILED, detail=detail))
        with contextlib.suppress(Error):  # the recording keeps a store's failure, and raises it at the next call
            book.keep()
        raise Error(f"the vector has failed: {detail}") from error

    def _open(self) -> VectorBook:
        """Returns the book, and opens one first if there is none or a fork has closed its recording."""
        if self._book and self._book.recording.is_closed:
            self._release()
        if self._book is None:
            self._book = VectorBook(self._heading)
            atexit.register(self._release)  # training scripts seldom close their environments
            # A child of multiprocessing runs this in place of atexit.
            self._finalizer = multiprocessing.util.Finalize(None, self._release, exitpriority=0)
        return self._book

    def _release(self) -> None:
        """Terminates the unfinished episodes, and leaves the recording. The vector stays open."""
        book = self._book
        self._book = None
        self._is_running = False
        if book:
            atexit.unregister(self._release)
            self._finalizer.cancel()
            book.close()


def _resets_of(seed: Any, options: Mapping[str, Any] | None, count: int) -> Any:
    """Returns what each copy's trial keeps of the arguments of a `reset`, or None if there is nothing to keep."""
    wire = pb.Data()
    if own := {key: value for key, value in (options or {}).items() if key != "reset_mask"}:
        write_data(wire, own)
    elif seed is None:
        return None
    serialised = wire.SerializeToString()
    seeds = seed if isinstance(seed, list | tuple | np.ndarray) and np.shape(seed) == (count,) else [seed] * count
    return objects(
        [Reset(operator.index(one) if isinstance(one, int | np.integer) else None, serialised) for one in seeds]
    )
