"""Tells a move that a reply makes from one that it turns down, quotes or only considers.

These are patterns of English. Where one matches wrongly, the model is asked again: no other move is played for it.
"""

import re

_NEAR = 200  # characters before a tag that can bear on it
_APOSTROPHE = "['\u2019]"
_AT_TAG = "[ \t\"'`*\u2018\u201c]*\\Z"
_PLAY = (
    r"(?:play|answer|choos|pick|writ|say|reply|respond|go|tak|us|try|send|call|output|mak)(?:e|ing|ed)?"
    r"(?: with| for)?:?"
)
_BETWEEN = r"(?: (?!(?:I|we|and|by|so|then|but)\b)\w+){0,3}"
_NEGATED = re.compile(
    rf"(?i)(?:\b(?:not|never|cannot|avoid(?:ing)?|instead of|rather than|no point in)|n{_APOSTROPHE}t)"
    rf"(?:(?: think (?:that )?(?:I|we))?{_BETWEEN} {_PLAY})?{_AT_TAG}"
    rf"|\b(?:bad|wrong|worst|losing|illegal) (?:move|idea|choice|answer) (?:would be|is|was):?{_AT_TAG}"
)
_CONSIDERED = re.compile(
    r"(?i)\b(?:could|might|may|maybe|perhaps|if|suppose|supposing|consider(?:ed|ing)?|tempt(?:ed|ing)|should I"
    r"|(?:what|how) about|(?:one|another) (?:option|idea|possibility)(?: is| would be)?|such as|was going to"
    rf"|thought (?:of|about))(?:(?: I| we)?{_BETWEEN} {_PLAY})?{_AT_TAG}"
)
_QUOTED = re.compile(
    r"(?i)\b(?:said|says|wrote|writes|(?:told|tells|asked|asks|wants|urged|urges) (?:me|us)(?: to \w+(?: with)?)?"
    rf"""|(?:his|her|their) (?:message|reply) (?:was|reads?))(?::\s*|, (?=["'\u201c]))?{_AT_TAG}"""
    rf"|\b(?:suggest(?:s|ed)|for (?:example|instance)[,:]?|e\.g\.,?){_AT_TAG}|(?:\A|\n)[ \t]*>[^\n]*\Z"
)
_SECOND_THOUGHTS = re.compile(
    r"(?im)(?:^|[.!(])\W{0,12}"
    r"(?:actually|wait[,.!]|no[,.!]|but wait|on second thought|scratch that|never ?mind|oops|correction|sorry, I meant)"
)
# Only what comes first is taken to be about the move. Later, "it loses" may be about any other.
_TURNED_DOWN = re.compile(
    rf"(?i)\W{{0,12}}(?:\?|(?:(?:but|because|however|though|although|hmm),? )?(?:(?:I|we) (?:won{_APOSTROPHE}t|will not"
    rf"|(?:should|must|can) ?(?:not|n?{_APOSTROPHE}t)) (?:do|play|choose|pick) (?:that|this|it)"
    rf"|(?:that|this|it|which)(?: move| one| cell)?(?:{_APOSTROPHE}[sd]| (?:is|was|would))?(?: be)?"
    r"(?: (?:a|an|just|too|really|already)){0,3}"
    r" (?:blunder|mistake|bad|terrible|wrong|illegal|invalid|taken|occupied|losing|loses?|fails?)"
    r"|(?:(?!\bso\b)[^.\n]){0,80}\binstead(?! of))\b)"
)
_ANOTHER_CHOICE = re.compile(
    r"(?i)\b(?:or|choose|pick|prefer|play|go with|meant?|make it|switch to|answer(?: is)?)\W{1,12}(?:cell\s)?(\w+)"
    r"|\b(\w+) (?:instead\b(?! of)"
    r"|(?:is|would be|looks|seems) (?:even |much |the )?(?:better|best|right|stronger|safer)\b)"
)
_FINAL = re.compile(r"(?i)\b(?:final|instead|better|therefore|so I)\b")


def is_disowned(before: str) -> bool:
    """Whether the words before a tag turn it down, quote it or only consider it."""
    return any(pattern.search(before[-_NEAR:]) for pattern in (_NEGATED, _CONSIDERED, _QUOTED))


def has_second_thoughts(after: str) -> bool:
    return bool(_SECOND_THOUGHTS.search(after) or _TURNED_DOWN.match(after))


def replaces_earlier(between: str) -> bool:
    """Whether the words between two tags make the second the answer, and not a move that is foreseen."""
    return bool(_SECOND_THOUGHTS.search(between) or _FINAL.search(between))


def other_choices(after: str) -> list[str]:
    """Words that may name a move which the reply prefers."""
    return [first or second for first, second in _ANOTHER_CHOICE.findall(after)]
