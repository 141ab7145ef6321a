"""Tasks in a sandboxed shell, which hidden tests score."""
