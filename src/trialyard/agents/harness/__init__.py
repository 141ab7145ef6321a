"""Seats an agent that owns its loop: a `Harness` class, or a program.

`harness.py` has the actor. At its first turn it starts a `Play`, which runs the agent (`running.py`) with its access to
the gateway, and answers each turn with the agent's next call of a tool. `seating.py` turns views into the agent's texts
and its calls into actions. `command.py` is the harness that runs a program.
"""
