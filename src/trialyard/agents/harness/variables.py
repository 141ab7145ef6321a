"""Writes the environment variables of a harness's program."""

import os

from trialyard.agents.backends.providers.credentials import ANTHROPIC, OPENAI
from trialyard.agents.backends.redaction import LONG_SECRET
from trialyard.agents.gateway.access import Access

_LOOPBACK = "127.0.0.1,localhost"


def gateway_variables(access: Access) -> dict[str, str]:
    """Returns the variables that lead a program to the gateway and to its tools."""
    return {
        "OPENAI_BASE_URL": access.base_url,
        "OPENAI_API_BASE": access.base_url,  # LangChain's and LiteLLM's name
        "OPENAI_API_KEY": access.key,
        "ANTHROPIC_BASE_URL": access.root_url,
        "ANTHROPIC_API_KEY": access.key,
        "TRIALYARD_MCP_URL": access.mcp_url,
    }


def inherited_variables(own_key: str) -> dict[str, str]:
    """Returns this process's variables, without the providers' secrets and Trialyard's own settings.

    `own_key` is the key that the actor was given, if any. A variable that holds a key is left out, whatever its name.
    """
    hidden = {"OPENAI_ADMIN_KEY"}
    keys = {own_key, os.environ.get("OPENAI_ADMIN_KEY", "")}
    for provider in (OPENAI, ANTHROPIC):
        hidden |= {provider.headers_variable, *provider.key_variables, *dict(provider.header_variables).values()}
        keys |= {os.environ.get(name, "").strip() for name in provider.key_variables}
    keys.discard("")

    def holds_key(value: str) -> bool:
        return any(key == value.strip() or (len(key) >= LONG_SECRET and key in value) for key in keys)

    variables = {
        name: value
        for name, value in os.environ.items()
        if not (name in hidden or name.startswith("TRIALYARD_") or holds_key(value))
    }
    # A proxy would capture the requests to the gateway.
    exempt = variables.get("no_proxy") or variables.get("NO_PROXY")
    if exempt != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{_LOOPBACK}" if exempt else _LOOPBACK)
    return variables
