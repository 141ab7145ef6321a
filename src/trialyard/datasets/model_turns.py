"""Reads a trial as its models saw it: each request and reply, with what came of it."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.backends.completion import Completion, ToolCall, is_models_note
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
    """A request to a model and its reply, with what came of the reply."""

    tick: int
    completion: Completion
    is_move: bool
    """Whether the reply was the move, and not a thought, a message or a reply in a wrong form that came before it."""
    problem: str | None
    """The reason that the reply was not accepted, if it was not."""
    bad_messages: list[int]
    """The places in the prompt of earlier replies that were not accepted, or that were another actor's moves."""
    effect: Any = None
    """A move's action as text, and the messages that were sent with it. Equal effects did the same thing."""
    reward: float = 0.0
    later_problem: str | None = None
    """The reason that a later call of the same reply was not accepted."""
    is_one_action: bool = False
    """Whether all the calls of the reply are one action, as in a conversation."""

    @property
    def is_accepted(self) -> bool:
        """Whether the reply's move or message was accepted.

        Calls that a server parsed can be told apart, so a later call's problem leaves the first call accepted. Calls in
        a text stand or fall together.
        """
        return self.problem is None and not (self.later_problem and not self.completion.tool_calls)

    @property
    def any_problem(self) -> str | None:
        """The reason that the reply, or any later call of it, was not accepted."""
        return self.problem or self.later_problem

    def message(self, *, whole: bool = False) -> dict[str, Any]:
        """Returns the reply as an assistant's message.

        Unless `whole`, it has only the first of its calls that make moves, since later ones may have been rejected.
        """
        completion = self.completion
        calls = completion.tool_calls
        if self.is_move and not (whole or self.is_one_action):
            moves = [call for call in calls if call.name != completion.message_tool]
            calls = [call for call in calls if not any(call is later for later in moves[1:])]
        return as_message(completion, calls)


def as_message(completion: Completion, calls: list[ToolCall]) -> dict[str, Any]:
    """Returns a reply as an assistant's message, with these of its calls."""
    message: dict[str, Any] = {"role": "assistant", "content": completion.reply}
    if completion.reasoning:
        message["reasoning_content"] = completion.reasoning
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
    """Something that the record has of a seat at one tick: a move, an unreadable attempt, or only a note."""

    tick: int
    note: Any
    problem: str | None = None
    effect: Any = None
    """The move's effect, as in a `ModelTurn`. It is None unless the answer is a move."""
    is_unfinished: bool = False
    """Whether its turn ran out, so that only its note was recorded."""


@dataclass
class _Seat:
    """Collects one seat's answers and earnings from a record, and then makes its model's turns of them."""

    name: str
    space: Space | None
    answers: list[_Answer] = field(default_factory=list)
    earnings: list[tuple[int, float]] = field(default_factory=list)
    """The reward of each of its own moves, and each payment for a forfeit, with their ticks."""
    turns: list[ModelTurn] = field(default_factory=list)
    accepted: list[bool] = field(default_factory=list)
    """Whether each reply in its history is the model's own and was accepted. A prompt holds the latest replies."""

    def own_turns(self, fork_tick: int | None) -> list[ModelTurn]:
        """Makes the turns of its answers, and returns those that a fork has not inherited."""
        first_tick = fork_tick or 0
        notes = [answer.note for answer in self.answers if answer.tick >= first_tick]
        models = [note["model"] for note in notes if is_models_note(note)]
        if not models:
            return []
        for answer in self.answers:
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
        return [turn for turn in self.turns if turn.tick >= first_tick]

    def _add_answer(self, tick: int, note: dict[str, Any], problem: str | None, effect: Any) -> None:
        """Adds a turn for each request in an answer's note. The last of them gave the move."""
        completions = [Completion.from_note(request) for request in note["requests"]]
        if not completions and problem and self.turns:  # the answer was a later call of the last reply
            self.turns[-1].later_problem = problem
            self.accepted[-1] = False
        unsent = next(iter(note.get("unsent", ())), None)  # why one of its messages could not be sent
        has_thought = bool(note.get("thought"))
        for completion in completions:
            space = self.space
            if space and completion.form == "tools" and not completion.tools:  # the first release did not record them
                completion.tools = Toolbox(space).definitions
            is_move = completion is completions[-1]
            is_thought = completion.form.startswith("thought")
            if completion.only_talks:
                own_problem = unsent
            elif is_move or is_thought:
                own_problem = problem or unsent
            else:
                own_problem = _IGNORED
            follows_unclear = completion is not completions[0] and completion.form in (MOVE_ALONE, STRUCTURED)
            ends_with_thought = has_thought and not is_thought
            turn = ModelTurn(
                tick=tick,
                completion=completion,
                is_move=is_move,
                problem=own_problem,
                bad_messages=self._bad_messages(completion.prompt, ends_with_thought, follows_unclear),
                effect=effect if is_move else None,
                is_one_action=bool(space and space.tools is not None),
            )
            self.turns.append(turn)
            if is_move or completion.only_talks:  # only these replies stay in the history
                self.accepted.append(own_problem is None)
                has_thought = False

    def _bad_messages(self, prompt: Chat, ends_with_thought: bool, follows_unclear: bool) -> list[int]:
        """Returns the places in a prompt of the replies that were not accepted.

        After its history, a prompt may hold this turn's thought, and then an unclear reply that is being asked about.
        """
        places = [place for place, message in enumerate(prompt) if message["role"] == "assistant"]
        accepted = list(self.accepted)
        if ends_with_thought:
            accepted.append(True)
        if follows_unclear:
            accepted.append(False)
        # The two are lined up from their ends, since a prompt may lack the oldest replies.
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
                # A fork's model is told of the earlier moves in its seat, whoever made them.
                may_be_told = trial.fork_tick is not None and tick.tick <= trial.fork_tick
                seat.answers += [answer for answer in answers if may_be_told or is_models_note(answer.note)]
            # The last reply bears a forfeit even if it made no move, since an unreadable reply has a turn too.
            for number, reward in recorded_of(tick).forfeits():
                if number in seats:
                    seats[number].earnings.append((tick.tick, reward))
            tick = await anext(ticks, None)
    _note_earnings(seats, reader.rest())
    by_seat = {seat.name: seat.own_turns(trial.fork_tick) for seat in seats.values()}
    return {name: turns for name, turns in by_seat.items() if turns}


def _note_earnings(seats: dict[int, _Seat], complete: list[Transitions]) -> None:
    """Adds to each seat's earnings the rewards of the moves that its actor chose."""
    for transitions in complete:
        seat = seats[transitions.seat]
        if not seat.answers:  # no model has played it, and a long trial must not fill the memory
            continue
        rewards = zip(transitions.ticks, transitions.rewards, strict=True)
        seat.earnings += [(tick, reward) for tick, reward in rewards if transitions.played_by(tick) == ACTOR]


def _answers(tick: Tick, name: str, *, is_last: bool) -> Iterator[_Answer]:
    """Yields a seat's answers at one tick: its unreadable attempts, its move, and the notes of unfinished turns."""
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
