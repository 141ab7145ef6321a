"""Turns stored trials into data to learn from: decisions, episodes and exported files.

A `Selection` chooses the trials and seats, and `reading.py` reads their transitions from the records.

To add an export format:

1. In `export.py`, write a function that writes an `_Export`'s rows to an open file, and returns how many there are.
   `_write_jsonl` is the simplest example. It can take its rows from `read_decisions` or `read_trials`.
2. Add it to the table `FORMATS` there.
3. Add its name to `--format` in `cli/export.py`, which does not import the table so that `--help` stays quick.
"""
