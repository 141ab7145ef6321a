"""What a player needs of well-known games, which their libraries leave out: names, plain rules and a view in words."""
