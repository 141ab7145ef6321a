"""The page for watching, replaying and playing, and the server behind it."""
