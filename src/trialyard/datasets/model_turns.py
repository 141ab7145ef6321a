"""A trial as its models saw it: each request and reply, with what came of it."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.backends.completion import Completion, is_models_note
from trialyard.agents.llm.tools import Toolbox
from trialyard.agents.reading import STRUCTURED
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.prompts import MOVE_ALONE
from trialyard.client.history import Parts, Tick, classes_in, read_ticks, recorded_of, seating_of
from trialyard.client.results import ActorResult, TrialResult
from trialyard.record.transitions import ACTOR, TransitionReader, Transitions, credited
from trialyard.spec.spaces.space import Space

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
    """Where its prompt holds earlier replies that were not accepted, or that were another's moves."""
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
class _Answer:
    tick: int
    note: Any
    problem: str | None = None
    effect: Any = None
    """None unless it is a move."""
    is_unfinished: bool = False
    """Its turn ran out, and only its note was recorded."""


@dataclass
class _Seat:
    name: str
    space: Space | None
    answers: list[_Answer] = field(default_factory=list)
    earnings: list[tuple[int, float]] = field(default_factory=list)
    """The reward of each of its own moves, and each payment for a forfeit, with their ticks."""
    turns: list[ModelTurn] = field(default_factory=list)
    accepted: list[bool] = field(default_factory=list)
    """For each reply in its history, whether it is the model's own and was accepted. A prompt holds the last ones."""

    def own_turns(self, fork_tick: int | None) -> list[ModelTurn]:
        """Makes the turns of its answers, and returns those that a fork has not inherited."""
        notes = [answer.note for answer in self.answers if answer.tick >= (fork_tick or 0)]
        models = [note["model"] for note in notes if is_models_note(note)]
        for answer in self.answers if models else ():
            if not (is_models_note(answer.note) and answer.note["model"] in models):
                # A fork's model is told of the moves of others in its seat, and of a given one, as if it had made them.
                if answer.effect is not None:
                    self.accepted.append(False)
            elif answer.is_unfinished:  # it may have left a message in its history
                self.accepted += [True for request in answer.note["requests"] if request.get("only_talks")]
            else:
                self._add_answer(answer.tick, answer.note, answer.problem, answer.effect)
        ticks = [turn.tick for turn in self.turns]
        for tick, reward in self.earnings:
            if (place := credited(ticks, tick)) is not None:
                self.turns[place].reward += reward
        return [turn for turn in self.turns if turn.tick >= (fork_tick or 0)]

    def _add_answer(self, tick: int, note: dict[str, Any], problem: str | None, effect: Any) -> None:
        completions = [Completion.from_note(request) for request in note["requests"]]
        if not completions and problem and self.turns:  # a later call of the last reply
            self.turns[-1].later_problem, self.accepted[-1] = problem, False
        unsent, has_thought = next(iter(note.get("unsent", ())), None), bool(note.get("thought"))
        for completion in completions:
            space = self.space
            if space and completion.form == "tools" and not completion.tools:  # the first release did not record them
                completion.tools = Toolbox(space).definitions
            is_move, is_thought = completion is completions[-1], completion.form.startswith("thought")
            own = unsent if completion.only_talks else (problem or unsent) if is_move or is_thought else _IGNORED
            follows_unclear = completion is not completions[0] and completion.form in (MOVE_ALONE, STRUCTURED)
            ends_with_thought = has_thought and not is_thought
            bad = self._bad_messages(completion.prompt, ends_with_thought, follows_unclear)
            self.turns.append(ModelTurn(tick, completion, is_move, own, bad, effect if is_move else None))
            if is_move or completion.only_talks:
                self.accepted.append(own is None)
                has_thought = False

    def _bad_messages(self, prompt: Chat, ends_with_thought: bool, follows_unclear: bool) -> list[int]:
        places = [place for place, message in enumerate(prompt) if message["role"] == "assistant"]
        accepted = [*self.accepted, *[True] * ends_with_thought, *[False] * follows_unclear]
        latest_first = zip(reversed(places), reversed(accepted), strict=False)
        return [place for place, is_accepted in latest_first if not is_accepted]


async def model_turns(record: Parts, trial: TrialResult, actors: list[ActorResult]) -> dict[str, list[ModelTurn]]:
    """Returns the turns of each of these seats that a model played, by name. A fork's inherited ones are left out."""
    async with aclosing(read_ticks(record)) as ticks:
        if (tick := await anext(ticks, None)) is None:
            return {}
        names = {actor.name for actor in actors}
        seats = {
            number: _Seat(actor.name, classes_in(tick)[actor.name].action_space)
            for number, actor in enumerate(trial.actors)
            if actor.name in names & classes_in(tick).keys()
        }
        reader = TransitionReader(seating_of(tick).params, seats)
        while tick is not None:
            reader.add_play(recorded_of(tick))
            _note_earnings(seats, reader.take_complete())
            for seat in seats.values():
                answers = _answers(tick, seat.name, is_last=tick.tick >= trial.ticks)
                may_be_told = trial.fork_tick is not None and tick.tick <= trial.fork_tick
                seat.answers += [answer for answer in answers if may_be_told or is_models_note(answer.note)]
            # The last reply bears a forfeit even if it made no move, as an unreadable one has a row here.
            for number, reward in recorded_of(tick).forfeits():
                if number in seats:
                    seats[number].earnings.append((tick.tick, reward))
            tick = await anext(ticks, None)
    _note_earnings(seats, reader.rest())
    own = {seat.name: seat.own_turns(trial.fork_tick) for seat in seats.values()}
    return {name: turns for name, turns in own.items() if turns}


def _note_earnings(seats: dict[int, _Seat], found: list[Transitions]) -> None:
    for own in found:
        if not seats[own.seat].answers:  # no model has played it, and a long trial must not fill the memory
            continue
        rewards = zip(own.ticks, own.rewards, strict=True)
        seats[own.seat].earnings += [(tick, reward) for tick, reward in rewards if own.played_by(tick) == ACTOR]


def _answers(tick: Tick, name: str, *, is_last: bool) -> Iterator[_Answer]:
    for attempt in tick.unreadable:
        if attempt.actor == name:
            yield _Answer(tick.tick, attempt.note, attempt.reason or "it could not be read")
    if name in tick.actions and name not in tick.absent:
        said = [(message.to, message.content) for message in tick.messages if message.sender == name]
        problem = _UNPLAYED if is_last else tick.rejected.get(name)
        yield _Answer(tick.tick, tick.notes.get(name), problem, effect=(str(tick.actions[name]), said))
    for other in tick.other_notes:
        if other.actor == name:
            yield _Answer(tick.tick, other.note, is_unfinished=True)
