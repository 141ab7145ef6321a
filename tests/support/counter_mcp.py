"""An MCP server with state, on standard input, or on the port that it is given."""

import os
import sys

from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("counter", log_level="ERROR")
total = 0


@server.tool()
def add(amount: int) -> str:
    """Add to the total."""
    global total
    if amount < 0:
        raise ToolError("only upwards")
    total += amount
    return str(total)


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool()
def fail() -> str:
    """Answers as many servers do when a tool raises an exception."""
    raise MCPError(-32603, "no such row")


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run("stdio")
