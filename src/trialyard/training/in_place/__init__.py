"""Plays a Gymnasium or PettingZoo game in place, where a bridge holds all of its seats and so nothing is orchestrated.

The game is called directly, and its values go into a log (`training/logs.py`). The records and results are those that
an orchestrator would write, and `tests/training/test_in_place.py` holds the two equal.
"""
