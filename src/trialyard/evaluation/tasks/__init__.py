"""Reads task sets from files."""
