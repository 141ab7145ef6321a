"""Trial files, and the spaces that they name."""
