"""`llm:MODEL`: the model answers in text."""

from typing import Any

from trialyard.agents.backends.base import Backend
from trialyard.agents.backends.openai.model import Model
from trialyard.agents.text_actor import TextActor


class LLMActor(TextActor):
    """A `TextActor` that puts its prompts to a model's server, in place of `ask`."""

    _shares_options_with = Model

    def __init__(self, model: str, *, history: bool = False, strict: bool = False, **options: Any) -> None:
        self._model = Model.taking(model, options)
        super().__init__(history=history, strict=strict, **options)
        self.model = model
        if self._model.sees_images:
            self._see_images()

    def _make_backend(self) -> Backend:
        return self._model.backend(self._retries, self._timeout)
