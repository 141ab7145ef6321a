"""What the page and the MCP server share: the games on offer, their users' seats, and an HTTP server."""
