"""Lets an orchestrator play with environments, actors and controllers that were written for Cogment."""
