"""Defines `Harness`, the actor whose agent owns its loop."""

import functools
import inspect
import os
from collections.abc import Awaitable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import trialyard as ty
from trialyard.agents.backends.completion import Completion, note_of
from trialyard.agents.backends.providers.model import ModelOptions
from trialyard.agents.failing import answer_to_failure
from trialyard.agents.gateway.options import GatewayOptions, NotRecordedError, require_gateway, require_gateway_in_trial
from trialyard.agents.judge import Judge
from trialyard.agents.options import UNLIMITED_GAME_ATTEMPTS, check_flags, check_number, read_system
from trialyard.agents.text import grading
from trialyard.agents.text.conversation import Conversation
from trialyard.agents.text.talk import Inbox, quoted
from trialyard.agents.text.views import describe_observation, is_simulated, tools_of

if TYPE_CHECKING:
    from trialyard.agents.harness.play import Move, Play
    from trialyard.agents.harness.seating import Seating
    from trialyard.agents.harness.task import HarnessTask

Past = Sequence[ty.PastTurn | ty.Message | ty.Feedback]

_HARNESS = "harness"  # the key that marks a harness's note, and says how its agent came to that turn
_RECAPPED = "told of its past"
_PLAYED = "played"


class Harness(ty.Actor):
    """An agent that owns its loop. Subclass it, and write `run`. It needs the extra `harness`.

    Each call of a tool is one action. Each request that the agent sends to `task.base_url` is passed on to its
    provider, and is recorded, priced, cached and limited. If the provider fails, that is an outage. Any other exception
    is the agent's own failure.

    If you write an `__init__`, pass `**options` on to keep the options below. If you override another method of
    `Actor`, await or return that of this class too.

    Example:
        class Mine(ty.Harness):
            async def run(self, task):
                client = openai.AsyncOpenAI(base_url=task.base_url, api_key=task.api_key)
                reply = await client.responses.create(model="MODEL", instructions=task.instructions, input=task.prompt)
                return reply.output_text

    Args:
        system: The text that stands before the rules in `task.instructions`. Default: a brief of one line in an
            ordinary game, and otherwise none.
        system_file: The path of a text file that takes the place of `system`. Default: none.
        retries: The further tries of a request after an outage, before the agent is given the error. Default: 5.
        timeout: The seconds for each try of a request, or between two events of a stream. Default: 600.
        talk: Whether the agent has a tool for messages in an ordinary game. It always hears them. Default: False.
        hear_feedback: Whether feedback on its moves goes into its tools' results. Default: True.
        rubric: What a judge grades by. It is only for a judge's seat. Default: how well the move serves its player.
        **options: The options of `LLMActor` for its server, its prices, its limits and its cache: `base_url`,
            `api_key`, `api_key_env`, `concurrency`, `token_budget`, `cache` and the four prices. `temperature`,
            `max_tokens` and `extra` replace those fields of each request. `api` names the provider that `api_key` is
            for, where no `base_url` is given.

    Attributes:
        seat: The actor's seat, once its trial has begun.
        uses: The parts of a turn that the actor reads. Default: "legal_actions" and "text".
        response_timeout: The seconds from one call of a tool to the next, or to the agent's end. Default: 3600.
        errors_are_outages: False, since an exception is the agent's own failure.

    Raises:
        InputError: An option has a wrong value.
    """

    uses: Collection[str] | None = ("legal_actions", "text")
    response_timeout: float | None = 3600

    _shares_options_with = ModelOptions  # tells the check of option names that `**options` includes these
    _seconds_to_return = 2.0  # for an agent whose own call has ended the game

    # The defaults stand here, so that a user's subclass need not call __init__.
    _system: str | None = None
    _retries = 5
    _timeout = 600.0
    _talks = False
    _hears_feedback = True
    _rubric: str | None = None
    _unreadable = 0  # calls in a row that were no move
    _current: "Play | None" = None

    def __init__(
        self,
        *,
        system: str | None = None,
        system_file: str | os.PathLike[str] | None = None,
        retries: int = _retries,
        timeout: float = _timeout,
        talk: bool = _talks,
        hear_feedback: bool = _hears_feedback,
        rubric: str | None = None,
        **options: Any,
    ) -> None:
        require_gateway()
        check_number("retries", retries, int, 0)
        check_number("timeout", timeout, float, 0.001)
        check_flags(talk=talk, hear_feedback=hear_feedback)
        self._system = read_system(system, system_file)
        self._retries = retries
        self._timeout = timeout
        self._talks = talk
        self._hears_feedback = hear_feedback
        self._rubric = rubric
        self._model_options = ModelOptions(**options)

    def run(self, task: "HarnessTask") -> Awaitable[str | None] | str | None:
        """Runs the agent, once for each trial. It may be an `async def`, or a plain `def`, which gets a thread.

        Args:
            task: The prompt, the instructions, the tools, and the gateway's URL and key.

        Returns:
            The final answer. In an ordinary game that is not over, it is read as the seat's last move.

        Raises:
            Forfeit: Raise it to give up.
            Unavailable: Raise it for an outage that the gateway cannot know of.
        """
        raise ty.Unavailable(f"{type(self).__name__} needs a run method", permanent=True)

    async def act(self, turn: ty.Turn) -> ty.Reply | ty.Unreadable:
        """Gives the agent the result of its last call, and waits for its next. A subclass does not override it.

        Args:
            turn: The turn to answer.

        Returns:
            A `Reply` with the action, or an `Unreadable` for a call that is no move.

        Raises:
            Forfeit: The agent has returned before the game was over.
            Unavailable: The provider has failed, or a budget is spent.
        """
        if not turn.seat.max_rejections and self._unreadable >= UNLIMITED_GAME_ATTEMPTS:
            raise ty.Forfeit(f"{self._unreadable} calls in a row were no move; the last: {turn.rejection}")
        move = await self._move(turn)
        how = _RECAPPED if self._play.recap else _PLAYED
        note = note_of(self._name, [], harness=how, packed_replies=move.replies)
        if move.error:
            return answer_to_failure(turn.seat, move.error, note)
        if move.reason:
            return ty.Unreadable(move.written, reason=move.reason, note=note)
        return ty.Reply(move.action, note=note)

    def on_start(self, seat: ty.Seat) -> None:
        """Checks that the seat is one that an agent can take.

        Args:
            seat: The actor's seat.

        Raises:
            Unavailable: The seat only watches, or the option `rubric` is set and the seat is not a judge's.
        """
        if not (seat.action_space or grading.is_judge(seat)):
            raise ty.Unavailable(f"the seat '{seat.name}' neither acts nor judges, so it has no task", permanent=True)
        grading.check_rubric(self._rubric, seat)

    def on_observation(self, turn: ty.Turn) -> Awaitable[None] | None:
        """Notes a view. In a judge's seat, has the agent grade the move that led to it.

        Args:
            turn: An observation that asks for no action.

        Returns:
            For a judge, an awaitable that does the grading. Otherwise None.
        """
        if grading.is_judge(turn.seat):
            return self._grade(turn)
        self._seating.see(turn)
        if self._current:
            self._current.see(turn)
        return None

    def on_message(self, message: ty.Message) -> None:
        """Keeps a message for the agent's next result, unless the seat is a simulated user's.

        Args:
            message: The message that another participant has sent to this seat.
        """
        if not is_simulated(self.seat):
            self._inbox.add(message)

    def on_feedback(self, feedback: ty.Feedback) -> None:
        """Keeps feedback for the agent's next result, unless the option `hear_feedback` is false.

        Args:
            feedback: The opinions on one of this seat's moves.
        """
        self._inbox.add(feedback)

    async def restore(self, history: Past) -> None:
        """Brings the agent to where the game is, after a recovery or in a fork. It sends no request.

        The agent is run again, and is answered from the record. If it then does anything else than it did, or if the
        moves were another's, it starts anew at the next turn, with the game so far before its prompt.

        Args:
            history: The seat's earlier turns, messages and feedback, in order.
        """
        if await self._repeats(history):
            return
        await self._stop(None, 0)
        vars(self).pop("_inbox", None)
        self._unreadable = 0
        lines = []
        for past in history:
            if not isinstance(past, ty.PastTurn):
                self._hear(past)
                continue
            self._seating.see(past.turn)
            if past.action is not None and self.seat.action_space:
                move = self.seat.action_space.to_text(past.action)
                lines.append(f"You were shown:\n{quoted(describe_observation(past.turn))}\nYou did:\n{quoted(move)}")
        if lines:
            self._play.recap = "\n\n".join(["This has happened so far.", *lines, "Go on from here.\n\n"])

    async def on_end(self, ending: ty.Ending) -> None:
        """Gives the agent the result of the call that ended the game, and stops it.

        Args:
            ending: The end of the trial.
        """
        await self._stop(ending.outcome, self._seconds_to_return)

    async def close(self) -> None:
        """Stops the agent, if it is still running."""
        await self._stop(None, 0)

    @property
    def _name(self) -> str:
        """The name under which notes record the agent's moves."""
        return type(self).__name__

    @functools.cached_property
    def _model_options(self) -> ModelOptions:
        return ModelOptions()

    @functools.cached_property
    def _inbox(self) -> Inbox:
        return Inbox(hears_feedback=self._hears_feedback)

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(UNLIMITED_GAME_ATTEMPTS, has_rubric=bool(self._rubric))

    @functools.cached_property
    def _seating(self) -> "Seating":
        require_gateway_in_trial()
        from trialyard.agents.harness import seating

        if grading.is_judge(self.seat):
            return seating.AsJudge(self.seat, self._system, self._rubric)
        if tools_of(self.seat) is not None:
            return seating.InConversation(self.seat, self._system)
        return seating.InGame(self.seat, self._system, talks=self._talks)

    @property
    def _play(self) -> "Play":
        """The present run of the agent, which is made on first use."""
        if self._current is None:
            seating = self._seating
            from trialyard.agents.harness.play import Play

            options = GatewayOptions(self._name, self._model_options, self._retries, self._timeout)
            self._current = Play(self.seat, seating, options, self._inbox, run=self._run)
        return self._current

    async def _run(self, task: "HarnessTask") -> object:
        is_async = inspect.iscoroutinefunction(self.run)
        answer = self.run(task) if is_async else await ty.threaded(self.run)(task)
        return await answer if inspect.isawaitable(answer) else answer

    async def _move(self, turn: ty.Turn, recorded: str | None = None) -> "Move":
        self._seating.see(turn)
        move = await self._play.move(turn, recorded)
        self._unreadable = self._unreadable + 1 if move.reason else 0
        return move

    async def _stop(self, outcome: ty.Outcome | None, seconds: float) -> None:
        play = self._current
        self._current = None
        if play:
            await play.stop(outcome, seconds)

    def _hear(self, news: ty.Message | ty.Feedback) -> None:
        if isinstance(news, ty.Message):
            self.on_message(news)
        else:
            self.on_feedback(news)

    async def _repeats(self, history: Past) -> bool:
        """Runs the agent through its past with the recorded replies. Returns whether it made the same moves."""
        space = self.seat.action_space
        turns = [past for past in history if isinstance(past, ty.PastTurn)]
        answered = [past for past in turns if past.action is not None or past.note is not None]
        own = {"model": self._name, _HARNESS: _PLAYED}
        if not all(isinstance(past.note, dict) and own.items() <= past.note.items() for past in answered):
            return False
        for past in history:
            if not isinstance(past, ty.PastTurn):
                self._hear(past)
            elif space is None:
                self._judge.look(past.turn, self._inbox)
            elif past.note is None:
                self.on_observation(past.turn)
            else:
                try:
                    move = await self._move(past.turn, past.note.get("packed_replies", ""))
                except (NotRecordedError, ty.Forfeit):
                    return False
                actions = [action if action is None else space.encode(action) for action in (move.action, past.action)]
                if move.error or actions[0] != actions[1]:
                    return False
        return True

    async def _grade(self, turn: ty.Turn) -> None:
        from trialyard.agents.harness.seating import AsJudge

        seating = self._seating
        assert isinstance(seating, AsJudge)

        async def ask(_: Conversation, prompt: str) -> Completion:
            seating.question = prompt
            move = await self._move(turn)
            if move.error:
                answer_to_failure(turn.seat, move.error, None)
            return Completion(reply=move.action)

        if question := self._judge.look(turn, self._inbox):
            grades, details = await self._judge.grade(turn, question, ask)
            grading.give(turn, grades, note_of(self._name, [], graded_tick=turn.tick - 1, **details), {})
