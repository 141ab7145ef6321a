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
from trialyard.agents.text.views import is_text

_NO_MOVE = "the reply has no <Action> followed by a move"
_HAS_MOVE = re.compile(r"(?i)[\s*_`$]*+(?!<\s*action\s*>|\Z)")
_EMPTY_TAGS = re.compile(r"(?i)(?:<\s*action\s*>[\s*_`$]*+){1,9}\Z")
_CLOSING = re.compile(r"(?i)<\s*/\s*action\s*>")
_REMARK = re.compile(rf"\n|{SENTENCE_END}\s|(?<!\s)\s+(?:\(|[-\u2013\u2014]+\s)|<")
_BREAK = re.compile(r"[\s,;\u3001\u3002\uff0c]")
_DECORATION = " \t\r\n*_`$"
_ENDING = _DECORATION + ".!\"'\u3002\uff01"
_LONGEST_CHOICE = 200  # characters of a move after which other words are looked for


class UnclearError(ty.InputError):
    """A reply names a move that it may not mean. To be asked for the move alone is no invalid move."""

    def __init__(self) -> None:
        super().__init__("it is not clear what the move is; end the reply with it, on a line of its own")


def read_move(reply: str, turn: ty.Turn, *, strict: bool = False, unclear: str | None = None) -> Any:
    """Returns the action, or raises InputError. `unclear` is the first reply, if this is the move alone."""
    space = turn.seat.action_space
    assert space
    if space.is_raw:
        return space.from_json(_raw_words(reply, unclear))
    if strict:
        return read_reply_strictly(reply, space)
    return as_listed(read_reply(reply, space, turn.legal_actions, is_alone=unclear is not None), turn)


def _raw_words(reply: str, unclear: str | None) -> str:
    if may_only_mention_thought(reply):
        if unclear is None:
            raise UnclearError
        if reply == unclear:  # a thought would have been about the new request
            return reply
    if not (said := without_thoughts(reply)).strip():
        raise ty.InputError("the reply is empty")
    return said


def as_listed(move: Any, turn: ty.Turn) -> Any:
    """In a text game, the legal move that it differs from only in case or decoration, if there is just one."""
    space = turn.seat.action_space
    return _as_listed(move, turn.legal_actions or []) if space and is_text(space) and not space.is_raw else move


def _as_listed(move: str, legal: list[str]) -> str:
    alike = {one for one in legal if _bare(one) == _bare(move) != ""}
    return alike.pop() if len(alike) == 1 and move not in legal else move


def _bare(move: str) -> str:
    return _without_ending(move).casefold()


def read_reply(reply: str, space: ty.Space, legal: list[Any] | None = None, *, is_alone: bool = False) -> Any:
    """Returns the action after <Action>. Where the `legal` ones are listed, even a text is a move's name."""
    text = without_thoughts(reply)
    if legal and is_text(space) and (listed := _exactly_listed(text, legal, is_alone=is_alone)) is not None:
        return listed
    is_free = is_speech(space, legal)
    tags = [tag for tag in ACTION.finditer(text) if is_free or _HAS_MOVE.match(text, tag.end())]
    if not (tags or (is_alone and text.strip() and not ACTION.search(text))):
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
    *_, tag = None, *ACTION.finditer(text)
    if not (is_alone or (tag and is_in_position(text, tag.start()))):
        return None
    answer, *after_closing = _CLOSING.split(text[tag.end() if tag else 0 :], maxsplit=1)
    written = answer.strip()
    readings = () if "".join(after_closing).strip() else (written, written.removesuffix("."), written.strip("`"))
    return next((one for one in readings if one in legal), None)


def _read_choice(answer: str, space: ty.Space, legal: list[Any], *, is_alone: bool) -> Any:
    answer, *after_closing = _CLOSING.split(answer, maxsplit=1)
    answer = re.sub(r"^(json\b)?\s*", "", answer.lstrip(_DECORATION + ":"))
    move, remark = _first_value(answer)
    if _is_move(whole := _without_ending(answer), space, legal):
        move, remark = whole, ""
    if not is_alone:
        if "".join([remark, *after_closing]).strip(_ENDING):
            raise UnclearError
        starts = (_without_ending(move[: one.start()]) for one in _BREAK.finditer(move[:_LONGEST_CHOICE]))
        if not _is_move(move, space, legal) and any(_is_move(start, space, legal) for start in starts):
            raise UnclearError
    return space.from_text(move)


def _is_move(text: str, space: ty.Space, legal: list[Any]) -> bool:
    try:
        action = space.from_text(text)
    except ty.InputError:
        return False
    if is_text(space):
        return _as_listed(action, legal) in legal
    return action in legal or not _takes_text(space)


def _first_value(answer: str) -> tuple[str, str]:
    """Returns the move, and whatever follows it."""
    if answer.startswith(("{", "[")):
        try:
            value, end = json.JSONDecoder().raw_decode(answer)
        except (ValueError, RecursionError):
            pass  # perhaps [ROCK], or JSON's looser cousins, which the space can read
        else:
            if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
                return json.dumps(value[0]), answer[end:]
            if not re.match(r"[^\n]{0,9}\[", answer[end:]):
                return answer[:end], answer[end:]
    found = _REMARK.search(answer)
    move, rest = (answer[: found.start()], answer[found.start() :]) if found else (answer, "")
    return _without_ending(move), rest


def _without_ending(move: str) -> str:
    return move.lstrip(_DECORATION + "\"'").rstrip(_ENDING)


def _speech_in(text: str, tags: list[re.Match[str]], *, is_alone: bool) -> str:
    """Returns all that follows the tag, as it was written. Other tags in it are only mentioned."""
    if not tags:
        return text
    placed = [tag for tag in tags if is_in_position(text, tag.start())]
    if len(placed) != 1 and not is_alone:
        raise UnclearError
    tag = (placed or tags)[0]
    said = re.sub(r"\A:(?=\s)", "", text[tag.end() :])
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
    """Takes all of it, unless it is the action's own JSON or `field=value` form."""
    if not said.strip():
        raise ty.InputError(_NO_MOVE)
    if is_text(space) and (bold := re.fullmatch(r"\*\*(\w+)\*\*\.?\s*", said)):  # as models stress a short answer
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
    """As CAMEL does: the first <Action> that bare digits follow, wherever it stands."""
    found = re.search(r"<Action>\s*(\d+)", reply)
    if not found:
        raise ty.InputError("the reply has no <Action> followed by a bare number")
    schema = _only_field(space)
    if not schema.get("minimum", 0) <= float(found[1]) <= schema.get("maximum", math.inf):
        raise ty.InputError(f"{found[1]} is out of range")
    return space.from_text(found[1])


def _only_field(space: ty.Space) -> dict[str, Any]:
    schema = space.schema()
    fields = list(schema.get("properties", {}).values())
    return dict(fields[0] if len(fields) == 1 else schema)


def _takes_text(space: ty.Space) -> bool:
    return _only_field(space).get("type") == "string" and "enum" not in _only_field(space)
