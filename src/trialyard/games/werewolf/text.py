"""Puts werewolf into words. A view is made from the seat's observation alone, so it can tell no more than that."""

import json
from typing import Any

_EVENTS = {
    "SAID": "{player} said: {text}",
    "VOTED": "{player} voted for {target}.",
    "VOTED_OUT": "{target} was voted out.",
    "TIED": "The vote was tied, and nobody is out.",
    "KILLED": "{target} was killed in the night.",
    "CHOSE": "(Only the wolves know: {player} chose {target}.)",
    "SAW_WOLF": "(Only you know: {target} is a wolf.)",
    "SAW_NO_WOLF": "(Only you know: {target} is not a wolf.)",
    "WOLVES_WON": "The wolves have won.",
    "VILLAGE_WON": "The village has won.",
}
_ROLES = {"VILLAGER": "a villager", "SEER": "the seer", "WOLF": "a wolf"}
_TASKS = {
    "TALK": "It is day {day}, and your turn to talk. Your action is what you say to everyone.",
    "VOTE": "It is day {day}, and time to vote. Your action is the name of the player to vote out.",
    "WOLF": "It is night {day}. Your action is the name of the player to kill.",
    "SEER": "It is night {day}. Your action is the name of the player to learn about.",
}


def name_in(message: Any, field: str) -> str:
    """Returns the name of the value that a message has in one of its enum fields."""
    return str(message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number[getattr(message, field)].name)


def rules(names: list[str], wolves: int, longest_speech: int) -> str:
    """Returns the rules of a game with these players and so many wolves."""
    return (
        f"Werewolf, for the players {', '.join(names)}. In secret, {wolves} of them "
        f"{'is a wolf' if wolves == 1 else 'are wolves, who know each other'}, one is the seer, and the rest are "
        "villagers. The seer and the villagers are one team, the village.\n"
        "Each night the wolves name a player, who is killed. If they disagree, chance picks among the most named. The "
        "seer names a player, and learns whether that is a wolf.\n"
        f"Each day the living talk in turn, in up to {longest_speech} characters. They may lie. Then all vote at once, "
        "and the player with the most votes is out. After a tie nobody is. Nobody's role is ever shown.\n"
        "The village wins when no wolf is left. The wolves win when they are as many as the others. Those who are out "
        "win or lose with their team."
    )


def view(observation: Any, *, is_asked: bool) -> str:
    """Returns an observation in words: the seat's role, the events that it knows of, and if it is asked, its task."""
    role = name_in(observation, "role")
    phase = name_in(observation, "phase")
    lines = [f"You are {observation.me}, {_ROLES[role]}."]
    if others := [name for name in observation.wolves if name != observation.me]:
        lines[0] += f" The other wolves: {', '.join(others)}."
    day = 0
    for event in observation.events:
        if event.day != day:
            day = event.day
            lines.append(f"Night and day {day}:")
        # In quotes and on one line, so that a player's words cannot pass for the game's.
        said = json.dumps(event.text, ensure_ascii=not event.text.isprintable())
        lines.append("- " + _EVENTS[name_in(event, "kind")].format(player=event.player, target=event.target, text=said))
    lines.append(f"Alive: {', '.join(observation.alive)}.")
    if is_asked:
        lines.append(_TASKS[role if phase == "NIGHT" else phase].format(day=observation.day))
    return "\n".join(lines)
