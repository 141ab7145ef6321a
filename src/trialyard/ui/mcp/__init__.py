"""Lets an MCP client play a seat, by calling tools."""
