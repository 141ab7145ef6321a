"""Reads a trial as its models saw it: each request and reply, with what came of it."""

from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass, field

from trialyard.agents.backends.completion import Completion, is_models_note
from trialyard.agents.llm.tools import Toolbox
from trialyard.agents.reading import STRUCTURED
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.prompts import MOVE_ALONE
from trialyard.agents.tool_loop import NATIVE
from trialyard.client.history import Parts, Tick, classes_in, read_ticks, recorded_of, seating_of
from trialyard.client.notes import calls_by_attempt, is_gateway_note
from trialyard.client.results import ActorResult, TrialResult
from trialyard.datasets.gateway_turns import GatewayCalls
from trialyard.datasets.turns import IGNORED, UNPLAYED, Answer, ModelTurn
from trialyard.record.transitions import ACTOR, TransitionReader, Transitions, credited
from trialyard.spec.spaces.space import Space


@dataclass
class _Seat:
    """Collects one seat's answers and earnings from a record, and then makes its model's turns of them."""

    name: str
    space: Space | None
    calls: GatewayCalls
    answers: list[Answer] = field(default_factory=list)
    earnings: list[tuple[int, float]] = field(default_factory=list)
    """The reward of each of its own moves, and each payment for a forfeit, with their ticks."""
    turns: list[ModelTurn] = field(default_factory=list)
    accepted: list[bool] = field(default_factory=list)
    """Whether each reply in its history is the model's own and was accepted. A prompt holds the latest replies."""

    def own_turns(self, first_tick: int) -> list[ModelTurn] | None:
        """Makes its turns, and returns those from a tick on. Returns None if it has asked no model since then."""
        self._add_answers(first_tick)
        is_through_gateway = self.calls.has_any_since(first_tick)
        turns = self.calls.turns(asked=self.turns) if is_through_gateway else self.turns
        ticks = [turn.tick for turn in turns]
        for tick, reward in self.earnings:
            if is_through_gateway and tick in self.calls.movers:
                self.calls.movers[tick].reward += reward
            elif (place := credited(ticks, tick)) is not None:
                turns[place].reward += reward
        own = [turn for turn in turns if turn.tick >= first_tick]
        return own if own or is_through_gateway else None

    def _add_answers(self, first_tick: int) -> None:
        """Makes a turn of each request in its answers' notes, for the models that have answered from a tick on."""
        notes = [answer.note for answer in self.answers if answer.tick >= first_tick]
        models = [note["model"] for note in notes if is_models_note(note)]
        for answer in self.answers:
            if not (is_models_note(answer.note) and answer.note["model"] in models):
                # A fork's model is told of the moves of others in its seat, and of a given one, as if it had made them.
                if answer.effect is not None:
                    self.accepted.append(False)
            elif answer.is_unfinished:  # it may have left a message in its history
                self.accepted += [True for request in answer.note["requests"] if request.get("only_talks")]
            else:
                self._add_answer(answer)

    def _add_answer(self, answer: Answer) -> None:
        """Adds a turn for each request in an answer's note. The last of them gave the move."""
        note = answer.note
        problem = answer.problem
        completions = [Completion.from_note(request) for request in note["requests"]]
        if not completions and problem and self.turns:  # the answer was a later call of the last reply
            self.turns[-1].later_problem = problem
            self.accepted[-1] = False
        has_thought = bool(note.get("thought"))
        for completion in completions:
            space = self.space
            if space and completion.form == "tools" and not completion.tools:  # the first release did not record them
                completion.tools = Toolbox(space).definitions
            is_move = completion is completions[-1]
            is_thought = completion.form.startswith("thought")
            if completion.only_talks:
                own_problem = answer.unsent
            elif is_move or is_thought:
                own_problem = problem or answer.unsent
            else:
                own_problem = IGNORED
            follows_unclear = completion is not completions[0] and completion.form in (MOVE_ALONE, STRUCTURED)
            ends_with_thought = has_thought and not is_thought
            turn = ModelTurn(
                tick=answer.tick,
                completion=completion,
                is_move=is_move,
                problem=own_problem,
                bad_messages=self._bad_messages(completion.prompt, ends_with_thought, follows_unclear),
                effect=answer.effect if is_move else None,
                is_one_action=bool(space and space.tools is not None),
                model=str(note["model"]),
                takes_our_words=completion.form in ("text", NATIVE),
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
    """Returns the turns of each of these seats that a model played, by name. A fork's inherited ones are left out.

    A seat whose calls through the gateway have all failed is there with no turns.
    """
    async with aclosing(read_ticks(record)) as ticks:
        if (tick := await anext(ticks, None)) is None:
            return {}
        names = {actor.name for actor in actors}
        spaces = {name: kind.action_space for name, kind in classes_in(tick).items() if name in names}
        seats = {
            number: _Seat(actor.name, spaces[actor.name], GatewayCalls(spaces[actor.name]))
            for number, actor in enumerate(trial.actors)
            if actor.name in spaces
        }
        reader = TransitionReader(seating_of(tick).params, seats)
        while tick is not None:
            reader.add_play(recorded_of(tick))
            _note_earnings(seats, reader.take_complete())
            calls = calls_by_attempt(tick)
            for number, seat in seats.items():
                answers = list(_answers(tick, number, is_last=tick.tick >= trial.ticks))
                seat.calls.add_tick(tick.tick, calls.get(seat.name, {}), answers)
                # A fork's model is told of the earlier moves in its seat, whoever made them.
                may_be_told = trial.fork_tick is not None and tick.tick <= trial.fork_tick
                seat.answers += [answer for answer in answers if may_be_told or is_models_note(answer.note)]
            # The last reply bears a forfeit even if it made no move, since an unreadable reply has a turn too.
            for number, reward in recorded_of(tick).forfeits():
                if number in seats:
                    seats[number].earnings.append((tick.tick, reward))
            tick = await anext(ticks, None)
    _note_earnings(seats, reader.rest())
    by_seat = {seat.name: seat.own_turns(trial.fork_tick or 0) for seat in seats.values()}
    return {name: turns for name, turns in by_seat.items() if turns is not None}


def _note_earnings(seats: dict[int, _Seat], complete: list[Transitions]) -> None:
    """Adds to each seat's earnings the rewards of the moves that its actor chose."""
    for transitions in complete:
        seat = seats[transitions.seat]
        if not seat.answers:  # no model has played it, and a long trial must not fill the memory
            continue
        rewards = zip(transitions.ticks, transitions.rewards, strict=True)
        seat.earnings += [(tick, reward) for tick, reward in rewards if transitions.played_by(tick) == ACTOR]


def _answers(tick: Tick, seat: int, *, is_last: bool) -> Iterator[Answer]:
    """Yields a seat's answers at one tick: its unreadable attempts, its move, and the notes of unfinished turns."""
    name = seating_of(tick).names[seat]
    for attempt in tick.unreadable:
        if attempt.actor == name:
            yield Answer(tick.tick, attempt.note, attempt.reason or "it could not be read", text=attempt.text)
    if name in tick.actions and name not in tick.absent:
        said = [(message.to, message.content) for message in tick.messages if message.sender == name]
        problem = UNPLAYED if is_last else tick.rejected.get(name)
        action = tick.actions[name]
        payload = next(move.payload for move in recorded_of(tick).moves() if move.seat == seat)
        yield Answer(tick.tick, tick.notes.get(name), problem, (str(action), said), action=action, payload=payload)
    for other in tick.other_notes:
        if other.actor == name and not is_gateway_note(other.note):
            yield Answer(tick.tick, other.note, is_unfinished=True)
