"""The gateway, through which an agent that makes its own requests reaches its provider, and a harness's tools.

A process has one HTTP server (`listener.py`), and each seat an `Access` with a key of its own. An access sends each
call through the wrappers that `llm:` has, with `Passing` innermost, and records it as a note as soon as it has ended.

Calls are under way only during their seat's turn. One that comes at another time waits for the next turn, and a seat
answers only once its calls have ended. So each call belongs to one tick, and none is paid for after the record's end.

All of it runs on the loop of `providers/server.py`, so that an agent which blocks its own thread can still be answered.
"""
