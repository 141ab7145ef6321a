"""Actors that ask an agent behind a URL, over plain HTTP or the Agent2Agent protocol."""
