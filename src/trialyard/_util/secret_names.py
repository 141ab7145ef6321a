"""Tells by its name whether a setting may hold a secret, and so is left out of labels and records."""

import re

_SECRET = re.compile(r"(key|secret|password|token|authorization|url)$|^(header|query)\.", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    """Returns whether an option, a variable or a flag of this name may hold a secret."""
    return bool(_SECRET.search(name))
