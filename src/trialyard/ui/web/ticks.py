"""One tick as the page shows it: with what each seat last saw and last did, and all that has been said."""

from typing import Any

from trialyard import pb
from trialyard.client.history import Invalid, Tick, classes_in, message_to_json, observation_to_json, recorded_of
from trialyard.core.events import members
from trialyard.errors import NotFoundError
from trialyard.ui.seats import aids_to_json
from trialyard.ui.web.rules import drawn_rules
from trialyard.ui.web.tick_index import TickIndex

_MOST_ATTEMPTS = 5
_MOST_TICKS_OF_TALK = 100


async def describe_tick(index: TickIndex, number: int) -> dict[str, Any]:
    if not 0 <= number < index.length:
        raise NotFoundError(f"the trial has no tick {number}")
    tick = await index.tick(number)
    names = [actor.name for actor in index.trial.actors]
    spoken = index.spoken_until(number, _MOST_TICKS_OF_TALK + 1)
    return {
        **tick.to_json(),
        "asked": [names[seat] for seat in members(recorded_of(tick).step.asked)],
        "rules": drawn_rules((await index.tick(0)).rules),
        "views": await _views(index, number),
        "attempts": await attempts_at(index, number),
        "returns": {name: index.return_at(seat, number) for seat, name in enumerate(names)},
        "talk": [line for at in spoken[-_MOST_TICKS_OF_TALK:] for line in await _talk(index, at)],
        "earlier_talk_at": spoken[0] if len(spoken) > _MOST_TICKS_OF_TALK else None,
    }


async def _views(index: TickIndex, number: int) -> dict[str, dict[str, Any]]:
    """Returns what each seat last saw."""
    seen = [index.last_observed(seat, number) for seat in range(len(index.trial.actors))]
    views = {}
    for seen_at in {
        tick for tick in seen if tick is not None
    }:  # each is read once, though a thousand seats may share one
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
    """Each seat's last answer, after the rejected ones that led to it. One still being tried is not yet made."""
    ticks: dict[int, tuple[Tick, dict[str, Any]]] = {}  # read once, though a thousand seats may share one
    found: dict[str, list[dict[str, Any]]] = {actor.name: [] for actor in index.trial.actors}
    for seat, (name, attempts) in enumerate(found.items()):
        for at in reversed(index.answered_until(seat, number, _MOST_ATTEMPTS)):
            if at not in ticks:
                tick = await index.tick(at)
                tick.observations = {}  # which may be large
                ticks[at] = tick, tick.to_json()
            tick, shown = ticks[at]
            if attempts and attempts[0]["is_made"] and name not in tick.rejected:
                break
            is_past = at < index.length - 1 or index.trial.end is not None
            is_made = is_past or name in tick.actions or name in tick.absent
            attempts.insert(0, {**_attempt(tick, shown, name), "is_made": is_made})
    return found


def _attempt(tick: Tick, shown: dict[str, Any], name: str) -> dict[str, Any]:
    space, action = classes_in(tick)[name].action_space, tick.actions.get(name)
    return {
        "tick": tick.tick,
        **({"action": shown["actions"][name]} if name in tick.actions else {}),
        **({"note": tick.notes[name]} if name in tick.notes else {}),
        "action_text": space.to_text(action) if space and not isinstance(action, Invalid | None) else None,
        "is_absent": name in tick.absent,
        "reward": tick.rewards.get(name),
        "seconds": tick.seconds.get(name),
        "rejection": tick.rejected.get(name),
        "unreadable": [one for one in shown.get("unreadable", ()) if one["actor"] == name],
        "feedback": [source for one in shown.get("feedback", ()) if one["actor"] == name for source in one["sources"]],
    }


async def _talk(index: TickIndex, number: int) -> list[dict[str, Any]]:
    return [{**message_to_json(message), "tick": number} for message in (await index.tick(number)).messages]
