"""Lets people and MCP clients watch and play: the page, the MCP server, and what the two share."""
