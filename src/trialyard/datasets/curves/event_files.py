"""Writes curves as TensorBoard's event files, with a folder for each curve."""

import hashlib
import json
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from trialyard._util.imports import require
from trialyard.datasets.curves.results import Curve
from trialyard.errors import InputError
from trialyard.store.outputs import check_output

_FILE = "events.out.tfevents.{}.trialyard"
_LONGEST_NAME = 48  # characters, of up to 4 bytes each
# Each scalar's tag, by the attribute of a point that it shows.
_TAGS = {
    "mean_return": "return/mean",
    "std_return": "return/std",
    "min_return": "return/min",
    "max_return": "return/max",
    "mean_length": "length/mean",
    "win_rate": "win_rate",
    "episodes": "episodes/finished",
    "left_out": "episodes/left_out",
}


def check_can_write(root: Path) -> None:
    """Raises InputError if the extra is missing, or if the folder belongs to a store."""
    check_output(root)
    require("tensorboardX", "tensorboard")


def write_event_files(root: Path, curves: Sequence[Curve]) -> None:
    """Writes each curve to a folder below `root`, in place of what an earlier call wrote of that curve."""
    check_can_write(root)
    for curve in curves:
        folder = root / _safe(curve.game) / _folder_name(curve)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _replace_file(folder, curve)
        except OSError as error:
            raise InputError(f"cannot write {folder}: {error.strerror or error}") from None


def _replace_file(folder: Path, curve: Curve) -> None:
    """Writes a whole event file, and then clears the earlier ones away.

    It has a new name, since a TensorBoard that is running would go on from its place in the old file. That reader would
    never move on from a file that is gone, so the old file is only emptied, and is removed the next time.
    """
    from tensorboardX import RecordWriter

    earlier = list(folder.glob(_FILE.format("*")))
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as hidden:
        partial = Path(hidden, "partial").absolute()  # the library takes a path that begins with s3: for a URL
        with closing(RecordWriter(str(partial))) as writer:
            for event in _events(curve):
                writer.write(event.SerializeToString())
            writer.flush()
        partial.replace(folder / _FILE.format(time.time_ns()))
    for path in earlier:
        was_empty = not path.stat().st_size
        path.unlink()  # not truncated, since it may be a link
        if not was_empty:
            path.touch()


def _events(curve: Curve) -> Iterator[Any]:
    from tensorboardX.proto.event_pb2 import Event

    started_at = curve.started_at.timestamp()
    yield Event(wall_time=started_at, file_version="brain.Event:2")
    # This makes a TensorBoard that is running forget the earlier file's points.
    yield Event(wall_time=started_at, step=0, session_log={"status": "START"})
    for point in curve.points:
        scalars = {tag: getattr(point, name) for name, tag in _TAGS.items()}
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items() if value is not None]
        yield Event(wall_time=point.last_ended_at.timestamp(), step=point.steps, summary={"value": values})


def _folder_name(curve: Curve) -> str:
    """Returns a name that stays the same as the curve grows. A digest parts names that look alike once made safe."""
    words = [curve.label, curve.side, *(f"{key}={value}" for key, value in curve.properties.items())]
    is_joined = bool(curve.bridges) and curve.training_run is None
    digest = hashlib.sha256(json.dumps([curve.game, *words, curve.training_run, is_joined]).encode()).hexdigest()
    return "_".join(filter(None, [_safe("_".join(words)), (curve.training_run or "")[:8], digest[:6]]))


def _safe(text: str) -> str:
    """Returns a text as the name of one folder, which is neither hidden nor taken for a command's option."""
    return re.sub(r"[^\w.=-]", "_", text)[:_LONGEST_NAME].strip(".-") or "_"
