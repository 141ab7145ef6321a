"""Asks a model in a judge's seat for grades, and reads them out of its reply."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import trialyard as ty
from trialyard.agents.text.positions import elements, has_stray_tag
from trialyard.agents.text.talk import find_name, quoted
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.errors import choose_from

DEFAULT_RUBRIC = "How well does the move serve the player who made it?"
_FORM = '<Grade to="NAME" score="SCORE">a short comment</Grade>'
_NO_MOVE = re.compile(r"(?i)<\s*no\s*move\s*/?\s*>")


class Grade(NamedTuple):
    """A judge's score for one player's move, with its comment."""

    to: str
    score: float
    comment: str


def is_judge(seat: ty.Seat) -> bool:
    """Returns whether a seat is a judge's: it takes no actions, and may give feedback."""
    return seat.action_space is None and seat.spec.actor_classes[seat.actor_class].gives_feedback


def check_rubric(rubric: str | None, seat: ty.Seat) -> None:
    """Raises Unavailable, which stops the run, if a seat that is no judge's has been given a rubric."""
    if rubric is not None and not is_judge(seat):
        raise ty.Unavailable(f"a rubric is for a judge, and the seat '{seat.name}' is none", permanent=True)


def give(turn: ty.Turn, grades: list[Grade], note: Any, usage: Mapping[str, float]) -> None:
    """Records a judge's note, and gives its grades of the move that led to this view as feedback."""
    try:
        turn.seat.add_note(note, usage=usage)
        for to, score, comment in grades:
            turn.seat.give_feedback(to, score, tick=turn.tick - 1, comment=comment)
    except ty.ContractError as error:  # the trial has ended without waiting, so pay for no more grades
        raise ty.Unavailable(str(error)) from None


def brief(seat: ty.Seat, rubric: str) -> str:
    """Returns a judge's system prompt, which has the players' rules and the rubric."""
    rules = f"\nThe players were told:\n{seat.rules}" if seat.rules else ""
    return f"You are '{seat.name}', the judge of a game.{rules}\n\nGrade each move by this rubric:\n{rubric}"


def question(seat: ty.Seat, before: str | None, heard: str, after: str) -> str:
    """Returns the prompt that asks for grades of one move, from the views before and after it.

    The views are quoted, since they may hold the players' own words.
    """
    earlier = "" if before is None else f"Before the move:\n{quoted(before)}\n\n"
    return (
        f"{earlier}{heard}After the move:\n{quoted(after)}\n\n"
        f"Think briefly, then write {_FORM} on a line of its own for each player who has just moved. NAME is one of "
        f"{', '.join(_players(seat))}. SCORE is a number from 0 to 1, unless the rubric has another scale. "
        "If you cannot tell of any move, write <NoMove>."
    )


def read_grades(reply: str, seat: ty.Seat, *, has_rubric: bool) -> list[Grade]:
    """Returns the last grade that a reply gives each player. Raises InputError with what the model should be told.

    A score must be from 0 to 1, unless the user has given a rubric, which may have another scale.
    """
    rest, grade_elements = elements(without_thoughts(reply), "Grade")
    if has_stray_tag(rest, "Grade") or not (grade_elements or _NO_MOVE.search(rest)):
        raise ty.InputError(f"write each grade as {_FORM}")
    grades = {}
    players = _players(seat)
    for attributes, comment in grade_elements:
        written_name = attributes.get("to", "")
        to = find_name(written_name, players)
        if to is None:
            raise ty.InputError(f"there is no player '{written_name}'; {choose_from(written_name, players)}")
        written_score = attributes.get("score", "")
        try:
            score = float(written_score)
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise ty.InputError(f"the score is one number, not '{written_score}'")
        if not (has_rubric or 0 <= score <= 1):
            raise ty.InputError(f"the score is from 0 to 1, not {written_score}")
        grades[to] = Grade(to, score, comment)
    return list(grades.values())


def _players(seat: ty.Seat) -> list[str]:
    return [actor.name for actor in seat.actors if seat.spec.actor_classes[actor.actor_class].action_space]
