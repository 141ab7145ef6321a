"""Has a class for each kind of space: protobuf messages, NumPy arrays, strings and JSON."""
