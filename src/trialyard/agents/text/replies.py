"""Reads the move out of a reply.

A move is taken at once if it ends the reply and its tag is in position. Otherwise the model is asked for the move
alone, and that answer is read without those two conditions.
"""

import json
import math
import re
from typing import Any

import trialyard as ty
from trialyard.agents.text.positions import ACTION, SENTENCE_END, is_in_position
from trialyard.agents.text.thoughts import may_only_mention_thought, without_thoughts
from trialyard.agents.text.tool_calls import read_reply_with_calls
from trialyard.agents.text.views import is_text

_NO_MOVE = "the reply has no <Action> followed by a move"
# After a tag: something other than decoration, another tag or the end.
_HAS_MOVE = re.compile(r"(?i)[\s*_`$]*+(?!<\s*action\s*>|\Z)")
_EMPTY_TAGS = re.compile(r"(?i)(?:<\s*action\s*>[\s*_`$]*+){1,9}\Z")
_CLOSING = re.compile(r"(?i)<\s*/\s*action\s*>")
# Where a move ends and a remark begins: a new line or sentence, a bracket, a dash, or a tag.
_REMARK = re.compile(rf"\n|{SENTENCE_END}\s|(?<!\s)\s+(?:\(|[-\u2013\u2014]+\s)|<")
_BREAK = re.compile(r"[\s,;\u3001\u3002\uff0c]")
_DECORATION = " \t\r\n*_`$"  # white space, and the marks of Markdown and TeX
_ENDING = _DECORATION + ".!\"'\u3002\uff01"
_LONGEST_CHOICE = 200  # characters at the start of an answer in which a shorter move is looked for


class UnclearError(ty.InputError):
    """A reply names a move that it may not mean. The model is asked for the move alone, which is no invalid move."""

    def __init__(self) -> None:
        super().__init__("it is not clear what the move is; end the reply with it, on a line of its own")


def read_move(reply: str, turn: ty.Turn, *, strict: bool = False, unclear: str | None = None) -> Any:
    """Returns the action in a reply, or raises InputError.

    If this reply answers the request for the move alone, `unclear` is the first reply of the turn.
    """
    space = turn.seat.action_space
    assert space
    if space.tools:
        return space.from_json(read_reply_with_calls(_raw_words(reply, unclear)))
    if space.is_raw:
        return space.from_json(_raw_words(reply, unclear))
    if strict:
        return read_reply_strictly(reply, space)
    return as_listed(read_reply(reply, space, turn.legal_actions, is_alone=unclear is not None), turn)


def _raw_words(reply: str, unclear: str | None) -> str:
    """Returns a reply without its thought, for a game that takes the whole reply as the action."""
    if may_only_mention_thought(reply):
        if unclear is None:
            raise UnclearError
        if reply == unclear:  # a real thought would have changed with the new request, so these are the words
            return reply
    words = without_thoughts(reply)
    if not words.strip():
        raise ty.InputError("the reply is empty")
    return words


def as_listed(move: Any, turn: ty.Turn) -> Any:
    """Returns a text game's move as the game lists it, and any other move as it is.

    A move is replaced if exactly one legal move differs from it only in case or decoration.
    """
    space = turn.seat.action_space
    if space and is_text(space) and not space.is_raw:
        return _as_listed(move, turn.legal_actions or [])
    return move


def _as_listed(move: str, legal: list[str]) -> str:
    alike = {listed for listed in legal if _bare(listed) == _bare(move) != ""}
    return alike.pop() if len(alike) == 1 and move not in legal else move


def _bare(move: str) -> str:
    return _without_ending(move).casefold()


def read_reply(reply: str, space: ty.Space, legal: list[Any] | None = None, *, is_alone: bool = False) -> Any:
    """Returns the action after <Action>, or raises InputError.

    Where the `legal` actions are listed, even a text is the name of a move, and not free speech. `is_alone` says that
    the reply answers the request for the move alone, and so needs no tag.
    """
    text = without_thoughts(reply)
    if legal and is_text(space):
        listed = _exactly_listed(text, legal, is_alone=is_alone)
        if listed is not None:
            return listed
    is_free = is_speech(space, legal)
    tags = [tag for tag in ACTION.finditer(text) if is_free or _HAS_MOVE.match(text, tag.end())]
    is_bare_move = is_alone and text.strip() and not ACTION.search(text)
    if not (tags or is_bare_move):
        raise ty.InputError(_NO_MOVE)
    if is_free:
        return _read_speech(_speech_in(text, tags, is_alone=is_alone), space)
    answer = _EMPTY_TAGS.sub("", text[tags[-1].end() :] if tags else text)
    if not (is_alone or is_in_position(text, tags[-1].start())):
        raise UnclearError
    return _read_choice(answer, space, legal or [], is_alone=is_alone)


def is_speech(space: ty.Space, legal: list[Any] | None) -> bool:
    """Returns whether an action is free text."""
    return not legal and _takes_text(space)


def _exactly_listed(text: str, legal: list[str], *, is_alone: bool) -> str | None:
    """Returns the legal move that ends a reply letter for letter, since a part of it may look like decoration."""
    tags = list(ACTION.finditer(text))
    if not (is_alone or (tags and is_in_position(text, tags[-1].start()))):
        return None
    after_tag = text[tags[-1].end() :] if tags else text
    answer, *after_closing = _CLOSING.split(after_tag, maxsplit=1)
    if "".join(after_closing).strip():
        return None
    written = answer.strip()
    readings = (written, written.removesuffix("."), written.strip("`"))
    return next((reading for reading in readings if reading in legal), None)


def _read_choice(answer: str, space: ty.Space, legal: list[Any], *, is_alone: bool) -> Any:
    """Returns the action in the text after a tag. Raises UnclearError if a first reply goes on after its move."""
    answer, *after_closing = _CLOSING.split(answer, maxsplit=1)
    answer = re.sub(r"^(json\b)?\s*", "", answer.lstrip(_DECORATION + ":"))
    move, remark = _first_value(answer)
    whole = _without_ending(answer)
    if _is_move(whole, space, legal):
        move = whole
        remark = ""
    if not is_alone:
        if "".join([remark, *after_closing]).strip(_ENDING):
            raise UnclearError
        # As in "3, or else 5": the answer is no move, but it begins with one.
        starts = (_without_ending(move[: gap.start()]) for gap in _BREAK.finditer(move[:_LONGEST_CHOICE]))
        if not _is_move(move, space, legal) and any(_is_move(start, space, legal) for start in starts):
            raise UnclearError
    return space.from_text(move)


def _is_move(text: str, space: ty.Space, legal: list[Any]) -> bool:
    """Returns whether a text reads as an action. Where any text would, the action must also be a legal one."""
    try:
        action = space.from_text(text)
    except ty.InputError:
        return False
    if is_text(space):
        return _as_listed(action, legal) in legal
    return action in legal or not _takes_text(space)


def _first_value(answer: str) -> tuple[str, str]:
    """Splits an answer into its move, which may be JSON, and whatever follows the move."""
    if answer.startswith(("{", "[")):
        try:
            value, end = json.JSONDecoder().raw_decode(answer)
        except (ValueError, RecursionError):
            pass  # perhaps [ROCK], or JSON's looser cousins, which the space can read
        else:
            if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
                return json.dumps(value[0]), answer[end:]
            if not re.match(r"[^\n]{0,9}\[", answer[end:]):  # else it goes on, as "[1] [2]" does
                return answer[:end], answer[end:]
    remark = _REMARK.search(answer)
    end = remark.start() if remark else len(answer)
    return _without_ending(answer[:end]), answer[end:]


def _without_ending(move: str) -> str:
    """Returns a move without the decoration and quotation marks around it, or the punctuation after it."""
    return move.lstrip(_DECORATION + "\"'").rstrip(_ENDING)


def _speech_in(text: str, tags: list[re.Match[str]], *, is_alone: bool) -> str:
    """Returns all that follows the tag that begins a speech, as it was written. Later tags are only mentioned."""
    if not tags:
        return text
    placed = [tag for tag in tags if is_in_position(text, tag.start())]
    if len(placed) != 1 and not is_alone:
        raise UnclearError
    tag = (placed or tags)[0]
    said = re.sub(r"\A:(?=\s)", "", text[tag.end() :])
    # Emphasis that opens just before the tag and closes at the end is around the move, and no part of it.
    emphasis = re.search(r"(?:\*\*|__|`)\Z", text[max(tag.start() - 2, 0) : tag.start()])
    if emphasis and said.rstrip().endswith(emphasis[0]):
        said = said.rstrip().removesuffix(emphasis[0])
    closings = list(_CLOSING.finditer(said))
    is_unmatched = len(closings) > len(ACTION.findall(said))
    # A closing tag at the end is the move's own, unless it closes an element that the move mentions.
    mentions_element = re.search(r"(?i)<\s*action\s*>[^\s<]+<\s*/\s*action\s*>\s*\Z", said)
    if closings and not said[closings[-1].end() :].strip() and (is_unmatched or not mentions_element):
        return _unpadded(said[: closings[-1].start()])
    if is_unmatched and not is_alone:
        raise UnclearError
    return re.sub(r"\A(?: |\r?\n)", "", said)


def _unpadded(content: str) -> str:
    """Takes off what sets an element's content apart from its tags. An even number of spaces is indentation."""
    if line_break := re.match(r"\r?\n", content):
        return content[line_break.end() :].removesuffix(line_break[0])
    spaces = len(content) - len(content.lstrip(" "))
    return content[1:].removesuffix(" ") if spaces % 2 else content


def _read_speech(said: str, space: ty.Space) -> Any:
    """Returns a speech as an action. All of it is the text, unless it is the action's JSON or `field=value` form."""
    if not said.strip():
        raise ty.InputError(_NO_MOVE)
    bold = re.fullmatch(r"\*\*(\w+)\*\*\.?\s*", said)  # models often stress an answer of one word
    if bold and is_text(space):
        return space.from_json(bold[1])
    bare = re.sub(r"^`+(json\b)?\s*", "", said.strip())
    for field in space.schema().get("properties", ()):
        if re.match(rf'\{{\s*"{re.escape(field)}"\s*:', bare):
            try:
                return space.from_json(json.JSONDecoder(strict=False).raw_decode(bare)[0])
            except (ValueError, RecursionError) as error:
                raise ty.InputError(f"the action cannot be read as JSON: {error}") from None
        if re.match(rf"\{{\s*'?{re.escape(field)}'?\s*:|{re.escape(field)}\s*=", bare):
            return space.from_text(bare)
    return space.from_json(said)


def read_reply_strictly(reply: str, space: ty.Space) -> Any:
    """Reads a reply as CAMEL does: the move is the first <Action> that bare digits follow, wherever it stands."""
    tagged = re.search(r"<Action>\s*(\d+)", reply)
    if not tagged:
        raise ty.InputError("the reply has no <Action> followed by a bare number")
    digits = tagged[1]
    schema = _only_field(space)
    if not schema.get("minimum", 0) <= float(digits) <= schema.get("maximum", math.inf):
        raise ty.InputError(f"{digits} is out of range")
    return space.from_text(digits)


def _only_field(space: ty.Space) -> dict[str, Any]:
    """Returns the schema of a space's one field, or that of the whole space if it has not exactly one."""
    schema = space.schema()
    fields = list(schema.get("properties", {}).values())
    return dict(fields[0] if len(fields) == 1 else schema)


def _takes_text(space: ty.Space) -> bool:
    """Returns whether a space's action is one string that may be anything."""
    return _only_field(space).get("type") == "string" and "enum" not in _only_field(space)
