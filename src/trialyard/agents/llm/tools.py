"""Describes an action space as tools, and reads a call of one of them as an action."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import trialyard as ty
from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.text.talk import EVERYONE, addressed, listeners
from trialyard.agents.text.tool_calls import TAG, split_final_tags
from trialyard.errors import choose_from

_NAME = {"type": "string", "description": "The action's name, as it is listed."}


@dataclass
class _Tool:
    """A tool as the model is told of it, with the function that reads the arguments of a call."""

    description: str
    parameters: dict[str, Any]
    to_action: Callable[[dict[str, Any]], Any]


class Toolbox:
    """The tools with which a model plays in one action space."""

    def __init__(self, space: ty.Space, speaker: ty.Seat | None = None) -> None:
        """Makes the tools for a space. If a seat is given as the `speaker`, there is also a tool for its messages."""
        self._space = space
        self._tools: dict[str, _Tool] = {}
        self._add_actions(space)
        self.message_tool: str | None = None
        """The name of the tool for messages, or None if there is no such tool."""
        if speaker and listeners(speaker):
            self._add_messages(speaker)

    def _add_messages(self, seat: ty.Seat) -> None:
        self.message_tool = "send_message"
        while self.message_tool in self._tools:  # the game has an action of that name
            self.message_tool += "_"
        to = {"type": "string", "enum": listeners(seat), "description": f"{EVERYONE} is everyone."}
        self._tools[self.message_tool] = _Tool(
            "Send a message to other participants. It is not a move.",
            object_schema({"to": to, "text": {"type": "string"}}, ["to", "text"]),
            lambda arguments: addressed(seat, arguments.get("to", ""), arguments.get("text")),
        )

    def _add_actions(self, space: ty.Space) -> None:
        """Adds one tool for the space or, if it is a message with a oneof, a tool for each member of that."""
        schema = space.schema()
        message = getattr(space, "message_class", None)
        if message is None:
            schema = _NAME if space.names else schema
            self._tools["act"] = _Tool(
                "Take an action.", object_schema({"action": schema}, ["action"]), self._plain_action
            )
            return
        if space.names:
            self._tools["act_by_name"] = _Tool(
                "Take an action.", object_schema({"action": _NAME}, ["action"]), self._plain_action
            )
        # Protobuf makes a oneof of each `optional` field too, and begins its name with an underscore.
        oneof = next((oneof for oneof in message.DESCRIPTOR.oneofs if not oneof.name.startswith("_")), None)
        if oneof is None:
            name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", message.DESCRIPTOR.name).lower()
            self._add(name, schema, schema, self._action)
            return
        members = [field.name for field in oneof.fields]
        common = {name: member for name, member in schema["properties"].items() if name not in members}
        for name in members:
            self._add_member(name, schema["properties"][name], common, schema["required"])

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """The tools, as the `tools` of a chat request."""
        return [
            {
                "type": "function",
                "function": {"name": name, "description": tool.description, "parameters": tool.parameters},
            }
            for name, tool in self._tools.items()
        ]

    @property
    def forced_choice(self) -> Any:
        """The `tool_choice` that forces a call. A lone tool is named, which works on more servers than "required"."""
        if len(self._tools) == 1:
            return {"type": "function", "function": {"name": next(iter(self._tools))}}
        return "required"

    @property
    def call_schema(self) -> dict[str, Any]:
        """The JSON Schema of a call that is written as the reply itself, for a server that takes no tools."""
        calls = [
            object_schema({"name": {"enum": [name]}, "arguments": tool.parameters}, ["name", "arguments"])
            for name, tool in self._tools.items()
        ]
        if len(calls) == 1:
            return calls[0]
        definitions = _definitions_in(calls)
        return {"type": "object", "anyOf": [_without_definitions(call) for call in calls], **definitions}

    def action(self, call: ToolCall) -> Any:
        """Returns the action that a call stands for, or a `Said` for a call of the tool for messages.

        Raises InputError with what the model should be told.
        """
        if call.name not in self._tools:
            raise ty.InputError(f"there is no tool '{call.name}'; {choose_from(call.name, self._tools)}")
        try:
            arguments = json.loads(call.arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise ty.InputError(f"the arguments are not valid JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise ty.InputError("the arguments must be a JSON object")
        return self._tools[call.name].to_action(arguments)

    def _add(
        self,
        name: str,
        described: dict[str, Any],
        parameters: dict[str, Any],
        to_action: Callable[[dict[str, Any]], Any],
    ) -> None:
        """Adds a tool with these parameters, and with the description of the schema `described`."""
        bare = {key: value for key, value in parameters.items() if key != "description"}
        self._tools[name] = _Tool(described.get("description", "Take this action."), bare, to_action)

    def _add_member(self, name: str, schema: dict[str, Any], common: dict[str, Any], required: list[str]) -> None:
        """Adds the tool for one member of a oneof. `common` has the fields that stand beside the oneof.

        A member that is a message, with no field beside it, has its own fields as the tool's parameters.
        """
        if "properties" in schema and not common:
            self._add(name, schema, schema, lambda arguments: self._action({name: arguments}))
            return

        def to_action(arguments: dict[str, Any]) -> Any:
            if arguments.get(name) is None:
                raise ty.InputError(f"{name} must be given")
            return self._action(arguments)

        self._add(name, schema, object_schema({name: schema, **common}, [name, *required]), to_action)

    def _action(self, fields: dict[str, Any]) -> Any:
        """Reads an action message from its fields. Unlike `from_json`, `from_text` refuses one that lacks a field."""
        return self._space.from_text(json.dumps(fields))

    def _plain_action(self, arguments: dict[str, Any]) -> Any:
        """Reads the arguments of a tool whose one parameter is the whole action."""
        if list(arguments) != ["action"]:
            raise ty.InputError("the one argument is 'action'")
        return self._space.from_json(arguments["action"])


def calls_in_text(text: str) -> list[ToolCall]:
    """Returns the calls that a server left in the text: the <tool_call> tags that end it, or all of a JSON reply."""
    tagged = TAG in text
    candidates = split_final_tags(text)[1] if tagged else [re.sub(r"^```\w*|```$", "", text.strip())]
    calls = []
    for written in candidates:
        try:
            call = json.loads(written)
        except (ValueError, RecursionError):
            return []  # to play the other calls without this one is not what the model meant
        if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
            return []
        if not (tagged or call.keys() <= {"name", "arguments", "parameters", "type", "id"}):  # it is some other JSON
            return []
        arguments = call.get("arguments", call.get("parameters", {}))
        calls.append(ToolCall(call["name"], arguments if isinstance(arguments, str) else json.dumps(arguments)))
    return calls


def object_schema(properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    """Returns the JSON Schema of an object that has these properties and no others."""
    fields = {name: _without_definitions(member) for name, member in properties.items()}
    schema = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    return schema | _definitions_in(properties.values())


def _definitions_in(members: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Returns the members' `$defs`, for the schema that is put around them: a reference starts from the outermost."""
    return next(({"$defs": member["$defs"]} for member in members if "$defs" in member), {})


def _without_definitions(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key != "$defs"}
