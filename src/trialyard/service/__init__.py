"""Runs the environments and actors that users write."""
