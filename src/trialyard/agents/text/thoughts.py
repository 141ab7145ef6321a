"""Tells a model's <think> block from its words. Only a block that opens the reply is a thought."""

import re

from trialyard.agents.text.positions import ACTION, SENTENCE_END

_OPENING = re.compile(r"(?i)\s*<(think(?:ing)?)>")
_ANY_TAG = re.compile(r"(?i)<(/?)think(?:ing)?>")
_GAP = re.compile(r" ?(?:\r?\n){1,2}| (?=\S)|")  # the white space between a thought and the words, which may be none
# Before a tag: a quotation mark, or a word that ends no sentence.
_OPENS_A_MENTION = re.compile(rf"""(?:['"`]|(?<!{SENTENCE_END})(?<=\S) +)\Z""")
_BLANK_LINE = re.compile(r"\r?\n\r?\n")
_NEAR = 20  # characters before a tag that show its position


def without_thoughts(reply: str) -> str:
    """Returns the words after the thought, as they were written. There are none if the token cap left it open."""
    if opening := _OPENING.match(reply):
        closing = re.compile(rf"(?i)</{opening[1]}>").search(reply, opening.end())
        if closing is None:
            return ""
    else:
        closing = _lone_closing(reply)
        if closing is None:
            return reply
    gap = _GAP.match(reply, closing.end())
    assert gap
    return reply[gap.end() :]


def may_only_mention_thought(reply: str) -> bool:
    """Returns whether what is taken for a thought could as well be words that mention its closing tag."""
    closing = None if _OPENING.match(reply) else _lone_closing(reply)
    return closing is not None and not _BLANK_LINE.match(reply, closing.end())


def _lone_closing(reply: str) -> re.Match[str] | None:
    """Finds the end of a thought that the chat template has opened."""
    tag = _ANY_TAG.search(reply)
    if tag is None or not tag[1] or ACTION.match(reply):
        return None
    before = reply[: tag.start()][-_NEAR:]
    ends_line = reply[tag.end() : tag.end() + 1] in ("", "\r", "\n")
    if _OPENS_A_MENTION.search(before) and not ends_line:
        return None
    return tag
