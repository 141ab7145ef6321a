"""Gathers a game's tools, and answers the calls of them."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from typing import Any

from trialyard._util.plain_json import read_object
from trialyard.errors import InputError, choose_from
from trialyard.service.encoding import wire_text
from trialyard.service.tools.functions import MethodTool, Tool, ToolError, as_output, check_tool_name, cut, tools_of
from trialyard.service.tools.mcp_server import Address, McpServer, list_tools

Result = dict[str, Any]


class Toolset:
    """The tools of one class of game: its own methods, and the tools of its MCP servers."""

    def __init__(self, game: type, addresses: Sequence[Address]) -> None:
        self.addresses = addresses
        self.tools: dict[str, Tool] = {}
        self.server_of: dict[str, int] = {}
        """The place in `addresses` of each server's tool."""
        for tool in tools_of(game):
            self._add(tool)
        for place, address in enumerate(addresses):
            for listed in list_tools(address):
                self._add(listed)
                self.server_of[listed.name] = place

    def _add(self, tool: Tool) -> None:
        check_tool_name(tool.name)
        if tool.name in self.tools:
            raise InputError(f"two tools are named '{tool.name}'")
        self.tools[tool.name] = tool


@functools.lru_cache(maxsize=64)
def toolset_of(game: Any) -> Toolset:
    """Returns the tools of a `ToolGame` class."""
    if not isinstance(game.mcp_servers, list | tuple):
        raise InputError("mcp_servers is a list of commands and URLs")
    return Toolset(game, game.mcp_servers)


class Caller:
    """Answers the calls of one trial."""

    def __init__(self, game: Any, longest_output: int) -> None:
        self._game = game
        self._toolset = toolset_of(game.__class__)
        self._longest_output = longest_output
        self._servers: list[McpServer] = []

    async def connect(self, resources: AsyncExitStack) -> None:
        """Connects to the game's MCP servers, until `resources` is closed."""
        for address in self._toolset.addresses:
            server = await resources.enter_async_context(aclosing(McpServer(address)))
            await server.open()
            self._servers.append(server)

    async def answer(self, call: Mapping[str, Any]) -> Result:
        """Returns a call's result. A bad call or a ToolError gives an error, and any other exception is raised."""
        try:
            output = await self.output(call["name"], call["arguments"])
        except ToolError as error:
            return self.refusal(call, str(error))
        return self._result(call, output, is_error=False)

    def refusal(self, call: Mapping[str, Any], reason: str) -> Result:
        """Returns the result of a call that has failed or was not made."""
        return self._result(call, f"Error: {reason}", is_error=True)

    def _result(self, call: Mapping[str, Any], output: str, *, is_error: bool) -> Result:
        name = wire_text(cut(call["name"], 64))
        return {"name": name, "output": wire_text(cut(output, self._longest_output)), "is_error": is_error}

    async def output(self, name: str, arguments: Any) -> str:
        """Calls a tool, and returns all of its output."""
        tool = self._toolset.tools.get(name)
        if tool is None:
            raise ToolError(f"there is no tool '{name[:64]}'; {choose_from(name[:64], self._toolset.tools)}")
        arguments = _as_object(arguments)
        if not isinstance(tool, MethodTool):
            return await self._servers[self._toolset.server_of[name]].call(name, arguments)
        # The method is taken from the class, since the game may keep its state under the same name.
        kind = type(self._game)
        method = inspect.getattr_static(kind, tool.attribute).__get__(self._game, kind)
        return as_output(name, await awaited(method(**tool.read(arguments))))


async def awaited(value: Any) -> Any:
    """Returns the result of a user's method, which may be a plain one or a coroutine."""
    return await value if inspect.isawaitable(value) else value


def _as_object(arguments: Any) -> dict[str, Any]:
    """Returns a call's arguments, which may be the text that a model wrote."""
    if isinstance(arguments, str):
        try:
            return read_object(arguments)
        except ValueError as error:
            raise ToolError(f"the arguments {error}") from None
    if not isinstance(arguments, dict):
        raise ToolError("the arguments must be a JSON object")
    return arguments
