"""Reads task sets from files.

`task_file` reads the rows, and `task_set` has each made into a task: by `whole_rows` for a game that takes its task
whole, as a `ToolGame` does, and by `field_columns` for any other.
"""
