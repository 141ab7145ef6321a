"""Writes the prompts in which a move is asked for."""

from typing import Any

import trialyard as ty
from trialyard.agents.text.tool_calls import describe_tools, write_reply
from trialyard.agents.text.views import describe_choices, describe_observation, is_text, tools_of

DEFAULT_SYSTEM = "You are playing a game. Play to win."
MOVE_ALONE = "move alone"  # the form of a request that follows an unclear reply
_ASK_FOR_ACTION = "Think briefly, then end your reply with one line: <Action> followed by your action."


def instructions(seat: ty.Seat) -> str:
    """Returns the text that tells a player its seat's name and the game's rules, or its task and its tools."""
    if (tools := tools_of(seat)) is not None:
        return f"{seat.rules}\n\n{describe_tools(tools)}".strip()
    return f"You are playing as '{seat.name}'.\n{seat.rules}".rstrip()


def system_prompt(brief: str, seat: ty.Seat) -> str:
    """Returns a player's system prompt: the brief, and then its instructions. A task with tools is no game to win."""
    if brief == DEFAULT_SYSTEM and tools_of(seat) is not None:
        brief = ""
    return f"{brief}\n\n{instructions(seat)}".strip()


def situation(turn: ty.Turn, *, by_name: bool = True) -> str:
    """Describes a turn: why the last move was rejected, the seat's view, and the actions that it may take."""
    if turn.rejection and tools_of(turn.seat) is not None:  # the view has been shown, and nothing has happened since
        return f"Your last reply could not be used: {turn.rejection}"
    rejection = f"Your last move was rejected: {turn.rejection}\n\n" if turn.rejection else ""
    view = describe_observation(turn)
    if _is_raw(turn) and not turn.legal_actions:  # such a game says in its own words what it wants
        return view if str(turn.rejection) in view else f"{rejection}{view}"
    return f"{rejection}{view}\n\n{describe_choices(turn, by_name=by_name)}"


def ask_for_move(turn: ty.Turn) -> str:
    """Returns the sentence that asks for a move, and says how to write it."""
    return "Reply with your move." if _is_raw(turn) else _ASK_FOR_ACTION


def ask_for_move_alone(turn: ty.Turn) -> str:
    """Returns the prompt that follows an unclear reply, and asks for nothing but the move."""
    if tools_of(turn.seat) is not None:
        return "It is not clear where your thoughts end. Send your reply again without them."
    form = "your move" if _is_raw(turn) else "<Action> followed by your action"
    return f"It is not clear what your move is. Reply with {form}, and nothing else."


def question(turn: ty.Turn, *, strict: bool = False) -> str:
    """Returns the whole prompt of a turn. A strict reading takes only numbers, so its prompt offers no names."""
    return situation(turn) if _is_raw(turn) else f"{situation(turn, by_name=not strict)}\n\n{_ASK_FOR_ACTION}"


def write_move(space: ty.Space, action: Any) -> str:
    """Returns the reply with which a model would play this action."""
    if space.tools is not None:
        return write_reply(action)
    if space.is_raw:
        return str(action)
    return f"<Action> {action if is_text(space) else space.to_text(action)}"


def _is_raw(turn: ty.Turn) -> bool:
    """Returns whether the game takes a whole reply as the action, and not only what follows its <Action>."""
    return bool(turn.seat.action_space and turn.seat.action_space.is_raw)
