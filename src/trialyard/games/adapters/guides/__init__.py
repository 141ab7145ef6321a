"""Guides give well-known games what their libraries leave out: names of actions, plain rules and a view in words."""
