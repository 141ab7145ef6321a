"""What the tries of a game come to, for evaluations, datasets and filters alike."""
