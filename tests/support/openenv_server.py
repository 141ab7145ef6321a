"""A real OpenEnv server with room for two, which runs in an environment of its own."""

import random
import socket

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from pydantic import Field, field_validator


class Guess(Action):
    number: int = Field(ge=1, le=20, description="Your guess.")

    @field_validator("number")
    @classmethod
    def is_lucky(cls, number):
        if number == 20:
            raise ValueError("that one is unlucky")
        return number


class Hint(Observation):
    hint: str
    number: int = 0
    tried: list[int] = Field(default_factory=list)


class Guessing(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, high=19, fault=""):
        if fault == "small seeds" and seed >= 2**32:
            raise ValueError("Seed must be between 0 and 2**32 - 1")
        self.secret, self.tried, self.fault = random.Random(seed).randint(1, high), [], fault
        return Hint(hint=f"from 1 to {high}")

    def step(self, action):
        if self.fault == "raises":
            raise RuntimeError("the abacus broke")
        if self.fault == "shared name":
            return Hint(hint="", number="many")
        if self.fault == "own validator":
            Guess(number=20)
        self.tried.append(action.number)
        hint = "right" if action.number == self.secret else "higher" if action.number < self.secret else "lower"
        hint = None if self.fault == "bad observation" else hint
        return Hint(hint=hint, tried=self.tried, done=hint == "right", reward=hint == "right" or None)

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    app = create_fastapi_app(Guessing, Guess, Hint, max_concurrent_envs=2)
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"openenv:ws://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
