"""A trial as its models saw it: each request and reply, with what came of it."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.completion import Completion, is_models_note
from trialyard.agents.conversation import Chat
from trialyard.agents.llm.tools import Toolbox
from trialyard.agents.prompts import MOVE_ALONE
from trialyard.agents.reading import STRUCTURED
from trialyard.client.history import Parts, Tick, classes_in, earned_after, forfeits_in, read_ticks
from trialyard.client.results import ActorResult, TrialResult

_IGNORED = "it was not in the form that was asked for"
_UNPLAYED = "the trial ended before it was played"


@dataclass
class ModelTurn:
    tick: int
    completion: Completion
    is_move: bool
    """It is no thought, message or reply in a wrong form that came before the move."""
    problem: str | None
    """Why it was not accepted."""
    bad_messages: list[int]
    """Where its prompt holds earlier replies that were not accepted."""
    effect: Any = None
    """What a move did: its action, and the messages with it."""
    reward: float = 0.0
    later_problem: str | None = None
    """Why a later call of the same reply was not accepted."""

    @property
    def is_accepted(self) -> bool:
        """Calls that a server parsed can be told apart. Calls in a text stand or fall together."""
        return self.problem is None and not (self.later_problem and not self.completion.tool_calls)

    @property
    def any_problem(self) -> str | None:
        return self.problem or self.later_problem

    def message(self, *, whole: bool = False) -> dict[str, Any]:
        """The reply. Unless `whole`, its calls end with the move's, since later ones may have been rejected."""
        completion = self.completion
        message: dict[str, Any] = {"role": "assistant", "content": completion.reply}
        if completion.reasoning:
            message["reasoning_content"] = completion.reasoning
        calls = completion.tool_calls
        if self.is_move and not whole:
            moves = [call for call in calls if call.name != completion.message_tool]
            calls = [call for call in calls if not any(call is later for later in moves[1:])]
        if calls:
            message["tool_calls"] = [
                {
                    "id": f"reply{index:04}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for index, call in enumerate(calls)
            ]
        return message


@dataclass
class _Seat:
    name: str
    turns: list[ModelTurn] = field(default_factory=list)
    accepted: list[bool] = field(default_factory=list)
    """For each reply that has gone into its history. A prompt holds the last so many of those."""

    def add_answer(self, tick: Tick, note: dict[str, Any], problem: str | None, effect: Any) -> None:
        completions = [Completion.from_note(request) for request in note["requests"]]
        if not completions and problem and self.turns:  # a later call of the last reply
            self.turns[-1].later_problem, self.accepted[-1] = problem, False
        unsent, has_thought = next(iter(note.get("unsent", ())), None), bool(note.get("thought"))
        for completion in completions:
            space = classes_in(tick)[self.name].action_space
            if space and completion.form == "tools" and not completion.tools:  # the first release did not record them
                completion.tools = Toolbox(space).definitions
            is_move, is_thought = completion is completions[-1], completion.form.startswith("thought")
            own = unsent if completion.only_talks else (problem or unsent) if is_move or is_thought else _IGNORED
            follows_unclear = completion is not completions[0] and completion.form in (MOVE_ALONE, STRUCTURED)
            ends_with_thought = has_thought and not is_thought
            bad = self._bad_messages(completion.prompt, ends_with_thought, follows_unclear)
            self.turns.append(ModelTurn(tick.tick, completion, is_move, own, bad, effect if is_move else None))
            if is_move or completion.only_talks:
                self.accepted.append(own is None)
                has_thought = False

    def _bad_messages(self, prompt: Chat, ends_with_thought: bool, follows_unclear: bool) -> list[int]:
        places = [place for place, message in enumerate(prompt) if message["role"] == "assistant"]
        accepted = [*self.accepted, *[True] * ends_with_thought, *[False] * follows_unclear]
        latest_first = zip(reversed(places), reversed(accepted), strict=False)
        return [place for place, is_accepted in latest_first if not is_accepted]


async def model_turns(record: Parts, trial: TrialResult, actors: list[ActorResult]) -> dict[str, list[ModelTurn]]:
    """By the name of each of these seats that a model played. A fork's inherited turns are left out."""
    seats = [_Seat(actor.name) for actor in actors]
    async with aclosing(read_ticks(record, promptly=True, with_feedback=False)) as ticks:
        async for tick in ticks:
            for seat in seats:
                for note, problem, effect in _answers(tick, seat.name, is_last=tick.tick >= trial.ticks):
                    if is_models_note(note):
                        seat.add_answer(tick, note, problem, effect)
                for other in tick.other_notes:  # a turn that ran out may have left a message in its history
                    if other.actor == seat.name and is_models_note(other.note):
                        seat.accepted += [True for request in other.note["requests"] if request.get("only_talks")]
                if seat.turns:
                    seat.turns[-1].reward += earned_after(tick)[0].get(seat.name, 0.0) + forfeits_in(tick).get(
                        seat.name, 0.0
                    )
    own = {seat.name: [turn for turn in seat.turns if turn.tick >= (trial.fork_tick or 0)] for seat in seats}
    return {name: turns for name, turns in own.items() if turns}


def _answers(tick: Tick, name: str, *, is_last: bool) -> Iterator[tuple[Any, str | None, Any]]:
    yield from ((one.note, one.reason or "it could not be read", None) for one in tick.unreadable if one.actor == name)
    if name in tick.notes and name not in tick.absent:
        said = [(message.to, message.content) for message in tick.messages if message.sender == name]
        effect = str(tick.actions[name]), said
        yield tick.notes[name], _UNPLAYED if is_last else tick.rejected.get(name), effect
