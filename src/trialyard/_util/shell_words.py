"""Splits a shell command into words."""

import shlex


def shell_words(command: str) -> list[str]:
    """Returns a command's words and operators, such as `&&`. Raises ValueError for a quote that is not closed."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    return list(lexer)
