"""Records a Gymnasium vector as it is. No Python runs for each copy at a step, and only a little for each episode.

On the trainer's thread, a `RecordedVector` checks and copies each batch into a `Frame`, whose rows each start an
episode or are a step of one, whatever the autoreset mode. On the recording's thread, a `VectorBook` sorts the rows by
copy, cuts them into episodes, and stores each as an entry of arrays, which `record/arrays.py` reads.
"""
