"""Lets a task be written as a class with typed Python tools: `game.py` has `ToolGame`."""
