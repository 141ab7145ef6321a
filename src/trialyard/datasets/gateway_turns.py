"""Makes turns of the calls that a seat's agent has sent through the gateway, and says what came of each."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from trialyard.agents.backends.completion import Completion, is_models_note
from trialyard.client.notes import is_harness_note
from trialyard.datasets.histories import Prefix, Verdicts, gist
from trialyard.datasets.move_sources import MoveSources
from trialyard.datasets.tidying import tidy_choices
from trialyard.datasets.tool_calls import read_arguments
from trialyard.datasets.turns import IGNORED, UNPLAYED, Answer, ModelTurn, failure_in
from trialyard.spec.spaces.space import Space


@dataclass(eq=False)
class _Call:
    """A call that has succeeded."""

    turn: ModelTurn
    choices: list[Completion]
    path: list[Prefix]
    """Its prompt."""
    precedes_failure: bool = False
    """Whether a later call has failed before the seat could answer."""

    @property
    def exchange(self) -> Hashable:
        """A value that is equal for calls which got the same reply to the same prompt, at one tick."""
        return self.turn.tick, self.turn.model, self.path[-1], gist(self.turn.message())


class GatewayCalls:
    """Collects one seat's calls and answers, a tick at a time.

    Each prompt repeats most of the one before, so equal messages, tools and tokens are kept only once.
    """

    def __init__(self, space: Space | None) -> None:
        self._space = space
        self._sources = MoveSources(space) if space else None
        self._prompts = Prefix()
        self._tool_sets: list[list[dict[str, Any]]] = []
        self._tokens: dict[int, int] = {}
        self._calls: list[_Call] = []
        self._answered = 0  # the number of calls that came before the last answer
        self._played = 0  # the number that came before the last move that was played
        self._last_tick = -1  # of any call, even one that failed
        self.movers: dict[int, ModelTurn] = {}
        """The reply that each move came from, by the move's tick."""

    def add_tick(self, tick: int, notes: Mapping[int, list[dict[str, Any]]], answers: list[Answer]) -> None:
        """Takes a tick's answers, and the notes of its calls by the number of answers that came before them."""
        if not (self._sources and (notes or self._calls)):  # a judge makes no moves to learn from
            return
        given = [answer for answer in answers if not answer.is_unfinished]
        for attempt in range(max([len(given), *notes]) + 1):
            for note in notes.get(attempt, ()):
                self._add_call(tick, note)
            if attempt < len(given):
                self._add_answer(given[attempt], self._sources)

    def has_any_since(self, tick: int) -> bool:
        """Returns whether the seat has made a call at this tick or later."""
        return self._last_tick >= tick

    def turns(self, asked: list[ModelTurn]) -> list[ModelTurn]:
        """Returns a turn for each call that has succeeded. They replace the turns in which a text actor was `asked`."""
        # Of equal replies only one is taken for the move, but the others would have fared no better.
        problems = {call.exchange: call.turn.problem for call in self._calls if call.turn.problem}
        verdicts = Verdicts()
        for turn in asked:  # an agent may pass these prompts on, with moves in them that its model never wrote
            prompt = turn.completion.prompt
            for place in turn.bad_messages:
                verdicts.add(Prefix(prompt[place - 1]), Prefix(prompt[place]), is_accepted=False)
        for call in self._calls:
            turn = call.turn
            twins_problem = None if turn.is_move else problems.get(call.exchange)
            turn.problem = turn.problem or _flaw_in(turn) or twins_problem
            if turn.played_at is None:
                turn.problem = turn.problem or UNPLAYED
            turn.bad_messages = verdicts.bad_places(call.path)
            calls = [made.as_in_message() for made in turn.completion.tool_calls]  # with the ids that the server gave
            verdicts.add(call.path[-1], Prefix({**turn.message(), "tool_calls": calls}), is_accepted=turn.is_accepted)
        return [call.turn for call in self._calls]

    def _add_call(self, tick: int, note: dict[str, Any]) -> None:
        self._last_tick = tick
        unanswered = self._calls[self._answered :]
        if not note["requests"]:
            for earlier in unanswered:
                earlier.precedes_failure = True
            return
        completion = Completion.from_note(note["requests"][-1])
        ids = completion.prompt_token_ids
        completion.prompt_token_ids = list(map(self._tokens.setdefault, ids, ids))
        choices = tidy_choices(completion)
        path = self._prompts.path(choices[0].prompt)
        prompt = [prefix.message for prefix in path[1:]]
        if choices[0].tools not in self._tool_sets:
            self._tool_sets.append(choices[0].tools)
        tools = self._tool_sets[self._tool_sets.index(choices[0].tools)]
        for choice in choices:
            choice.prompt = prompt
            choice.tools = tools
        turn = ModelTurn(
            tick, choices[0], is_move=False, problem=None, bad_messages=[], is_one_action=True, model=str(note["model"])
        )
        call = _Call(turn, choices, path)
        if repeated := next((earlier for earlier in unanswered if _is_made_again(earlier, call)), None):
            self._calls.remove(repeated)
        self._calls.append(call)

    def _add_answer(self, answer: Answer, sources: MoveSources) -> None:
        for call in self._calls[self._answered :]:
            sources.add(call.turn, call.choices)
        self._answered = len(self._calls)
        problem = answer.problem
        source = None
        if failure := failure_in(answer.action, self._space):
            source = sources.end_turn()
            problem = f"the agent failed after it: {failure}"
        elif is_harness_note(answer.note):
            source = sources.of_move(answer)
        elif is_models_note(answer.note) and answer.note["requests"]:
            *unclear, source = sources.of_texts([request["reply"] for request in answer.note["requests"]])
            problem = problem or answer.unsent
            for turn in filter(None, unclear):
                turn.problem = IGNORED
        else:  # another actor gave it, before a fork
            sources.end_turn()
        if source:
            if not source.is_move:
                source.takes_our_words = source.tick == answer.tick and sources.takes_our_words(source.completion)
            source.effect = [*_as_list(source.effect), answer.effect] if source.is_move else answer.effect
            source.is_move = True
            source.problem = source.problem or problem
        if answer.payload is None or answer.problem == UNPLAYED:
            return
        if source:
            self.movers[answer.tick] = source
        for call in self._calls[self._played :]:
            call.turn.played_at = answer.tick
        self._played = len(self._calls)


def _as_list(effect: Any) -> list[Any]:
    """Returns the effects of a reply's moves so far. That of a lone move is in no list, as for any other model."""
    return effect if isinstance(effect, list) else [effect]


def _is_made_again(earlier: _Call, later: _Call) -> bool:
    """Returns whether a call only repeats one of the same turn, as when an outage has made the turn begin again."""
    first = earlier.turn.completion
    second = later.turn.completion
    has_begun_again = earlier.precedes_failure or (second.cache_hit and not first.cache_hit)
    is_same_request = earlier.path[-1] is later.path[-1] and first.tools is second.tools
    return has_begun_again and is_same_request and earlier.turn.message() == later.turn.message()


def _flaw_in(turn: ModelTurn) -> str | None:
    """Returns why a reply is not one to learn from, whatever its agent made of it, or None."""
    completion = turn.completion
    if completion.cut_short:
        return "it was cut short by the token cap"
    if any(read_arguments(call.arguments) is None for call in completion.tool_calls):
        return "the arguments of its call are no JSON object"
    if completion.is_empty and not turn.is_move:  # as a last answer, it says that the calls have done the task
        return "the reply is empty"
    return None
