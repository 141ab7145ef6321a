"""Plays the games of an OpenEnv server."""
