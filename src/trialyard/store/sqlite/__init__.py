"""The store as one SQLite file, with its weights in a folder beside it."""
