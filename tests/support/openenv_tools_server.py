"""Real OpenEnv games of MCP tools, one for each way in which OpenEnv's own games declare their actions."""

import socket
from typing import Annotated, Literal

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation, ListToolsAction
from pydantic import Field, TypeAdapter

EITHER = TypeAdapter(Annotated[ListToolsAction | CallToolAction, Field(discriminator="type")])


def turn(clicks: int) -> str:
    """Turns the dial."""
    return f"{clicks} clicks"


class Vault(MCPEnvironment):
    """Its tool depends on the task, and a call earns the number of steps so far."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        super().__init__(FastMCP("vault"))
        self.steps = 0

    def reset(self, seed=None, way=""):
        if way:
            self.mcp_server.tool(turn, name=f"turn_{way}")
        return Observation()

    async def step_async(self, action, **options):
        self.steps += 1
        observation = await super().step_async(action, **options)
        if isinstance(action, CallToolAction):
            observation.done = True
            observation.reward = 0 if observation.error else self.steps
        return observation

    def _step_impl(self, action, **options):
        raise TypeError(action)

    @property
    def state(self):
        return State()


class OwnCall(CallToolAction):
    """As finqa_env's. The server then refuses the step that lists tools."""


class Either(Action):
    """As agent_world_model_env's."""

    @classmethod
    def model_validate(cls, value):
        return EITHER.validate_python(value)

    @classmethod
    def model_json_schema(cls):
        return EITHER.json_schema()


class Wrapper(Action):
    """As calendar_env's."""

    action_type: Literal["ListToolsAction", "ToolCallAction"]
    tool_name: str | None = None
    arguments: dict | None = None


class Listed(Observation):
    tools_list: list[dict] | None = None


class Calendar(Environment):
    """It lists its tools only in a step."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    steps = 0

    def reset(self, seed=None, way=""):
        self.name = f"turn_{way}"
        return Listed()

    def step(self, action):
        self.steps += 1
        if action.action_type == "ToolCallAction":
            return Listed(done=True, reward=self.steps if action.tool_name == self.name else 0)
        schema = {"type": "object", "properties": {"clicks": {"type": "integer"}}}
        return Listed(tools_list=[{"name": self.name, "description": turn.__doc__, "inputSchema": schema}], reward=0.1)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    app = FastAPI()
    app.mount("/plain", create_fastapi_app(Vault, CallToolAction, CallToolObservation))
    app.mount("/subclass", create_fastapi_app(Vault, OwnCall, CallToolObservation))
    app.mount("/union", create_fastapi_app(Vault, Either, CallToolObservation))
    app.mount("/wrapper", create_fastapi_app(Calendar, Wrapper, Listed))
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"openenv:ws://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
