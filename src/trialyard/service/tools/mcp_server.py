"""Lists and calls the tools of an MCP server, for a `ToolGame`."""

import asyncio
import concurrent.futures
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Sequence
from itertools import takewhile
from typing import Any
from urllib.parse import urlsplit

from trialyard._util.http import client_options
from trialyard._util.imports import require
from trialyard.errors import InputError, describe
from trialyard.service.actor import Unavailable
from trialyard.service.tools.functions import Tool, ToolError

Address = str | Sequence[str]
"""A server's URL, or the command that starts it: as one string, or as a list of words."""

_SECONDS_TO_LIST = 60
# The codes with which servers answer wrong arguments, and an exception in a tool. The Python SDK gives the latter 0.
_CALL_FAILED = (-32602, -32603, 0)
_HTTP_FAILED = "Server returned an error response"  # the client's own words, with one of those codes, for a 502 or such


def list_tools(address: Address) -> list[Tool]:
    """Connects to a server, and returns its tools. It blocks, also on a thread that is running an event loop."""
    require("mcp", "mcp")

    async def listed() -> list[Tool]:
        tools = []
        cursor = None
        async with asyncio.timeout(_SECONDS_TO_LIST), _client(address) as client:
            while True:
                page = await client.list_tools(cursor=cursor)
                tools += [Tool(tool.name, tool.description or "", tool.input_schema) for tool in page.tools]
                cursor = page.next_cursor
                if not cursor:
                    return tools

    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(asyncio.run, listed()).result()
        except Exception as error:
            raise InputError(f"the tools of {_name_of(address)} cannot be listed: {_cause(error)}") from None


class McpServer:
    """The connection of a trial to a server. A server that is given as a command is started for this trial alone.

    One task opens and closes the connection, as the SDK requires, and a failure of the connection ends only that task.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._is_done = asyncio.Event()
        self._holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        try:
            async with _client(self._address) as client:
                self._opened.set_result(client)
                await self._is_done.wait()
        except Exception as error:  # a later call fails by itself, and says so
            if not self._opened.done():
                self._opened.set_exception(error)

    async def open(self) -> None:
        """Waits for the connection. Raises Unavailable if there is none to be had."""
        try:
            await asyncio.shield(self._opened)
        except Exception as error:
            raise Unavailable(f"{_name_of(self._address)} cannot be reached: {_cause(error)}") from None

    async def call(self, name: str, arguments: dict[str, Any]) -> str:
        """Returns the text of a call's result. Raises ToolError for a refusal, and Unavailable for a lost server."""
        try:
            result = await self._opened.result().call_tool(name, arguments)
        except Exception as error:
            # If the server's own answer to a call were an outage, an agent could earn another try with a bad call.
            if getattr(error, "code", None) in _CALL_FAILED and str(error) != _HTTP_FAILED:
                raise ToolError(str(error)) from None
            raise Unavailable(f"{_name_of(self._address)} failed in '{name}': {_cause(error)}") from None
        output = "\n".join(map(_text_of, result.content))
        if not output and result.structured_content is not None:
            output = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(output)
        return output

    async def aclose(self) -> None:
        """Closes the connection, and ends a server that was started for it."""
        self._is_done.set()
        if not self._opened.done():
            self._holder.cancel()
        await asyncio.wait([self._holder])


@contextlib.asynccontextmanager
async def _client(address: Address) -> AsyncIterator[Any]:
    import httpx2
    import mcp
    from mcp.client.streamable_http import streamable_http_client

    async with contextlib.AsyncExitStack() as stack:
        server: Any
        if isinstance(address, str) and _is_url(address):
            # The game's own deadline limits a call.
            http = await stack.enter_async_context(httpx2.AsyncClient(timeout=None, **client_options(address)))
            server = streamable_http_client(address, http_client=http)
        else:
            program, *arguments = _words(address)
            server = mcp.StdioServerParameters(command=program, args=arguments)
        yield await stack.enter_async_context(mcp.Client(server))


def _is_url(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def _words(command: Address) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command))


def _name_of(address: Address) -> str:
    """Names a server in an error, without the parts of its address that may hold a credential."""
    if isinstance(address, str) and _is_url(address):
        return f"the MCP server at {urlsplit(address).netloc.rpartition('@')[2]}"
    words = takewhile(lambda word: not word.startswith("-") and "=" not in word, _words(address)[:2])
    return f"the MCP server '{' '.join(words)}'"


def _cause(error: BaseException) -> str:
    """Describes the first error within the groups in which the SDK raises them. An HTTP error would quote its URL."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if response := getattr(error, "response", None):
        return f"it answered with the status {response.status_code}"
    return describe(error)


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return f"[{block.type} content, which is not shown]" if text is None else str(text)
