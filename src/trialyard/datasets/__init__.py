"""Turns stored trials into data to learn from: decisions, episodes and exported files.

A `Selection` chooses the trials and seats, and `reading.py` reads their transitions from the records.

The formats for tuning are made of the turns that `model_turns.py` reads. For an agent that makes its own requests,
those come from `gateway_turns.py`.

`curves/` draws learning curves, from results alone.

To add an export format:

1. In `export.py`, write a function that writes an `_Export`'s rows to an open file, and returns how many there are.
   `_write_jsonl` is the simplest example. It can take its rows from `read_decisions` or `read_trials`.
2. Add `_Format(_as_file(function))` to the table `FORMATS` there, with `has_rewards=True` if learners take rewards from
   the format. The key is the format's name, and also the extension that chooses it. A format that is not one file does
   without `_as_file`, as `_write_minari` shows.
3. Add its name to `--format` in `cli/export.py`, which does not import the table so that `--help` stays quick.
4. Name it in the docstring of `export`, in `docs/reference/python-training.md` and in
   `docs/guides/training/datasets.md`.
"""
