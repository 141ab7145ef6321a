"""Lists the tools of an OpenEnv game that is made of MCP tools. Its action's schema names none of them."""

import json
from typing import TYPE_CHECKING, Any

from trialyard.errors import ContractError, brief
from trialyard.spec.protos.schema import Schema

if TYPE_CHECKING:
    from trialyard.games.adapters.openenv.connection import Connection

Tools = list[dict[str, Any]]

# The value that makes an action list the tools, by the value that makes it a call. The first pair is OpenEnv's own, and
# the second is that of its calendar_env.
_LISTINGS = {"call_tool": "list_tools", "ToolCallAction": "ListToolsAction"}


def takes_tool_calls(action: Schema) -> bool:
    """Returns whether an action of this schema can name a tool."""
    return any(name == "tool_name" for name, _ in _fields(action))


def listing_action(action: Schema) -> dict[str, str] | None:
    """Returns the action that lists the tools, or None if the actions are not MCP's."""
    for name, field in _fields(action):
        for call, listing in _LISTINGS.items():
            if call in field.get("enum", ()):
                return {name: listing}
    return None


async def tools_by_message(connection: "Connection") -> Tools:
    """Lists the tools with MCP's `tools/list`, which is no step of the game. A server that lacks it gives none."""
    tools: Tools = []
    cursors: list[Any] = []
    while True:
        params = {"cursor": cursors[-1]} if cursors else {}
        request = {"jsonrpc": "2.0", "id": len(cursors), "method": "tools/list", "params": params}
        _, answer = await connection.request("mcp", request)
        result = answer.get("result")
        if result is None and not cursors:
            return []
        if not isinstance(result, dict) or result.get("nextCursor") in cursors:
            raise _unlisted(answer)
        tools += _checked(result.get("tools"), answer)
        if not result.get("nextCursor"):
            return tools
        cursors.append(result["nextCursor"])


async def tools_by_step(connection: "Connection", listing: dict[str, str]) -> Tools:
    """Lists the tools by playing the action `listing`, which the game may count or reward."""
    _, answer = await connection.request("step", listing)
    observation = answer.get("observation")
    if not isinstance(observation, dict):
        raise _unlisted(answer)
    return _checked(observation.get("tools") or observation.get("tools_list") or None, answer)


def describe_tools(tools: Tools) -> str:
    """Writes the tools as a part of the rules."""
    heading = 'To call a tool, give its name as "tool_name", and "arguments" that fit its JSON Schema. The tools are:'
    return "\n\n".join([heading, *map(_describe, tools)])


def _describe(tool: dict[str, Any]) -> str:
    schema = tool.get("inputSchema") or tool.get("input_schema") or {}
    summary = f"{tool['name']}: {tool['description']}" if tool.get("description") else tool["name"]
    return f"{summary}\nArguments: {json.dumps(schema, ensure_ascii=False)}"


def _fields(action: Schema) -> list[tuple[str, Schema]]:
    """Returns the name and schema of each field, in every form that an action may have."""
    forms = [action, *action.get("oneOf", ()), *action.get("anyOf", ())]
    return [field for form in forms for field in form.get("properties", {}).items()]


def _checked(tools: Any, answer: dict[str, Any]) -> Tools:
    """Returns the tools in an answer if each has a name, and otherwise raises ContractError."""
    if isinstance(tools, list) and all(isinstance(tool, dict) and isinstance(tool.get("name"), str) for tool in tools):
        return tools
    raise _unlisted(answer)


def _unlisted(answer: dict[str, Any]) -> ContractError:
    return ContractError(f"the game is made of MCP tools, but its server does not list them: {brief(answer)}")
