"""Takes the secrets out of a shell command, so that it can be recorded, and puts them back to run it.

A secret is the value in `NAME=VALUE`, `--NAME VALUE` or `'NAME: VALUE'` whose name looks like a secret's, or a URL's
user and password. A value that only reads a variable, as "$KEY" does, is none.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trialyard._util.secret_names import is_secret_name
from trialyard.errors import InputError

PLACEHOLDER = "[hidden]"

_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_WORD = re.compile(rf"""(?s)(?:{_QUOTED}|\\[^\n]|\$\([^()]*\)|[^\s;&|<>()'"\\])+""")
_PART = re.compile(rf"(?s)(?P<quoted>{_QUOTED})|\\.|://(?P<user>[^/\s@]+)@|(?<![\w.-])(?P<name>[\w.-]+)=")
_FLAG = re.compile(r"""['"]?(--?[\w.-]+)['"]?""")
_GAP = re.compile(r"(?:[ \t]|\\\n)+")
_HEADER = re.compile(r"(?s)([\w-]+): *(?!//)(.+)")
_VARIABLE = re.compile(r'"?(?:Bearer )?\$(?:\w+|\{\w+\})"?')


class _Secret(NamedTuple):
    name: str
    start: int
    end: int


def hide_secrets(command: str) -> tuple[str, dict[str, str]]:
    """Returns a command with a placeholder for each secret, and the secrets as written, by number and name."""
    secrets = {key: command[secret.start : secret.end] for key, secret in _secrets_in(command).items()}
    hidden = {key: text for key, text in secrets.items() if text != PLACEHOLDER}
    return with_secrets(command, dict.fromkeys(secrets, PLACEHOLDER)), hidden


def with_secrets(command: str, hidden: Mapping[str, str]) -> str:
    """Returns the command that `hide_secrets` was given. Raises InputError if one of its secrets is missing."""
    for key, secret in reversed(_secrets_in(command).items()):
        if key in hidden:
            command = command[: secret.start] + hidden[key] + command[secret.end :]
        elif command[secret.start : secret.end] == PLACEHOLDER:
            raise InputError(f"labels and records leave the command's {secret.name} out: write it for {PLACEHOLDER}")
    return command


def _secrets_in(command: str) -> dict[str, _Secret]:
    found = _in_words(command, 0, len(command))
    literal = (secret for secret in found if not _VARIABLE.fullmatch(command, secret.start, secret.end))
    return {f"{number}-{secret.name}": secret for number, secret in enumerate(literal, 1)}


def _in_words(text: str, start: int, end: int) -> Iterator[_Secret]:
    """Yields the secrets in a part of a command, in order."""
    flag = ""  # the last word, if this one may be its secret
    flag_end = 0
    for word in _WORD.finditer(text, start, end):
        if flag and _GAP.fullmatch(text, flag_end, word.start()) and not word[0].startswith("--"):
            yield _Secret(flag.lstrip("-"), *word.span())
            flag = ""
            continue
        yield from _in_word(text, *word.span())
        as_flag = _FLAG.fullmatch(word[0])
        flag = as_flag[1] if as_flag and is_secret_name(as_flag[1]) else ""
        flag_end = word.end()


def _in_word(text: str, start: int, end: int) -> Iterator[_Secret]:
    """Yields the secrets in one word. What is in quotes may be a header, or a command of its own."""
    for part in _PART.finditer(text, start, end):
        if part["name"] and is_secret_name(part["name"]) and part.end() < end:
            yield _Secret(part["name"].lstrip("-"), part.end(), end)
            return
        if part["user"]:
            yield _Secret("password", *part.span("user"))
        elif part["quoted"]:
            header = _HEADER.fullmatch(text, part.start() + 1, part.end() - 1)
            if header and is_secret_name(header[1]):
                yield _Secret(header[1], *header.span(2))
            else:
                yield from _in_words(text, part.start() + 1, part.end() - 1)
