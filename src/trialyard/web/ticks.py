"""One tick as the page shows it: with what each seat last saw and last did, and all that has been said."""

from typing import Any

from trialyard import pb
from trialyard.client.history import Invalid, Tick, TickAssembler, classes_in, observation_to_json, spec_of
from trialyard.errors import NotFoundError
from trialyard.lobby.seats import aids_to_json
from trialyard.web.rules import drawn_rules
from trialyard.web.tick_index import TickIndex

_MOST_ATTEMPTS = 5
_MOST_TICKS_OF_TALK = 100


async def describe_tick(index: TickIndex, number: int) -> dict[str, Any]:
    if not 0 <= number < index.length:
        raise NotFoundError(f"the trial has no tick {number}")
    tick, names = await _read(index, number), [actor.name for actor in index.trial.actors]
    spoken = index.spoken_until(number, _MOST_TICKS_OF_TALK + 1)
    return {
        **tick.to_json(),
        "asked": [names[view.seat] for view in (await index.step(number)).views if view.act],
        "rules": drawn_rules((await index.step(0)).rules),
        "views": {name: view for seat, name in enumerate(names) if (view := await _view(index, seat, number))},
        "attempts": await attempts_at(index, number),
        "returns": {name: index.return_at(seat, number) for seat, name in enumerate(names)},
        "talk": [line for at in spoken[-_MOST_TICKS_OF_TALK:] for line in await _talk(index, at)],
        "earlier_talk_at": spoken[0] if len(spoken) > _MOST_TICKS_OF_TALK else None,
    }


async def _read(index: TickIndex, number: int, *kinds: str) -> Tick:
    """With `kinds`, only those entries are decoded."""
    assembler = TickAssembler(index.heading)
    if number:  # the step's rewards belong to the tick before
        assembler.feed(pb.Entry(step=pb.Step()))
    if kinds:
        assembler.feed(pb.Entry(step=pb.Step(tick=number)))
    for entry in await index.entries(number):
        if not kinds or entry.WhichOneof("kind") in kinds:
            assembler.feed(entry)
    return next((one for one in assembler.take(last=True) if one.tick == number), Tick(number))


async def _view(index: TickIndex, seat: int, number: int) -> dict[str, Any] | None:
    """What the seat last saw."""
    if (seen_at := index.last_observed(seat, number)) is None:
        return None
    view = next(one for one in (await index.step(seen_at)).views if one.seat == seat)
    classes = spec_of(index.heading.spec.SerializeToString()).actor_classes
    space = classes[index.trial.actors[seat].actor_class].observation_space
    observation = observation_to_json(space, view.observation)
    return {"tick": seen_at, "observation": observation, "observation_type": space.name, **aids_to_json(view.aids)}


async def attempts_at(index: TickIndex, number: int) -> dict[str, list[dict[str, Any]]]:
    """Each seat's last answer, after the rejected ones that led to it. One still being tried is not yet made."""
    ticks: dict[int, tuple[Tick, dict[str, Any]]] = {}  # read once, though a thousand seats may share one
    found: dict[str, list[dict[str, Any]]] = {actor.name: [] for actor in index.trial.actors}
    for seat, (name, attempts) in enumerate(found.items()):
        for at in reversed(index.answered_until(seat, number, _MOST_ATTEMPTS)):
            if at not in ticks:
                (tick := await _read(index, at)).observations.clear()  # which may be large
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
    return [{**line, "tick": number} for line in (await _read(index, number, "message")).to_json()["messages"]]
