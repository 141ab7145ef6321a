"""Defines `HarnessTask`, which is all that a harness's agent is given."""

from trialyard.agents.gateway.access import Access
from trialyard.agents.harness.functions import ToolFunctions, functions_of
from trialyard.agents.harness.running import RunningAgent


class HarnessTask:
    """The task of one seat in one trial. Trialyard makes it, and gives it to a `Harness`'s `run`.

    Attributes:
        prompt: The task's opening message. In an ordinary game it is the seat's first view, with its legal moves.
        instructions: The text for a system prompt, with the game's rules.
        tools: The tools, as a list of async functions that return text. `tools["name"]` finds one by its name. Each has
            a signature and a docstring, and the attributes `name`, `description` and `parameters`, its JSON Schema.
        mcp_url: The URL at which the same tools are served over MCP's streamable HTTP.
        base_url: The gateway's base URL, for OpenAI's client or Anthropic's.
        api_key: The seat's key for the gateway, which ends with its trial.
    """

    def __init__(self, prompt: str, instructions: str, agent: RunningAgent, access: Access) -> None:
        self.prompt = prompt
        self.instructions = instructions
        self.tools: ToolFunctions = functions_of(agent)
        self.mcp_url = access.mcp_url
        self.base_url = access.base_url
        self.api_key = access.key
        self._agent = agent
        self._access = access

    @property
    def is_over(self) -> bool:
        """Whether the game has ended, so that the tools raise ContractError and the gateway refuses the key."""
        return self._agent.is_over


def access_of(task: HarnessTask) -> Access:
    """Returns a task's access to the gateway."""
    return task._access
