"""Tells a tag that a reply means from one that it only mentions, by where it stands. That holds in any language."""

import re

import trialyard as ty

ACTION = re.compile(r"(?i)(\*\*|__|`)<\s*action\s*>:?\1|<\s*action\s*>")
SENTENCE_END = "[.!?\u3002\uff01\uff1f\u061f\u06d4\u0964]"
_CLOSERS = "[\"')\\]*_\u2019\u201d\u00bb\u300d]*"
_NEAR = 80  # characters before a tag that show its position
_IN_POSITION = re.compile(rf"(?:\n|{SENTENCE_END}{_CLOSERS}|</\w+>)[ \t*_`#$]*\Z")
_BULLET = re.compile(r"\n[ \t]*[-+][ \t]*\Z")
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")


def is_in_position(text: str, start: int) -> bool:
    """Returns whether the tag at `start` begins a line, or follows a sentence's end or another element."""
    return bool(_IN_POSITION.search(_before(text, start)))


def elements(reply: str, name: str) -> tuple[str, list[tuple[dict[str, str], str]]]:
    """Returns the reply without its <name ...>text</name> elements, and the attributes and text of each.

    Raises InputError for an element within a sentence, since the reply may only be mentioning it.
    """
    pattern = re.compile(rf"(?is)<\s*{name}\b([^<>]*)>((?:(?!<\s*{name}\b).)*?)<\s*/\s*{name}\s*>")
    contents = []
    for element in pattern.finditer(reply):
        if not (is_in_position(reply, element.start()) or _BULLET.search(_before(reply, element.start()))):
            raise ty.InputError(f"a <{name}> stands within a sentence; begin a line with each one that you mean")
        written, text = element.groups()
        attributes = {key.lower(): "".join(value) for key, *value in _ATTRIBUTE.findall(written)}
        if written.strip() and not attributes:  # attributes that cannot be read must not pass for none at all
            attributes = {"": written}
        contents.append((attributes, text.strip()))
    return pattern.sub("\n", reply), contents


def has_stray_tag(rest: str, name: str) -> bool:
    """Returns whether the text that `elements` has left holds a tag that was never closed, or never opened."""
    return bool(re.search(rf"(?i)<\s*+/?\s*+{name}\b", rest))


def _before(text: str, start: int) -> str:
    """Returns the characters just before `start`. The beginning of the text counts as a line break."""
    return f"\n{text[:start]}" if start < _NEAR else text[start - _NEAR : start]
