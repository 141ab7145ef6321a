"""Moves batches of frames, over gRPC or within a process."""
