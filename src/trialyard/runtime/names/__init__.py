"""Finds the class or the game that a name such as `tictactoe` or `llm:MODEL` means."""
