"""Assembles orchestrators, services and clients: these are the entry points that a program calls."""
