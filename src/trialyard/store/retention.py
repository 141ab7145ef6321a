"""Deletes the oldest trials, by age or to fit a size.

An evaluation, or the reviews of one trial, would give wrong results if some of its trials were gone. So such a group
counts as being as old as its latest trial, and is deleted whole or not at all.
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

# The key of each kind of group, and a second key that marks its members: a user's own trials may have the first alone.
_MARKERS = {RUN: SETTINGS, REVIEW_OF: REVIEW_SETTINGS}
_NAMES = {RUN: "the evaluation '{}'", REVIEW_OF: "the reviews of '{}'"}
_FRESH_SECONDS = 5.0  # for which a trial is kept whatever the size, so that its client can still read it
_AIM = 0.95  # of the room for trials, so that the next trial does not start another round


def delete_older(upkeep: Upkeep, wanted: pb.TrialFilter, seconds: float, deleted: pb.Deleted) -> None:
    """Deletes the matching trials that ended more than so long ago, and adds them to `deleted` as it goes."""
    if _remove_oldest(upkeep, wanted, before=time.time() - seconds, size=math.inf, deleted=deleted):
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
    least = weights + upkeep.least_size()
    if least >= most:
        raise StoreError(f"it would take {in_bytes(least)} even without trials, {in_bytes(weights)} of that in weights")
    aim = least + _AIM * (most - least)
    upkeep.reclaim()  # what a killed deletion has left may be all that is too much
    while (size := sum(upkeep.sizes())) > most:
        before = time.time() - _FRESH_SECONDS
        # Each round removes half of the excess, since a trial also frees its share of the indexes.
        if not _remove_oldest(upkeep, pb.TrialFilter(), before=before, size=(size - aim) / 2, deleted=deleted):
            return False
        upkeep.reclaim()
    return True


def _remove_oldest(upkeep: Upkeep, wanted: pb.TrialFilter, before: float, size: float, deleted: pb.Deleted) -> bool:
    """Removes about `size` bytes of the trials that ended before a time. Returns whether there were any."""
    all_groups = (group for key, marker in _MARKERS.items() for group in upkeep.groups(wanted, key, marker))
    old_groups = (group for group in all_groups if group.ended_at < before)
    groups = deque(sorted(old_groups, key=lambda group: group.ended_at))
    earlier_count = deleted.count
    while size > 0:
        # The trials in no group that are older than the oldest group go first, and then that group.
        alone = upkeep.oldest(wanted, groups[0].ended_at if groups else before, list(_MARKERS.values()))
        chosen = _first_of(alone, size)
        removed = upkeep.remove(wanted, [trial.id for trial in chosen]) if chosen else pb.Deleted()
        if removed.count:
            size -= sum(trial.size for trial in chosen)
            deleted.count += removed.count
            named = removed.ids[: MOST_NAMED - len(deleted.ids)]
            deleted.ids.extend(named)
            deleted.unnamed += removed.count - len(named)
            continue
        if not groups:
            break
        group = groups.popleft()
        if freed := upkeep.remove_group(group):
            size -= freed
            deleted.count += group.count
            deleted.runs.append(_NAMES[group.key].format(group.value))
    return deleted.count > earlier_count


def _first_of(trials: Sequence[EndedTrial], size: float) -> Sequence[EndedTrial]:
    """Returns as many of the first trials as it takes to make up `size` bytes, or else all of them."""
    for count, trial in enumerate(trials, 1):
        size -= trial.size
        if size <= 0:
            return trials[:count]
    return trials
