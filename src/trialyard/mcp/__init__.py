"""Seats as MCP tools."""
