"""Describes one tick as the page shows it: with what each seat last saw and last did, and what has been said."""

from dataclasses import asdict
from typing import Any

from trialyard import pb
from trialyard.client.history import Invalid, Tick, classes_in, message_to_json, observation_to_json, recorded_of
from trialyard.client.notes import calls_by_attempt, readable, remaining_notes, standard_errors
from trialyard.core.events import members
from trialyard.errors import NotFoundError
from trialyard.spec.spaces.chat_space import ENDINGS
from trialyard.ui.seats import aids_to_json
from trialyard.ui.web.rules import drawn_rules
from trialyard.ui.web.tick_index import TickIndex

_MOST_ATTEMPTS = 5
_MOST_TICKS_OF_TALK = 100


async def describe_tick(index: TickIndex, number: int) -> dict[str, Any]:
    """Returns a tick as JSON for the page, or raises NotFoundError if the index does not have it."""
    if not 0 <= number < index.length:
        raise NotFoundError(f"the trial has no tick {number}")
    tick = await index.tick(number)
    names = [actor.name for actor in index.trial.actors]
    spoken = index.spoken_until(number, _MOST_TICKS_OF_TALK + 1)
    attempts = await attempts_at(index, number)
    answered = {name for name, own in attempts.items() if own and own[-1]["tick"] == number}
    calls = {name: own for name, own in calls_by_attempt(tick).items() if name not in answered}
    return {
        **_to_json(tick),
        "open_calls": {name: _calls_from(own, 0) for name, own in calls.items()},  # the others are with their answers
        "standard_errors": standard_errors(tick),
        "asked": [names[seat] for seat in members(recorded_of(tick).step.asked)],
        "rules": drawn_rules((await index.tick(0)).rules),
        "views": await _views(index, number),
        "attempts": attempts,
        "returns": {name: index.return_at(seat, number) for seat, name in enumerate(names)},
        "talk": [line for at in spoken[-_MOST_TICKS_OF_TALK:] for line in await _talk(index, at)],
        "earlier_talk_at": spoken[0] if len(spoken) > _MOST_TICKS_OF_TALK else None,
    }


def _to_json(tick: Tick) -> dict[str, Any]:
    """Returns a tick's JSON without a harness's packed replies, and without the notes that the page shows apart."""
    shown = tick.to_json()
    if "notes" in shown:
        shown["notes"] = {name: readable(note) for name, note in tick.notes.items()}
    for answer in shown.get("unreadable", ()):
        answer["note"] = readable(answer["note"])
    if "other_notes" in shown:
        shown["other_notes"] = [asdict(other) for other in remaining_notes(tick)]
    return shown


def _calls_from(by_attempt: dict[int, list[dict[str, Any]]], first: int) -> list[dict[str, Any]]:
    """Returns the calls through the gateway that a seat made once it had given so many answers at a tick."""
    return [note for attempt, notes in by_attempt.items() if attempt >= first for note in notes]


async def _views(index: TickIndex, number: int) -> dict[str, dict[str, Any]]:
    """Returns what each seat last saw."""
    seen = [index.last_observed(seat, number) for seat in range(len(index.trial.actors))]
    views = {}
    # Each tick is read once, though a thousand seats may share it.
    for seen_at in {tick for tick in seen if tick is not None}:
        tick = await index.tick(seen_at)
        aids = recorded_of(tick).aids()
        for seat, payload in recorded_of(tick).observations().items():
            if seen[seat] == seen_at:
                space = classes_in(tick)[index.trial.actors[seat].name].observation_space
                views[seat] = {
                    "tick": seen_at,
                    "observation": observation_to_json(space, payload),
                    "observation_type": space.name,
                    **aids_to_json(pb.Aids.FromString(aids.get(seat, b""))),
                }
    return {index.trial.actors[seat].name: views[seat] for seat in sorted(views)}


async def attempts_at(index: TickIndex, number: int) -> dict[str, list[dict[str, Any]]]:
    """Returns each seat's last answer up to a tick, after the rejected answers that led to it.

    An answer that the seat is still trying to give is included, with `is_made` false.
    """
    ticks: dict[int, tuple[Tick, dict[str, Any]]] = {}  # read once, though a thousand seats may share one
    by_seat: dict[str, list[dict[str, Any]]] = {actor.name: [] for actor in index.trial.actors}
    for seat, (name, attempts) in enumerate(by_seat.items()):
        for at in reversed(index.answered_until(seat, number, _MOST_ATTEMPTS)):
            if at not in ticks:
                tick = await index.tick(at)
                tick.observations = {}  # these may be large, and need not be turned into JSON here
                ticks[at] = tick, {**_to_json(tick), "calls": calls_by_attempt(tick)}
            tick, shown = ticks[at]
            if attempts and attempts[0]["is_made"] and name not in tick.rejected:
                break  # this is an earlier move, and no rejected try at the last one
            is_past = at < index.length - 1 or index.trial.end is not None
            is_made = is_past or name in tick.actions or name in tick.absent
            attempts.insert(0, {**_attempt(tick, shown, name), "is_made": is_made})
    return by_seat


def _attempt(tick: Tick, shown: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns what one seat did at a tick, and what came of it. `shown` is that tick as JSON, with its `calls`."""
    space = classes_in(tick)[name].action_space
    action = tick.actions.get(name)
    attempt: dict[str, Any] = {"tick": tick.tick}
    if name in tick.actions:
        attempt["action"] = shown["actions"][name]
    if space and space.tools is not None and isinstance(action, dict):
        attempt |= {key: action[key] for key in ENDINGS if key in action}
        action = {key: value for key, value in action.items() if key not in ENDINGS}
    if name in tick.notes:
        attempt["note"] = shown["notes"][name]
    unreadable = [answer for answer in shown.get("unreadable", ()) if answer["actor"] == name]
    if calls := shown["calls"].get(name):
        unreadable = [{**answer, "calls": calls.get(place, [])} for place, answer in enumerate(unreadable)]
        attempt["calls"] = _calls_from(calls, len(unreadable))
    own_feedback = [feedback for feedback in shown.get("feedback", ()) if feedback["actor"] == name]
    return attempt | {
        "action_text": space.to_text(action) if space and not isinstance(action, Invalid | None) else None,
        "is_absent": name in tick.absent,
        "reward": tick.rewards.get(name),
        "reward_vector": shown.get("reward_vectors", {}).get(name),
        "seconds": tick.seconds.get(name),
        "rejection": tick.rejected.get(name),
        "unreadable": unreadable,
        "feedback": [source for feedback in own_feedback for source in feedback["sources"]],
    }


async def _talk(index: TickIndex, number: int) -> list[dict[str, Any]]:
    return [{**message_to_json(message), "tick": number} for message in (await index.tick(number)).messages]
