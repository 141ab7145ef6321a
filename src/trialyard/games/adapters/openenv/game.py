"""Defines the game `openenv:ws://HOST:PORT`, which has one seat and is played on an OpenEnv server."""

import json
import re
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from trialyard._util.http import check_url, client_options, find_key
from trialyard._util.imports import require
from trialyard.core.params import check_seconds
from trialyard.errors import ContractError, InputError, UnreachableError, describe
from trialyard.games.adapters.base import SMALL_SEEDS, no_action
from trialyard.games.adapters.openenv.tools import (
    Tools,
    describe_tools,
    listing_action,
    takes_tool_calls,
    tools_by_message,
    tools_by_step,
)
from trialyard.service.environment import Environment, Step, Trial
from trialyard.spec.protos.messages import read_bool, read_number
from trialyard.spec.protos.schema import Schema
from trialyard.spec.schema_spec import PLAYER, schema_spec
from trialyard.spec.spaces.json_schema import simplified
from trialyard.spec.spec import Spec

if TYPE_CHECKING:
    from trialyard.games.adapters.openenv.connection import Connection

_SCHEMA_SECONDS = 60


class OpenEnvGame(Environment):
    """The game of an OpenEnv server. Any arguments beyond the named ones go to the server's `reset`."""

    response_timeout = 0  # a reset may be queueing for a place, and each request has its own limit

    def __init__(
        self,
        url: str,
        /,
        api_key_env: str | None = None,
        request_timeout: float = 600,
        replayable: bool = True,
        **arguments: Any,
    ) -> None:
        for module in ("websockets", "httpx2"):
            require(module, "openenv")
        url = re.sub(r"^http", "ws", url)
        check_url(url, ("ws", "wss"))
        self._arguments = arguments
        self._timeout = read_number("request_timeout", request_timeout)
        check_seconds("request_timeout", self._timeout)
        if "seed" in arguments:
            raise InputError("the server is given the trial's seed: set that, with --seed")
        if "api_key" in arguments:
            raise InputError("name the variable that holds the server's key, with api_key_env=NAME")
        self._url = url.rstrip("/").removesuffix("/ws")
        key = find_key(None, api_key_env)
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.replayable = read_bool("replayable", replayable)
        self._connection: Connection | None = None
        self._played: list[tuple[str, Any, int]] = []  # each request, and the hash of its answer
        self._tools: Tools = []

    def describe(self) -> Spec:
        """Returns the game's spec, which is made from the JSON Schemas that the server publishes."""
        try:
            schemas = self._get("schema")
            observation = _without(simplified(schemas["observation"]), "done", "reward")
            action = _without(simplified(schemas["action"]), "metadata")
            # The server makes an environment to answer this, so it is asked once and not by each trial.
            observation["description"] = self._get("metadata")["description"]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"{self._url} does not describe itself as OpenEnv does: {describe(error)}") from None
        return schema_spec([PLAYER], observation, action)

    async def reset(self, trial: Trial) -> Step:
        """Begins an episode on the server and, if the game is made of MCP tools, lists them for the rules."""
        players = [actor.name for actor in trial.actors if actor.actor_class == PLAYER]
        if len(players) != 1:
            raise ContractError(f"an OpenEnv game has one player, not {len(players)}")
        self._player = players[0]
        self._names = [actor.name for actor in trial.actors]
        self._spaces: Any = trial.spec.actor_classes[PLAYER]
        step = await self._begin(trial)
        assert self._spaces.action_space
        action = self._spaces.action_space.schema()
        if step.done or not takes_tool_calls(action):
            return step
        # The tools are listed after the reset, since they may depend on the task.
        assert self._connection
        self._tools = await tools_by_message(self._connection)
        if self._tools:
            return step
        listing = listing_action(action)
        if not listing:
            return step
        self._tools = await tools_by_step(self._connection, listing)
        return await self._begin(trial)  # again, so that the player is not charged or paid for that step

    async def step(self, actions: dict[str, Any]) -> Step:
        if self._player not in actions:
            raise no_action(self._player)
        action = actions[self._player]
        kind, data = await self._play("step", action)
        if _is_from_validator(data) and await self._refuses_unseen(action):
            # The server has hung up on an invalid action, so the episode must be brought back to where it was.
            await self._play_again()
            return Step(to_act=[self._player], rejected={self._player: "the game's validator refused the action"})
        errors = data.get("errors") or []
        if data.get("code") == "VALIDATION_ERROR" and all(_is_about(action, error) for error in errors):
            return Step(to_act=[self._player], rejected={self._player: _in_words(errors) or str(data.get("message"))})
        return self._show(kind, data)

    def rules(self) -> str:
        description = str(self._spaces.observation_space.schema()["description"])
        return f"{description}\n\n{describe_tools(self._tools)}" if self._tools else description

    def close(self) -> Awaitable[None] | None:
        return self._connection.close() if self._connection else None

    async def _begin(self, trial: Trial) -> Step:
        """Resets the game over a new connection, and returns the first step."""
        self._played.clear()
        await self._open()
        kind, data = await self._play("reset", {**self._arguments, "seed": trial.seed})
        if kind != "error" or trial.seed < SMALL_SEEDS:
            return self._show(kind, data)
        # NumPy's global generator, for one, takes only 32 bits. The result says what the game was given.
        step = self._show(*await self._play("reset", {**self._arguments, "seed": trial.seed % SMALL_SEEDS}))
        step.info = {"reduced_seed": trial.seed % SMALL_SEEDS}
        return step

    async def _open(self) -> "Connection":
        """Replaces the connection with a new one, which has a new environment on the server."""
        from trialyard.games.adapters.openenv.connection import Connection

        if self._connection:
            await self._connection.close()
        self._connection = Connection(f"{self._url}/ws", self._headers, self._timeout)
        await self._connection.open()
        return self._connection

    async def _play(self, kind: str, data: Any) -> tuple[str, dict[str, Any]]:
        """Sends a reset or a step, and returns the answer's type and data. Keeps a success for `_play_again`."""
        assert self._connection
        answer = await self._connection.request(kind, data)
        if answer[0] == "observation":
            self._played.append((kind, data, hash(repr(answer))))
        return answer

    async def _refuses_unseen(self, action: Any) -> bool:
        """Returns whether a validator refuses this action over a new connection.

        The action is sent before any reset, so that the validator can only be the action's, and not an observation's.
        """
        connection = await self._open()
        _, data = await connection.request("step", action)
        return _is_from_validator(data)

    async def _play_again(self) -> None:
        """Plays the episode so far over a new connection, and checks that every answer is the same."""
        if not self.replayable and len(self._played) > 1:
            raise ContractError(f"{self._url} hung up on an invalid action, and its game is not replayable")
        connection = await self._open()
        for kind, data, answer in self._played:
            if hash(repr(await connection.request(kind, data))) != answer:
                raise ContractError(f"{self._url} hung up on an invalid action, and does not play the same game again")

    def _get(self, path: str) -> Any:
        """Returns the JSON at one of the server's HTTP paths. It blocks."""
        import httpx2

        url = f"{re.sub(r'^ws', 'http', self._url)}/{path}"
        try:
            response = httpx2.get(url, headers=self._headers, timeout=_SCHEMA_SECONDS, **client_options(url))
        except httpx2.RequestError as error:
            raise UnreachableError(f"cannot reach {url}: {describe(error)}") from None
        if not response.is_success:
            raise UnreachableError(f"{url} answered {response.status_code} {response.reason_phrase}")
        return response.json()

    def _show(self, kind: str, data: dict[str, Any]) -> Step:
        """Returns the step for one of the server's answers, or raises ContractError if that is no observation."""
        observation = data.get("observation")
        if kind != "observation" or not isinstance(observation, dict):
            cause = _in_words(data.get("errors") or []) or data.get("message") or json.dumps(data)
            raise ContractError(f"{self._url} answered {data.get('code', kind)}: {cause}")
        if observation.get("metadata") == {}:
            del observation["metadata"]
        rewards = {} if data.get("reward") is None else {self._player: data["reward"]}
        return Step(dict.fromkeys(self._names, observation), rewards=rewards, done=bool(data.get("done")))


def _without(schema: Schema, *fields: str) -> Schema:
    """Returns a schema without these fields, which every observation or action has and are no part of the game."""
    for union in ("oneOf", "anyOf"):
        if union in schema and "properties" not in schema:
            return {**schema, union: [_without(form, *fields) for form in schema[union]]}
    if "$ref" in schema:  # a form that contains itself, and is defined apart
        return schema
    kept = {name: member for name, member in schema["properties"].items() if name not in fields}
    return {**schema, "properties": kept}


def _is_from_validator(data: dict[str, Any]) -> bool:
    """Returns whether an error came from a custom Pydantic validator.

    The server cannot write out such a validator's error. It reports that it could not, and hangs up.
    """
    return data.get("code") == "SESSION_ERROR" and "Unable to serialize unknown type" in str(data.get("message"))


def _is_about(action: dict[str, Any], error: dict[str, Any]) -> bool:
    """Returns whether a validation error is about this action, going by the input that it quotes.

    The server reports an invalid observation of its own game with the same code.
    """
    field = next(iter(error.get("loc") or ()), None)
    quoted = error.get("input")
    return quoted == action or (field in action and _contains(action[field], quoted))


def _contains(value: Any, part: Any) -> bool:
    """Returns whether some JSON is `part`, or holds it at any depth."""
    if value == part:
        return True
    if isinstance(value, dict):
        return any(_contains(member, part) for member in value.values())
    return isinstance(value, list) and any(_contains(member, part) for member in value)


def _in_words(errors: list[dict[str, Any]]) -> str:
    """Writes Pydantic's validation errors on one line, each after the path of its field."""
    sentences = []
    for error in errors:
        path = ".".join(map(str, error.get("loc", ())))
        sentences.append(f"{path}: {error.get('msg')}".lstrip(": "))
    return "; ".join(sentences)
