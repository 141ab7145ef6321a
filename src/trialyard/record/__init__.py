"""A trial's record: how it is stored, and how it is played again."""
