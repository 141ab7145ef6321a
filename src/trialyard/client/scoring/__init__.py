"""The rules for what a game's tries come to, which evaluations, datasets and filters all use."""
