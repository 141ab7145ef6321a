"""A trial's record: how it is encoded, read as ticks and transitions, and played again."""
