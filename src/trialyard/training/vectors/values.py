"""Checks a vector's batches of observations, actions and flags, and copies them into rows."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trialyard import pb
from trialyard.errors import ContractError, brief
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.spec.spaces.arrays import Kind, ValueSpace, can_send

_BOX = Kind.KIND_BOX
_DICT = Kind.KIND_DICT
_DISCRETE = Kind.KIND_DISCRETE
_TEXT = Kind.KIND_TEXT
_NOT_BATCHES = (dict, set, str, bytes)  # though they have a length
_INTEGERS = [np.dtype(code) for code in ("<i1", "<i2", "<i4", "<i8")]


class Values(NamedTuple):
    """Observations or actions, with a row for each."""

    layout: bytes
    """A serialised `pb.Column`, if `rows` is a matrix of bytes. Otherwise it is empty, and each row is a payload."""
    rows: Any

    @property
    def size(self) -> int:
        """About how many bytes the rows take."""
        return int(self.rows.nbytes) + (0 if self.layout else sum(map(len, self.rows)))


def as_array(value: Any) -> Any:
    """Returns a value as a NumPy array, which may share its memory. A PyTorch tensor may be on any device."""
    if type(value) is np.ndarray:
        return value
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def bytes_of(array: Any) -> Any:
    """Returns an array as a matrix of little-endian bytes with a row for each item. It may share the array's memory."""
    return np.ascontiguousarray(array, _little_endian(array.dtype)).reshape(len(array), -1).view(np.uint8)


@functools.cache
def _little_endian(dtype: Any) -> Any:
    return dtype.newbyteorder("<")


def objects(items: Sequence[Any]) -> Any:
    """Returns an array of these very objects."""
    return np.fromiter(items, object, len(items))


def item_of(space: ValueSpace, batch: Any, place: int) -> Any:
    """Returns one copy's value in a batch of a space's values."""
    if not space.is_container:
        item = batch[place]
        return as_array(item) if hasattr(item, "detach") else item
    items = [item_of(member, part, place) for member, part in zip(space.members, _parts(space, batch), strict=True)]
    return dict(zip(space.keys, items, strict=True)) if space.kind == _DICT else tuple(items)


def _parts(space: ValueSpace, value: Any) -> Sequence[Any]:
    """Returns each member's part of a container's value or batch. Raises ValueError for another form."""
    if space.kind == _DICT:
        if isinstance(value, Mapping) and len(value) == len(space.keys) and all(key in value for key in space.keys):
            return [value[key] for key in space.keys]
        raise ValueError(f"expected a dictionary with the keys {', '.join(space.keys)}")
    if isinstance(value, tuple | list | np.ndarray) and len(value) == len(space.members):
        return list(value)
    raise ValueError(f"expected a tuple of {len(space.members)}")


def _leaves(space: ValueSpace, value: Any) -> Iterator[Any]:
    """Yields the parts of a value or a batch that have no members, depth first."""
    if space.is_container:
        for member, part in zip(space.members, _parts(space, value), strict=True):
            yield from _leaves(member, part)
    else:
        yield value


def _leaf_spaces(space: ValueSpace) -> list[ValueSpace]:
    """Returns the spaces within a space that have no members, depth first."""
    return [leaf for member in space.members for leaf in _leaf_spaces(member)] if space.is_container else [space]


class ValuePacker:
    """Turns batches of one space's values into `Values`. It takes and refuses the same values as the space does.

    Arrays are checked and copied whole. Anything else, such as text or a value that must be refused, is left to the
    space, one copy at a time.
    """

    def __init__(self, space: ValueSpace, *, is_action: bool) -> None:
        self.space = space
        self._is_action = is_action
        self._what = "action" if is_action else "observation"
        self._leaves = _leaf_spaces(space)
        self._has_rows = bool(self._leaves) and all(leaf.kind != _TEXT and leaf.low.size for leaf in self._leaves)
        self._layouts: dict[tuple[Any, ...], bytes] = {}  # by the leaves' dtypes
        self._dtypes: tuple[Any, ...] = ()  # of the last batch

    def pack(self, batch: Any, copies: Any, ignored: Any = None) -> Values:
        """Returns a batch with a value for each of these copies. Raises ContractError, naming a copy that is wrong.

        `ignored` flags the rows whose actions will not be played, and so need not be within their bounds.
        """
        try:
            leaves = list(_leaves(self.space, batch))
            if any(isinstance(leaf, _NOT_BATCHES) or len(leaf) != len(copies) for leaf in leaves):
                raise ValueError(f"expected {len(copies)} values")
        except (TypeError, ValueError) as error:
            what = f"the {self._what}s for '{SEAT}'"
            raise ContractError(f"{what}: {brief(batch)} is not a batch of {self.space}: {error}") from None
        if arrays := self._arrays(leaves, ignored):
            self._dtypes = tuple([array.dtype for array in arrays])
            return self._rows(arrays, self._dtypes)
        return self._payloads([item_of(self.space, batch, place) for place in range(len(copies))], copies, ignored)

    def pack_each(self, values: Sequence[Any], copies: Any) -> Values:
        """Returns separate observations as rows, in the last batch's layout if that holds them exactly."""
        try:
            leaves = list(zip(*(_leaves(self.space, value) for value in values), strict=True))
        except (TypeError, ValueError):  # the space then says which value is wrong
            leaves = []
        arrays = self._arrays(leaves, None) if leaves else None
        if not arrays:
            return self._payloads(values, copies, None)
        if self._dtypes:
            casts = map(_cast_exactly, arrays, self._dtypes)
            arrays = [array if cast is None else cast for array, cast in zip(arrays, casts, strict=True)]
        return self._rows(arrays, tuple([array.dtype for array in arrays]))

    def _arrays(self, leaves: Sequence[Any], ignored: Any) -> list[Any] | None:
        """Returns each leaf's batch as the array to record, or None unless all are plainly right."""
        if not self._has_rows:
            return None
        arrays = []
        for space, leaf in zip(self._leaves, leaves, strict=True):
            try:
                array = as_array(leaf)
            except ValueError:  # the copies' values differ in shape
                return None
            shape = (len(array), *space.low.shape)
            if array.shape != shape and space.kind != _DISCRETE and space.low.size == 1 and array.size == len(array):
                array = array.reshape(shape)
            if array.shape != shape or not can_send(array.dtype):
                return None
            array = _action(space, array, ignored) if self._is_action else _observation(space, array)
            if array is None:
                return None
            arrays.append(array)
        return arrays

    def _rows(self, arrays: list[Any], dtypes: tuple[Any, ...]) -> Values:
        if dtypes not in self._layouts:
            self._layouts[dtypes] = _column(self.space, iter(dtypes)).SerializeToString()
        return Values(self._layouts[dtypes], np.concatenate(list(map(bytes_of, arrays)), axis=1))

    def _payloads(self, values: Sequence[Any], copies: Any, ignored: Any) -> Values:
        payloads = []
        for place, value in enumerate(values):
            try:
                payloads.append(b"" if ignored is not None and ignored[place] else self._payload(value))
            except ContractError as error:
                raise ContractError(f"the {self._what} for '{SEAT}' in copy {copies[place]}: {error}") from None
        return Values(b"", objects(payloads))

    def _payload(self, value: Any) -> bytes:
        if not self._is_action:
            return self.space.encode(value)
        (payload,) = self.space.encode_as_given(value)
        self.space.decode_strictly(payload)
        return payload


def _column(space: ValueSpace, dtypes: Iterator[Any]) -> pb.Column:
    if space.is_container:
        return pb.Column(members=[_column(member, dtypes) for member in space.members])
    return pb.Column(dtype=next(dtypes).name, shape=space.low.shape, is_integer=space.kind == _DISCRETE)


def _observation(space: ValueSpace, array: Any) -> Any:
    """Returns observations of the right shape as they are recorded, or None if the space may not take them."""
    if space.kind == _DISCRETE:
        return array if array.dtype.kind == "i" else _cast_exactly(array, _INTEGERS[-1])
    return array if space.kind == _BOX or _cast_exactly(array, space.low.dtype) is not None else None


def _action(space: ValueSpace, array: Any, ignored: Any) -> Any:
    """Returns actions of the right shape as they are recorded, or None if the space may not take them."""
    dtype = space.low.dtype
    if space.kind == _DISCRETE:
        if array.dtype.kind not in "iu":
            return None
        cast = array.astype(_narrowest(int(space.low), int(space.high)), copy=False)
    else:
        cast = array if array.dtype.kind == dtype.kind == "f" else _cast_exactly(array, dtype)
    if cast is None:
        return None
    is_wrong = np.isnan(array) if space.kind == _BOX else (array < space.low) | (array > space.high)
    if np.count_nonzero(is_wrong) and (ignored is None or is_wrong[~ignored].any()):
        return None
    return cast


@functools.cache
def _narrowest(low: int, high: int) -> Any:
    """Returns the smallest type of integer that holds these bounds."""
    return next((one for one in _INTEGERS if np.iinfo(one).min <= low and high <= np.iinfo(one).max), _INTEGERS[-1])


def _cast_exactly(array: Any, dtype: Any) -> Any:
    """Returns an array with another dtype, or None if that would change a value."""
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    return cast if (cast == array).all() else None


def check_flags(flags: Any, name: str, count: int) -> Any:
    """Returns terminations or truncations as booleans, which may share their memory. Raises ContractError."""
    array = as_array(flags)
    if array.size != count or array.dtype.kind not in "biuf":
        raise ContractError(f"the {name} for '{SEAT}': {brief(flags)} is not a batch of {count} flags")
    return array.astype(bool, copy=False).reshape(count)
