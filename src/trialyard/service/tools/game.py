"""Defines `ToolGame`, the class that the author of a task with tools subclasses."""

import json
import math
import time
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, contextmanager
from typing import Any, TypeVar

from trialyard import pb
from trialyard.errors import ContractError, InputError, brief, describe
from trialyard.service.actor import Unavailable
from trialyard.service.declared_game import DeclaredGame
from trialyard.service.environment import ServedTrial, Step, StepAfterFailure, Trial
from trialyard.service.tools.functions import MethodTool, Tool, as_output, cut
from trialyard.service.tools.mcp_server import Address
from trialyard.service.tools.sandbox.sandbox import Sandbox, sharing_of
from trialyard.service.tools.sandbox.sharing import Sharing
from trialyard.service.tools.scores import Scores, named_scores
from trialyard.service.tools.toolset import Caller, awaited, toolset_of
from trialyard.spec.schema_spec import JUDGE, schema_spec
from trialyard.spec.spaces.chat_space import (
    VIEW_SCHEMA,
    Reply,
    View,
    ends_conversation,
    reply_schema,
    view_text,
    write_call,
)
from trialyard.spec.spec import Spec, compiled
from trialyard.spec.tasks import ANSWER, END_CONVERSATION, SCORES, USER_RULES, ScoreError

Resource = TypeVar("Resource")

AGENT = "agent"
USER = "user"
_TASK = "task"
_GREETING = "Hi! How can I help you today?"  # what a user who speaks first answers
_SILENCE = "(no words)"
_NO_TASK = """. The trial has no task: give one, as in --config 'task={"id": 1}'"""
_MOST_CALLS = 100  # of one reply, so that its results fit in a step
_RESPONSE_TIMEOUT = 600
_END = Tool(
    END_CONVERSATION,
    "End the conversation, once your request has been dealt with or cannot be.",
    {"type": "object", "properties": {}, "additionalProperties": False},
)


class TaskError(Exception):
    """An exception in a game's own method, with its task. It is no `Error`, so that its traceback is logged."""


class ToolGame(DeclaredGame):
    """A task in which an agent calls tools, talks, and is scored. It needs no .proto and no trial file.

    A subclass's docstring is the agent's instructions. Write `start` and `score`, and mark each tool with `@ty.tool`.
    Tools need the extra `tools`. Any of the methods may be `async def`. The agent's seat is "agent". Its first reply
    without a call is its final answer, unless the game has a user: see `user_brief`.

    Example:
        class Sums(ty.ToolGame):
            '''Answer with the number alone.'''

            def start(self, task):
                return task["question"]

            @ty.tool
            def add(self, a: int, b: int) -> int:
                '''Add two numbers.'''
                return a + b

            def score(self, answer):
                return answer == self.task["answer"]

        params = ty.game(Sums, task={"question": "What is 2 + 3?", "answer": "5"})

    Attributes:
        task: The task's row, of which each trial has its own copy.
        trial: The `Trial`, with its `rng` and its `config`.
        messages: The conversation so far, for `score` or a tool to read. Each message has a `role`, which is "user",
            "assistant" or "tool", and its `content`. A reply may have `tool_calls`, each with a `name` and `arguments`.
            A result has its tool's `name`, and `is_error`.
        max_replies: The number of the agent's replies after which the game is scored and truncated. Default: 50.
        max_output: The most characters of one result, or of one message to the user. The middle of a longer one is cut,
            and marked. Default: 16,000.
        mcp_servers: The MCP servers whose tools are offered too. Each is a URL, or a command that is started for each
            trial. A class that names any is not `replayable`, unless it says so itself. They need the extra `mcp`.
        uses_sandbox: Whether the game opens a `Sandbox`. It is then refused at once on a machine that can have none,
            and is not `replayable`, unless it says so itself. Default: False.
        judges: The names of seats that only watch and give feedback.
        settings: The fields of `trial.config` that hold for all tasks, each with its default, as in a `TextGame`.
        response_timeout: The seconds allowed for `start`, and for all the calls of one reply. Default: 600.
    """

    task: dict[str, Any]
    trial: Trial
    messages: list[dict[str, Any]]
    max_replies: int = 50
    max_output: int = 16_000
    mcp_servers: Sequence[Address] = ()
    uses_sandbox: bool = False
    cooperative = True
    deals_teams = False
    response_timeout = _RESPONSE_TIMEOUT
    __sharing: Sharing | None  # of the first sandbox
    __resources: AsyncExitStack
    __seconds_for_calls: float

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (vars(cls).get("mcp_servers") or vars(cls).get("uses_sandbox")) and "replayable" not in vars(cls):
            cls.replayable = False

    @classmethod
    def check_task(cls, task: dict[str, Any]) -> None:
        """Refuses a task that cannot be played. An evaluation checks all of its tasks so, before it plays any.

        Args:
            task: The task's row.

        Raises:
            InputError: The task lacks something, or has a mistake.
        """

    def start(self, task: dict[str, Any]) -> str | Awaitable[str | None] | None:
        """Sets the task up.

        Args:
            task: The task's row, which is also `self.task`.

        Returns:
            The opening message to the agent. In a game with a user, None lets the user write it.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a start method")

    def user_brief(self, task: dict[str, Any]) -> str | Awaitable[str]:
        """Writes the private brief of a simulated user. A game that has this method has a second seat, "user".

        The agent's replies without calls then go to the user, who answers them or ends the conversation.

        Args:
            task: The task's row. `start` has been called before.

        Returns:
            Who the user is, what it wants and what it knows. The agent never sees this.
        """
        raise NotImplementedError

    def score(self, answer: str) -> Any:
        """Scores the task, when the conversation is over or has reached a step limit.

        Args:
            answer: The agent's last reply that had no calls, or the answer given to `finish`. Without one it is "".

        Returns:
            A truth value, a number, or a dictionary of named ones. The main score is the one named "success", or else
            the first. It is the agent's reward and, if it is a truth value, its win or loss. Without this method, the
            game has no scores.
        """
        raise NotImplementedError

    def finish(self, answer: str | None = None) -> None:
        """Ends the conversation after the tool that is running. The later calls of the same reply are not made.

        Args:
            answer: The answer that `score` is given. Default: the agent's last reply that had no calls.
        """
        self.__is_finished = True
        if answer is not None:
            self.__answer = answer
            self.__info[ANSWER] = as_output("finish", answer)  # any other answer is in the record already

    async def enter(
        self, resource: AbstractAsyncContextManager[Resource] | AbstractContextManager[Resource]
    ) -> Resource:
        """Opens a resource, such as a `Sandbox`, and closes it when the trial ends in any way.

        An agent that is a program works in the first sandbox that `start` opens, and is ended before `score`.

        Args:
            resource: A context manager, async or plain.

        Returns:
            The value that `with` would give.
        """
        if not isinstance(resource, AbstractAsyncContextManager):
            return self.__resources.enter_context(resource)
        entered = await self.__resources.enter_async_context(resource)
        if isinstance(resource, Sandbox):
            # An agent whose commands hang must not use up the step's time, which would be the game's failure.
            self.__seconds_for_calls = (self.response_timeout or _RESPONSE_TIMEOUT) / 2
            self.__sharing = self.__sharing or sharing_of(resource)
            self.__sharing.private_module = type(self).__module__
        return entered

    async def call(self, name: str, /, **arguments: Any) -> str:
        """Calls a tool from the game's own code, as `score` may do to read the state of an MCP server.

        Args:
            name: The tool's name.
            **arguments: Its arguments, as JSON values.

        Returns:
            All of the tool's output. The call is not recorded, and the agent does not see it.

        Raises:
            ToolError: The tool has refused the call.
        """
        return await self.__caller.output(name, arguments)

    async def reset(self, trial: Trial) -> Step:
        """Calls `start`, and asks whoever speaks first. A subclass does not override it.

        Args:
            trial: The trial to play.

        Returns:
            The step of tick 0.
        """
        # The private names are mangled, since a subclass keeps its own state on the same object.
        self.trial = trial
        self.task = json.loads(trial.config.task)
        check_task_of(type(self), trial.config.task)
        self.__trial = trial
        self.__task_id = self.task.get("id")
        self.__has_task = bool(self.task)
        self.messages = []
        self.__messages = self.messages
        self.__tick = 0
        self.__replies = 0
        self.__wrong_calls = 0  # the user's replies that only called tools which it does not have
        self.__answer = ""
        self.__info: dict[str, Any] = {}  # of the last step
        self.__is_finished = False
        self.__seconds_for_calls = math.inf
        self.__sharing = None
        self.__views: dict[str, View] = {}
        self.__judges = [seat.name for seat in trial.actors if seat.actor_class == JUDGE]
        self.__resources = AsyncExitStack()
        if isinstance(trial, ServedTrial):
            trial.resources = self.__resources
        self.__caller = Caller(self, self.max_output)
        await self.__caller.connect(self.__resources)

        kind = type(self)
        has_user = _has(kind, "user_brief")
        opening = await self.__run("start", self.task)
        if not (isinstance(opening, str) or (opening is None and has_user)):
            raise ContractError(f"start must return the opening message, not {brief(opening)}")
        if isinstance(trial, ServedTrial) and (self.__sharing or self.uses_sandbox):
            trial.sandbox = self.__sharing.key if self.__sharing else ""
        self.__brief = await self.__write_brief(opening) if has_user else ""
        if opening is None:
            return self.__show(self.__to_user(_GREETING), _GREETING)
        return self.__show(self.__to_agent(opening), opening)

    async def step(self, actions: dict[str, Any]) -> Step:
        """Answers a reply's calls, or passes its text on, or ends the game. A subclass does not override it.

        Args:
            actions: The reply of the seat that was asked.

        Returns:
            The next step, which has the scores if it is the last.
        """
        self.__tick += 1
        speaker = self.__asked
        reply = actions.get(speaker) or {"text": "", "calls": []}  # an optional seat may have given none
        views = await self.__hear_agent(reply) if speaker == AGENT else self.__hear_user(reply)
        happened = _for_judges(speaker, reply, views.get(AGENT, {})) if self.__judges else ""
        replies = max(self.__replies, self.__wrong_calls)
        is_at_limit = replies >= self.max_replies or self.__tick == self.__trial.max_steps
        step = self.__show(views, happened)
        if "failure" in reply:
            step = StepAfterFailure(step.observations, speaker, cut(reply["failure"], self.max_output))
        if self.__is_finished or is_at_limit:
            step.done = self.__is_finished
            step.truncated = not self.__is_finished
            if self.__sharing:  # or a program could read the hidden tests, and change what is scored
                await self.__sharing.close()
            await self.__add_scores(step)
            step.info = self.__info
        return step

    def text(self, name: str) -> str | None:
        """Describes what a seat has just been told.

        Args:
            name: The seat's name.

        Returns:
            The latest message to the seat, or the results of its calls.
        """
        return view_text(self.__views.get(name, {}))

    async def __hear_agent(self, reply: Reply) -> dict[str, View]:
        self.__replies += 1
        # A failure is played and scored just as a final reply is, so that no agent scores better by failing.
        self.__add_message("assistant", reply["text"], reply["calls"])
        if not reply["calls"]:
            self.__answer = reply["text"]
            if _has(type(self), "user_brief") and not ends_conversation(reply):
                # A message that overflowed the user's context would leave the game without a result.
                return self.__to_user(cut(reply["text"], self.max_output))
            self.__is_finished = True
            return {}
        results = []
        began = time.monotonic()
        for number, call in enumerate(reply["calls"]):
            if self.__is_finished:
                result = self.__caller.refusal(call, "it was not called, since the conversation had ended")
            elif number >= _MOST_CALLS:
                result = self.__caller.refusal(call, f"a reply may have {_MOST_CALLS} calls at most")
            elif time.monotonic() - began > self.__seconds_for_calls:
                result = self.__caller.refusal(call, "it was not called, since the calls before it took so long")
            else:
                with self.__naming_task(f"the tool '{call['name']}'"):
                    result = await self.__caller.answer(call)
            results.append(result)
            self.__add_message("tool", result["output"], name=result["name"], is_error=result["is_error"])
        return {AGENT: {"results": results}}

    def __hear_user(self, reply: Reply) -> dict[str, View]:
        if ends_conversation(reply) or any(call["name"] == _END.name for call in reply["calls"]):
            self.__add_message("user", reply["text"], reply["calls"])
            self.__is_finished = True
            return {}
        if reply["calls"]:
            reason = f"your only tool is {_END.name}"
            self.__wrong_calls += 1  # or a user who only makes wrong calls would never reach a limit
            return {USER: {"results": [self.__caller.refusal(call, reason) for call in reply["calls"]]}}
        return self.__to_agent(reply["text"] if reply["text"].strip() else _SILENCE)

    def __to_agent(self, text: str) -> dict[str, View]:
        self.__add_message("user", text)
        return {AGENT: {"text": text}}

    def __add_message(self, role: str, content: str, calls: Sequence[Any] = (), **others: Any) -> None:
        self.__messages.append({"role": role, "content": content, **({"tool_calls": calls} if calls else others)})

    def __to_user(self, text: str) -> dict[str, View]:
        """Returns the user's next view, of which the first has its brief."""
        view = {"brief": self.__brief} if self.__brief else {}
        self.__brief = ""
        return {USER: {**view, "text": text if text.strip() else _SILENCE}}

    async def __write_brief(self, opening: str | None) -> str:
        own = await self.__run("user_brief", self.task)
        if not isinstance(own, str):
            raise ContractError(f"user_brief must return a string, not {brief(own)}")
        said = "" if opening is None else f"\n\nYou have opened the conversation with this message:\n{opening}"
        return f"{USER_RULES}{own}{said}"

    def __show(self, views: dict[str, View], happened: str) -> Step:
        """Returns a step that asks the seat with a new view, and tells the judges what has happened."""
        self.__asked = next(iter(views), "")
        judges = {name: {"text": happened} for name in self.__judges}
        self.__views = {**views, **judges}
        return Step(self.__views)

    async def __add_scores(self, step: Step) -> None:
        if not _has(type(self), "score"):
            return
        returned = await self.__run("score", self.__answer)
        try:
            scores: Scores = named_scores(returned)
        except ContractError as error:
            raise ScoreError(f"{self.__of_task('score')}: {error}") from None
        main = next(iter(scores.values()))
        self.__info[SCORES] = scores
        step.rewards = {AGENT: float(main)}
        if isinstance(main, bool):
            step.outcomes = {AGENT: "win" if main else "loss"}

    async def __run(self, method: str, argument: Any) -> Any:
        """Calls one of the subclass's methods. An error in it names the task."""
        with self.__naming_task(method):
            return await awaited(getattr(type(self), method)(self, argument))

    @contextmanager
    def __naming_task(self, what: str) -> Iterator[None]:
        """Turns an exception in the subclass's code into one that names the code and the task."""
        try:
            yield
        except Unavailable:
            raise
        except (Exception, SystemExit) as error:  # a scorer may run the agent's code, and that may exit
            kind = ScoreError if what == "score" else TaskError
            advice = "" if self.__has_task or not isinstance(error, KeyError) else _NO_TASK
            raise kind(f"{self.__of_task(what)} raised {describe(error)}{advice}") from error

    def __of_task(self, method: str) -> str:
        return method if self.__task_id is None else f"for the task {brief(self.__task_id)}, {method}"

    @classmethod
    def _declare(cls) -> Spec:
        has_user = _has(cls, "user_brief")
        cls._check_declared([AGENT, USER] if has_user else [AGENT])
        kind: Any = cls
        tools = toolset_of(kind).tools.values()
        _check_class(cls, tools)
        config = {_TASK: "{}", **cls.settings}
        wire = compiled(schema_spec([], VIEW_SCHEMA, judges=cls.judges, config=config)).wire
        spec = pb.Spec()
        spec.CopyFrom(wire)
        spec.task_field = _TASK
        player, judge = wire.actor_classes
        del spec.actor_classes[:]
        del spec.seats[:]
        for name, own_tools in {AGENT: tools, USER: [_END]}.items():
            if name == AGENT or has_user:
                spec.actor_classes.append(_chat_class(player, name, own_tools))
                spec.seats.add(name=name, actor_class=name)
        spec.actor_classes.append(judge)
        spec.seats.extend(wire.seats)
        return Spec(spec)


def check_task_of(game: object, task: str, name: str | None = None) -> None:
    """Asks a `ToolGame` class to check a task's JSON, and names the task in a refusal. Other games are left alone."""
    if isinstance(game, type) and issubclass(game, ToolGame):
        row = json.loads(task)
        try:
            game.check_task(row)
        except InputError as error:
            known_as = row.get("id") if name is None else name
            raise InputError(f"the task{'' if known_as is None else f' {brief(known_as)}'}: {error}") from None


def _has(game: type, method: str) -> bool:
    """Returns whether a game has written one of the methods that are optional."""
    return getattr(game, method) is not getattr(ToolGame, method)


def _check_class(game: type[ToolGame], tools: Iterable[Tool]) -> None:
    """Refuses a class whose methods or attributes would break the game."""
    for tool in tools:
        if isinstance(tool, MethodTool) and hasattr(ToolGame, tool.attribute):
            advice = f'give the method another name, and mark it @ty.tool(name="{tool.name}")'
            raise InputError(f"the tool '{tool.name}' replaces ToolGame.{tool.attribute}: {advice}")
    if not _has(game, "start"):
        raise InputError("there is no method start(self, task), which returns the opening message")
    if _TASK in game.settings:
        raise InputError(f"'{_TASK}' cannot be the name of a setting")
    for name in ("max_replies", "max_output"):
        if type(getattr(game, name)) is not int or getattr(game, name) < 1:
            raise InputError(f"{name} is a whole number of 1 or more, not {getattr(game, name)!r}")


def _chat_class(template: pb.ActorClass, name: str, tools: Iterable[Tool]) -> pb.ActorClass:
    """Returns the actor class of a seat that talks and may call these tools."""
    actor_class = pb.ActorClass()
    actor_class.CopyFrom(template)
    actor_class.name = name
    actor_class.simulated = name == USER
    actor_class.action_schema = json.dumps(reply_schema([vars(tool) for tool in tools]))
    actor_class.chat.SetInParent()
    for tool in tools:
        actor_class.chat.tools.add(name=tool.name, description=tool.description, parameters=json.dumps(tool.parameters))
    return actor_class


def _for_judges(speaker: str, reply: Mapping[str, Any], view: View) -> str:
    """Describes a reply and the results of its calls."""
    lines = [f"{speaker}: {reply['text']}"] if reply["text"] else []
    lines += [f"{speaker} calls {write_call(call)}" for call in reply["calls"]]
    return "\n".join([*lines, view_text({"results": view.get("results", ())})]).strip()
