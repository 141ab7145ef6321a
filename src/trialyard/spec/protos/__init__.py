"""Handles users' protobuf messages: compiles, describes, fills and compares them, and writes them as JSON."""
