"""Draws learning curves from trials' results, without their records.

`episodes.py` reads each side's episodes, `training_runs.py` decides which of them make one curve, and `drawing.py` adds
them up into the points of `results.py`. `csv_file.py` and `event_files.py` write curves for other programs.
"""
