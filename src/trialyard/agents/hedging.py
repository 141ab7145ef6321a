"""Tells a move that a reply makes from one that it turns down, quotes or only considers.

These are patterns of English. Where one matches wrongly, the model is asked again: no other move is played for it.
"""

import re

_NEAR = 200  # characters before a tag that can bear on it
_APOSTROPHE = "['\u2019]"
_CLAUSE_END = re.compile(r"(?i)[,;:.!?\n\u2013\u2014]|\s-+\s|\b(?:so|then|but|therefore|thus|hence|instead(?! of))\b")
_NEGATED = re.compile(
    rf"(?i)(?:\b(?:not|never|cannot|avoid(?:ing)?|instead of|rather than|no point in)|n{_APOSTROPHE}t)"
    r"(?: think (?:that )?(?:I|we))?(?:\s+(?!I\b|we\b|and\b|by\b|with\b|is\b)\w+){0,4}(?: with)?\W*$"
)
_CONSIDERED = re.compile(
    r"(?i)\b(?:could|might|may|maybe|perhaps|if|suppose|supposing|consider(?:ed|ing)?|tempt(?:ed|ing)|should I"
    r"|(?:what|how) about|(?:one|another) (?:option|idea|possibility)|such as|was going to|thought (?:of|about))"
    r"(?:\s+(?!and\b)\w+){0,3}\W*$"
)
# These reach across a colon, as in: Bob wrote: "<Action> 3".
_QUOTED = re.compile(
    r"(?i)(?:\b(?:said|says|wrote|writes|sent|suggests|suggested|(?<!final )(?<!my )(?:message|reply) (?:was|reads?)"
    r"|(?:told|tells|asked|asks|wants|urged|urges) (?:me|us)(?: to \w+(?: with)?)?|for (?:example|instance)|e\.g)"
    r"[ \t.,:\"'`*\u2018\u201c]*|(?:\A|\n)[ \t]*>[^\n]*)\Z"
)
_SECOND_THOUGHTS = re.compile(
    r"(?im)(?:^|[.!(])\W*(?:actually|wait[,.!]|no[,.!]|but wait|on second thought|scratch that|never ?mind)"
)
_TURNED_DOWN = re.compile(
    r"(?i)\A\W*\?|\binstead\b(?! of)"
    rf"|\b(?:I|we) (?:won{_APOSTROPHE}t|will not|(?:should|must|can) ?(?:not|n?{_APOSTROPHE}t))"
    r" (?:do|play|choose|pick) (?:that|this|it)\b"
    r"|(?<!otherwise )(?<!otherwise, )\b(?:that|this|it|which)(?: move| one| cell)?"
    rf"(?:{_APOSTROPHE}[sd]| (?:is|was|would))?"
    r"(?: be)?(?: (?:a|an|just|too|really|already))*"
    r" (?:blunder|mistake|bad|terrible|wrong|illegal|invalid|taken|occupied|losing|loses?|fails?)\b"
)
_ANOTHER_CHOICE = re.compile(
    r"(?i)\b(?:or|choose|pick|prefer|play|go with|mean|make it|switch to|answer(?: is)?)\W+(?:cell\s+)?(\w+)"
    r"|\b(\w+) (?:is|would be|looks|seems) (?:even |much |the )?(?:better|best|right|stronger|safer)\b"
)


def is_disowned(before: str) -> bool:
    """Whether the words before a tag turn it down, quote it or only consider it."""
    clause = _CLAUSE_END.split(before := before[-_NEAR:])[-1]
    return bool(_NEGATED.search(clause) or _CONSIDERED.search(clause) or _QUOTED.search(before))


def has_second_thoughts(after: str) -> bool:
    return bool(_SECOND_THOUGHTS.search(after) or _TURNED_DOWN.search(after))


def other_choices(after: str) -> list[str]:
    """Words that may name a move which the reply prefers."""
    return [first or second for first, second in _ANOTHER_CHOICE.findall(after)]
