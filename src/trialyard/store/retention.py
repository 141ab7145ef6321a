"""Deletes the oldest trials, by age or to fit a size.

An evaluation, and the reviews of one trial, give wrong results in part. So each is as old as its latest trial, and goes
whole or stays.
"""

import math
import time
from collections import deque
from collections.abc import Sequence

from trialyard import pb
from trialyard._util.text import in_bytes
from trialyard.errors import StoreError
from trialyard.record.run_properties import REVIEW_OF, REVIEW_SETTINGS, RUN, SETTINGS
from trialyard.store.base import MOST_NAMED, EndedTrial, Upkeep

_MARKERS = {RUN: SETTINGS, REVIEW_OF: REVIEW_SETTINGS}  # a user's own trials may have the key alone
_NAMES = {RUN: "the evaluation '{}'", REVIEW_OF: "the reviews of '{}'"}
_FRESH_SECONDS = 5.0  # for which a trial is kept whatever the size, so that its client can still read it
_AIM = 0.95  # of the room for trials, so that the next trial does not start another round


def delete_older(upkeep: Upkeep, wanted: pb.TrialFilter, seconds: float, deleted: pb.Deleted) -> None:
    """Deletes the matching trials that ended more than so long ago, and adds them to `deleted` as it goes."""
    if _remove_oldest(upkeep, wanted, time.time() - seconds, math.inf, deleted):
        upkeep.reclaim()


def delete_to_fit(upkeep: Upkeep, most: int, deleted: pb.Deleted) -> bool:
    """Deletes the oldest trials until the store takes no more than so many bytes. Returns False if that is not reached.

    Raises StoreError, and deletes nothing, if it would be too large even without trials.
    """
    trials, weights = upkeep.sizes()
    if trials + weights <= most:
        return True
    if weights >= most:
        raise StoreError(f"its weights alone take {in_bytes(weights)}, and are never deleted for you")
    if (least := weights + upkeep.least_size()) >= most:
        raise StoreError(f"it would take {in_bytes(least)} even without trials, {in_bytes(weights)} of that in weights")
    aim = least + _AIM * (most - least)
    upkeep.reclaim()  # what a killed deletion has left may be all that is too much
    while (size := sum(upkeep.sizes())) > most:
        # Half, since a trial also frees its share of the indexes.
        if not _remove_oldest(upkeep, pb.TrialFilter(), time.time() - _FRESH_SECONDS, (size - aim) / 2, deleted):
            return False
        upkeep.reclaim()
    return True


def _remove_oldest(upkeep: Upkeep, wanted: pb.TrialFilter, before: float, size: float, deleted: pb.Deleted) -> bool:
    """Removes about `size` bytes of the trials that ended before a time. Returns whether there were any."""
    found = (group for key, marker in _MARKERS.items() for group in upkeep.groups(wanted, key, marker))
    groups = deque(sorted((group for group in found if group.ended_at < before), key=lambda group: group.ended_at))
    earlier_count = deleted.count
    while size > 0:
        alone = upkeep.oldest(wanted, groups[0].ended_at if groups else before, list(_MARKERS.values()))
        chosen = _first_of(alone, size)
        if chosen and (removed := upkeep.remove(wanted, [trial.id for trial in chosen])).count:
            size -= sum(trial.size for trial in chosen)
            deleted.count += removed.count
            named = removed.ids[: MOST_NAMED - len(deleted.ids)]
            deleted.ids.extend(named)
            deleted.unnamed += removed.count - len(named)
        elif not groups:
            break
        elif freed := upkeep.remove_group(group := groups.popleft()):
            size -= freed
            deleted.count += group.count
            deleted.runs.append(_NAMES[group.key].format(group.value))
    return deleted.count > earlier_count


def _first_of(trials: Sequence[EndedTrial], size: float) -> Sequence[EndedTrial]:
    for count, trial in enumerate(trials, 1):
        size -= trial.size
        if size <= 0:
            return trials[:count]
    return trials
