"""Compares the values of Gymnasium and PettingZoo games exactly, types included."""

import numpy as np

ADDED = {"action_mask", "_action_mask", "end_reason", "_end_reason", "outcome", "_outcome", "asked"}


def assert_same(ours, theirs):
    """Arrays keep their dtype. A dictionary may have gained only the keys that bridges add to infos."""
    if isinstance(theirs, dict):
        assert theirs.keys() <= ours.keys() <= theirs.keys() | ADDED
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif isinstance(theirs, tuple | list):
        assert type(ours) is type(theirs) and len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert ours == theirs
