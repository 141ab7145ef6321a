"""`llm:MODEL`: the model answers in text."""

from typing import Any

from trialyard.agents.llm.base import ModelActor
from trialyard.agents.text_actor import TextActor


class LLMActor(ModelActor, TextActor):
    """A `TextActor` that puts its prompts to a model's server, in place of `ask`."""

    def __init__(self, model: str, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        super().__init__(model, history=history, strict=strict, **options)
