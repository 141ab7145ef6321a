"""Serves each harness's tools over MCP's streamable HTTP. One server has them all, and a request's URL says whose."""

import asyncio
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import trialyard as ty
from trialyard.limits import PAYLOAD_MIB

_TOOLS = "trialyard.tools"  # the key in a request's scope


class ToolResult(NamedTuple):
    """The result of a call of a tool."""

    output: str
    is_error: bool = False


class Tools(Protocol):
    """The tools of one seat."""

    @property
    def definitions(self) -> Sequence[dict[str, Any]]:
        """Each tool's `name`, `description` and `parameters`."""

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Calls a tool, from any event loop. Raises ContractError once the seat's game is over."""


class McpTools:
    """The gateway's MCP server. It is started by its first request, since the SDK takes long to import."""

    def __init__(self) -> None:
        self._manager: asyncio.Future[Any] | None = None
        self._running: asyncio.Task[None] | None = None

    async def respond(self, tools: Tools, scope: Any, receive: Any, send: Any) -> None:
        """Answers an HTTP request with these tools."""
        if self._manager is None:
            self._manager = asyncio.get_running_loop().create_future()
            self._running = asyncio.create_task(self._run(self._manager))
        manager = await asyncio.shield(self._manager)
        await manager.handle_request({**scope, _TOOLS: tools}, receive, send)

    @staticmethod
    async def _run(started: asyncio.Future[Any]) -> None:
        try:
            managers = await asyncio.to_thread(importlib.import_module, "mcp.server.streamable_http_manager")
            from mcp.server.lowlevel import Server

            # The key in the URL guards it, and no web page can know that.
            manager = managers.StreamableHTTPSessionManager(
                Server("trialyard", on_list_tools=_list_tools, on_call_tool=_call_tool),
                json_response=True,
                stateless=True,
                max_request_body_size=PAYLOAD_MIB.value * 2**20,
            )
        except Exception as error:
            started.set_exception(error)
            return
        async with manager.run():
            started.set_result(manager)
            await asyncio.Event().wait()


async def _list_tools(context: Any, _: object) -> Any:
    from mcp import types

    tools: Tools = context.request.scope[_TOOLS]
    listed = [
        types.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
        for tool in tools.definitions
    ]
    return types.ListToolsResult(tools=listed)


async def _call_tool(context: Any, params: Any) -> Any:
    from mcp import types

    tools: Tools = context.request.scope[_TOOLS]
    try:
        result = await tools.call(params.name, params.arguments or {})
    except ty.ContractError as error:
        result = ToolResult(f"Error: {error}", is_error=True)
    return types.CallToolResult(content=[types.TextContent(type="text", text=result.output)], is_error=result.is_error)
