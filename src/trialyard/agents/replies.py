"""Asks for a move in plain text, and reads the move out of a reply."""

import json
import math
import re
from typing import Any

import trialyard as ty
from trialyard.agents.hedging import has_second_thoughts, is_disowned, other_choices, replaces_earlier
from trialyard.agents.views import describe_choices, describe_observation, is_text

DEFAULT_SYSTEM = "You are playing a game. Play to win."
_ASK_FOR_ACTION = "Think briefly, then end your reply with one line: <Action> followed by your action."

_TAG = re.compile(r"<\s*action\s*>", re.IGNORECASE)
_HAS_MOVE = re.compile(r"[\s*_`$]*+(?!<\s*action\s*>|\Z)", re.IGNORECASE)
_EMPTY_TAGS = re.compile(r"(?:<\s*action\s*>[\s*_`$]*+){1,9}\Z", re.IGNORECASE)
_MARKED_TAG = re.compile(r"(\*\*|__|`)<\s*action\s*>:?\1", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"<\s*/\s*action\s*>", re.IGNORECASE)
_AFTERTHOUGHT = re.compile(r"\n|[.!]\s|(?<!\s)\s+(?:\(|[-\u2013\u2014]+\s|because\b|since\b)")
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+))""")
_QUOTATION_MARKS = "\"'\u2018\u201c"
_DECORATION = " \t\r\n*_`$"


def instructions(seat: ty.Seat) -> str:
    return f"You are playing as '{seat.name}'.\n{seat.rules}".rstrip()


def system_prompt(brief: str, seat: ty.Seat) -> str:
    return f"{brief}\n\n{instructions(seat)}".strip()


def situation(turn: ty.Turn, *, by_name: bool = True) -> str:
    rejection = f"Your last move was rejected: {turn.rejection}\n\n" if turn.rejection else ""
    view = describe_observation(turn)
    if _is_raw(turn) and not turn.legal_actions:  # such a game says in its own words what it wants
        return view if str(turn.rejection) in view else f"{rejection}{view}"
    return f"{rejection}{view}\n\n{describe_choices(turn, by_name=by_name)}"


def ask_for_move(turn: ty.Turn) -> str:
    return "Reply with your move." if _is_raw(turn) else _ASK_FOR_ACTION


def question(turn: ty.Turn, *, strict: bool = False) -> str:
    """A strict reading takes only numbers, so it offers no names."""
    return situation(turn) if _is_raw(turn) else f"{situation(turn, by_name=not strict)}\n\n{_ASK_FOR_ACTION}"


def write_move(space: ty.Space, action: Any) -> str:
    """The reply that plays it."""
    return str(action) if space.is_raw else f"<Action> {space.to_text(action)}"


def _is_raw(turn: ty.Turn) -> bool:
    return bool(turn.seat.action_space and turn.seat.action_space.is_raw)


def without_thoughts(reply: str) -> str:
    """Some chat templates open the <think> block themselves, and a token cap can leave one open."""
    reply = re.sub(r"(?is)<(think(?:ing)?)>.*?(</\1>|\Z)", "", reply)
    return re.split(r"(?i)</think(?:ing)?>", reply)[-1]


def elements(reply: str, name: str) -> tuple[str, list[tuple[dict[str, str], str]]]:
    """The reply without its <name ...>text</name> elements, and the attributes and text of each."""
    pattern = re.compile(rf"(?is)<\s*{name}\b([^<>]*)>((?:(?!<\s*{name}\b).)*?)<\s*/\s*{name}\s*>")
    *pieces, last = pattern.split(reply)
    found = []
    around = [*pieces[0::3], last]
    for before, written, text, after in zip(around, pieces[1::3], pieces[2::3], around[1:], strict=False):
        if is_disowned(before) or has_second_thoughts(_TAG.split(after, maxsplit=1)[0]):
            raise ty.InputError(f"the reply only quotes, considers or turns down a <{name}>; write those that you mean")
        attributes = {key.lower(): "".join(value) for key, *value in _ATTRIBUTE.findall(written)}
        found.append((attributes or ({"": written} if written.strip() else {}), text.strip()))
    return "\n".join(around), found


def has_stray_tag(rest: str, name: str) -> bool:
    """Whether what `elements` left has a tag that is not closed, or not opened."""
    return bool(re.search(rf"(?i)<\s*/?\s*{name}\b", rest))


def read_move(reply: str, turn: ty.Turn, *, strict: bool = False) -> Any:
    space = turn.seat.action_space
    assert space
    if space.is_raw:
        if not (said := without_thoughts(reply)).strip():
            raise ty.InputError("the reply is empty")
        return space.from_json(said if said == reply else said.strip())
    if strict:
        return read_reply_strictly(reply, space)
    return as_listed(read_reply(reply, space, is_choice=bool(turn.legal_actions)), turn)


def as_listed(move: Any, turn: ty.Turn) -> Any:
    """In a text game, the legal move that it differs from only in case or decoration, if there is just one."""
    space = turn.seat.action_space
    legal = turn.legal_actions or [] if space and is_text(space) and not space.is_raw else []
    alike = {one for one in legal if _bare(one) == _bare(move) != ""}
    return alike.pop() if len(alike) == 1 and move not in legal else move


def _bare(move: str) -> str:
    return move.strip(_DECORATION + ".!\"'").casefold()


def read_reply(reply: str, space: ty.Space, *, is_choice: bool = False) -> Any:
    """The action after the last <Action>. Raises InputError, saying what was wrong.

    `is_choice` says that the legal actions were listed, so that even a text is a move's name, and no speech.
    """
    text = _MARKED_TAG.sub("<Action>", without_thoughts(reply))
    tags = [tag for tag in _TAG.finditer(text) if _HAS_MOVE.match(text, tag.end())]
    if not tags:
        raise ty.InputError("the reply has no <Action> followed by a move")
    is_speech = _takes_free_text(space) and not is_choice
    while is_speech and len(tags) > 1 and text[tags[-1].start() - 1] in _QUOTATION_MARKS:
        del tags[-1]  # the speech quotes it
    if is_disowned(text[: tags[-1].start()]) or _is_an_aside(text, tags):
        raise ty.InputError(
            "the reply may only quote, consider or turn down its last <Action>; put the one to play on the last line"
        )
    answer, *rest = _CLOSING_TAG.split(_EMPTY_TAGS.sub("", text[tags[-1].end() :]), maxsplit=1)
    if is_speech and not has_second_thoughts("".join(rest)):
        return _read_speech(answer.removeprefix(":").strip(), space)
    answer = re.sub(r"^(json\b)?\s*", "", answer.lstrip(_DECORATION + ":"))
    move, afterthought = _first_value(answer, free_text=_takes_free_text(space), closed=bool(rest))
    action, remarks = space.from_text(move), "\n".join([afterthought, *rest])
    others = [] if _takes_free_text(space) else other_choices(remarks)
    if has_second_thoughts(remarks) or any(_is_another_move(word, action, space) for word in others):
        raise ty.InputError("the reply goes on to doubt its <Action>; put the final one last")
    return action


def _is_an_aside(text: str, tags: list[re.Match[str]]) -> bool:
    """A move that has a line of its own is followed by another within a sentence, such as the reply that it expects."""
    if len(tags) < 2:
        return False
    earlier, last = tags[-2:]
    starts_line = [not text[: tag.start()].rpartition("\n")[2].strip(_DECORATION) for tag in (earlier, last)]
    first, second = (re.findall(r"\w+", _written_move(text[tag.end() :])) for tag in (earlier, last))
    return starts_line == [True, False] and first != second and not replaces_earlier(text[earlier.end() : last.start()])


def _written_move(after_tag: str) -> str:
    answer = _CLOSING_TAG.split(after_tag, maxsplit=1)[0]
    return _first_value(answer.lstrip(_DECORATION + ":"), free_text=False, closed=False)[0]


def _read_speech(said: str, space: ty.Space) -> Any:
    """All of it, as it was written, unless it is the action's own JSON or `field=value` form."""
    if is_text(space) and said:
        emphasised = re.fullmatch(r"(\*\*|`)([^*`]+)\1\.?", said)
        return space.from_text(emphasised[2] if emphasised else said)
    bare = re.sub(r"^`+(json\b)?\s*", "", said)
    for field in space.schema().get("properties", ()):
        if re.match(rf'\{{\s*"{re.escape(field)}"\s*:', bare):
            try:
                return space.from_json(json.JSONDecoder(strict=False).raw_decode(bare)[0])
            except (ValueError, RecursionError) as error:
                raise ty.InputError(f"the action cannot be read as JSON: {error}") from None
        if re.match(rf"\{{\s*'?{re.escape(field)}'?\s*:|{re.escape(field)}\s*=", said):
            return space.from_text(said)
    return space.from_json(said)


def _is_another_move(word: str, action: Any, space: ty.Space) -> bool:
    try:
        return space.to_text(space.from_text(word)) != space.to_text(action)
    except ty.InputError:
        return False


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


def _takes_free_text(space: ty.Space) -> bool:
    return _only_field(space).get("type") == "string" and "enum" not in _only_field(space)


def _first_value(answer: str, *, free_text: bool, closed: bool) -> tuple[str, str]:
    """The move, and whatever follows it."""
    if answer.startswith(("{", "[")):
        try:
            value, end = json.JSONDecoder().raw_decode(answer)
        except (ValueError, RecursionError):
            pass  # perhaps [ROCK], or JSON's looser cousins, which the space can read
        else:
            if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
                return json.dumps(value[0]), answer[end:]
            if not re.match(r"\s*(or\b|and\b|,?\s*\[)", answer[end:]):
                return answer[:end], answer[end:]
    if free_text:
        move, _, rest = (answer, "", "") if closed else answer.partition("\n")
        return move.strip(), rest
    found = _AFTERTHOUGHT.search(answer)
    move, rest = (answer[: found.start()], answer[found.start() :]) if found else (answer, "")
    return move.strip(_DECORATION + ".!\"'").replace("**", ""), rest
