"""Plays a bridge's trials on its caller's thread, where the game and the other actors are local and plain.

The state machine and the instances are those of any trial. A deque takes the place of the orchestrator, the services
and their streams. `tests/training/test_direct.py` holds the records and results equal to an orchestrator's.
"""
