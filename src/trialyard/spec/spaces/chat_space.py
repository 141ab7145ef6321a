"""Defines the actions and observations of a seat that holds a conversation, and may call tools in it."""

import ast
import contextlib
import json
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard import pb
from trialyard._util.plain_json import flaw_in
from trialyard.errors import ContractError, InputError, brief
from trialyard.spec.protos.schema import Schema
from trialyard.spec.spaces.json_schema import draw, simplified
from trialyard.spec.spaces.json_space import JsonSpace

Reply = dict[str, Any]
"""An action: `text`, and `calls`, each with a `name` and `arguments`.

A reply with no calls ends the conversation if it has `final`, which is true, or `failure`, which says what went wrong.
"""
View = dict[str, Any]
"""An observation: any of `brief`, `text` and `results`, each result with a `name`, an `output` and `is_error`."""

ENDINGS = ("final", "failure")

_STRING = {"type": "string"}
_RESULT_FIELDS = {"name": _STRING, "output": _STRING, "is_error": {"type": "boolean"}}
_RESULT = {"type": "object", "properties": _RESULT_FIELDS, "required": list(_RESULT_FIELDS)}
VIEW_SCHEMA: Schema = {
    "type": "object",
    "properties": {"brief": _STRING, "text": _STRING, "results": {"type": "array", "items": _RESULT}},
}
_FORM = 'a reply is a string, or {"text": "...", "calls": [{"name": "...", "arguments": {...}}]}'


class ChatSpace(JsonSpace):
    """The replies of a seat in a conversation. A string stands for a reply that has only text.

    Only a reply's form is checked here. A call of an unknown tool, or with wrong arguments, is an action like any
    other, and the game answers it with an error.
    """

    name = "reply"
    is_raw = True

    def __init__(self, chat: pb.Chat, *, is_simulated: bool = False) -> None:
        self._is_simulated = is_simulated
        try:
            self.tools: list[dict[str, Any]] = [
                {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
                for tool in chat.tools
            ]
            super().__init__(reply_schema(self.tools))
        except (ValueError, RecursionError, TypeError, AttributeError):
            raise InputError("the parameters of a tool in the spec are not a JSON Schema") from None

    def encode(self, value: Any) -> bytes:
        return super().encode(self._allowed(value))

    def decode_strictly(self, payload: bytes) -> Reply:
        return self._allowed(super().decode_strictly(payload))

    def _allowed(self, value: Any) -> Reply:
        """Returns a whole reply, or raises ContractError if this seat may not give it."""
        reply = _checked(_whole_reply(value))
        if self._is_simulated and "failure" in reply:  # it would cut the agent's game short, and have that scored
            raise ContractError(f"a simulated seat cannot have its game scored by a failure: {brief(reply['failure'])}")
        return reply

    def sample(self, rng: random.Random) -> Reply:
        choice = rng.randrange(len(self.tools) + 1)
        if choice == len(self.tools):
            return _whole_reply(draw(_STRING, rng))
        tool = self.tools[choice]
        try:
            arguments = draw(simplified(tool["parameters"]), rng)
        except InputError:  # no draw can keep to this schema, and the game will say what is missing
            arguments = {}
        return {"text": "", "calls": [{"name": tool["name"], "arguments": arguments}]}

    def _from_json(self, data: Any) -> Reply:
        try:
            return self.decode_strictly(self.encode(data))
        except ContractError as error:
            raise InputError(str(error)) from None

    def _from_text(self, text: str) -> Reply:
        """Reads a whole reply as JSON, a call such as `cancel(order="7")`, or else plain text."""
        if not text.strip():
            raise InputError("nothing was given")
        if re.match(r'\s*\{\s*"(text|calls)"\s*:', text):
            try:
                data = json.loads(text)
            except ValueError as error:  # as plain text, a mistyped call would be the final answer
                raise InputError(f"it is not valid JSON ({error}): {_FORM}") from None
            if "failure" in data:
                raise InputError(f"a `failure` is for an actor's code to report, and cannot be written: {_FORM}")
            return self._from_json(data)
        if written := self._call_in(text):
            return self._from_json({"calls": [{"name": written[1], "arguments": _read_arguments(written[2])}]})
        return self._from_json(text)

    def _call_in(self, text: str) -> re.Match[str] | None:
        written = re.fullmatch(r"(?s)([\w.-]+)\((.*)\)", text.strip())
        return written if written and any(tool["name"] == written[1] for tool in self.tools) else None

    def _to_text(self, value: Any) -> str:
        reply = _whole_reply(value)
        text: str = reply["text"]
        calls = reply["calls"]
        if reply.keys() != {"text", "calls"}:
            return json.dumps(reply, ensure_ascii=False)
        if not calls and text.strip() and not (text.lstrip().startswith("{") or self._call_in(text)):
            return text
        if not text and len(calls) == 1 and isinstance(calls[0]["arguments"], dict):
            written = write_call(calls[0])
            if self._call_in(written):
                return written
        return json.dumps(reply, ensure_ascii=False)


def reply_schema(tools: Sequence[Mapping[str, Any]]) -> Schema:
    """Returns the JSON Schema of the replies that call these tools rightly."""
    calls = [
        {
            "type": "object",
            "description": tool["description"],
            "properties": {"name": {**_STRING, "enum": [tool["name"]]}, "arguments": simplified(tool["parameters"])},
            "required": ["name", "arguments"],
        }
        for tool in tools
    ]
    properties: Schema = {"text": _STRING}
    if calls:
        properties["calls"] = {"type": "array", "items": {"anyOf": calls}}
    return {"type": "object", "properties": properties}


def ends_conversation(reply: Reply) -> bool:
    """Returns whether a reply says that it is the last, by being final or a failure."""
    return any(key in reply for key in ENDINGS)


def write_call(call: Mapping[str, Any]) -> str:
    """Writes a call for a reader, as `name({...})`."""
    arguments = call["arguments"]
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return f"{call['name']}({'' if arguments == {} else written})"


def view_text(view: View) -> str:
    """Returns an observation in words."""
    parts = [view.get("brief", "")]
    parts += [f"Result of {result['name']}:\n{result['output']}" for result in view.get("results", ())]
    parts.append(view.get("text", ""))
    return "\n\n".join(filter(None, parts))


def _whole_reply(value: Any) -> Reply:
    """Returns a reply with all of its keys, or raises ContractError if it has another form."""
    if isinstance(value, str):
        return {"text": value, "calls": []}
    if not (isinstance(value, Mapping) and value.keys() <= {"text", "calls", *ENDINGS}):
        raise ContractError(_FORM)
    text = "" if value.get("text") is None else value["text"]
    calls = [] if value.get("calls") is None else value["calls"]
    if not (isinstance(text, str) and isinstance(calls, list | tuple) and all(map(_is_call, calls))):
        raise ContractError(_FORM)
    reply = {"text": text, "calls": [{"name": call["name"], "arguments": call.get("arguments", {})} for call in calls]}
    ending = {name: value[name] for name in ENDINGS if value.get(name)}
    if ending and (calls or ending.get("final", True) is not True or not isinstance(ending.get("failure", ""), str)):
        raise ContractError("only a reply with no calls may have `final`, which is true, or `failure`, which is text")
    return reply | ending


def _checked(reply: Reply) -> Reply:
    """Returns a reply, or raises ContractError if it has what a tool, another seat or an export could fail on."""
    parts = [reply["text"], reply.get("failure"), *(part for call in reply["calls"] for part in call.values())]
    if flaw := next(filter(None, map(flaw_in, parts)), ""):
        raise ContractError(f"the reply has {flaw}")
    return reply


def _is_call(call: Any) -> bool:
    return isinstance(call, Mapping) and call.keys() <= {"name", "arguments"} and isinstance(call.get("name"), str)


def _read_arguments(text: str) -> Any:
    """Reads the arguments that a person has typed: a JSON object, or keywords with Python's literals."""
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"the arguments are not valid JSON: {error}") from None
    with contextlib.suppress(SyntaxError, ValueError, TypeError, MemoryError):
        call = ast.parse(f"call({text})", mode="eval").body
        is_plain = isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args
        if isinstance(call, ast.Call) and is_plain and all(keyword.arg for keyword in call.keywords):
            return {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    raise InputError('write each argument with its name, and text in quotes, as in (order="A7", count=2)')
