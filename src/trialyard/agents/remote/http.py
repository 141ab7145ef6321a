"""`http://...` and `https://...`: each turn is posted as JSON, and an action or a text comes back."""

import json
from typing import Any

import trialyard as ty
from trialyard.agents.completion import Completion
from trialyard.agents.remote.base import UrlActor
from trialyard.agents.replies import as_listed, write_move
from trialyard.agents.talk import Said
from trialyard.agents.text_actor import Prompt
from trialyard.agents.views import describe_observation
from trialyard.errors import brief
from trialyard.extras import require
from trialyard.strict_json import strict_json

_ACTION = "action"


class HttpActor(UrlActor):
    def __init__(self, url: str, **options: Any) -> None:
        require("httpx2", "http")
        super().__init__(url, **options)

    async def _request(self, turn: ty.Turn, prompt: Prompt) -> Completion:
        import httpx2

        content, headers = strict_json(_turn_to_json(turn, prompt)), {"Content-Type": "application/json"}
        try:
            response = await self._http.post(self._url, content=content, headers=headers)
        except httpx2.RequestError as error:
            raise ty.Unavailable(f"cannot reach {self._url}: {error or type(error).__name__}") from None
        if response.headers.get("content-type", "").startswith("text/plain"):
            return Completion("text", reply=self._recordable(response.text, prompt))
        try:
            body = self._recordable(response.json(), prompt)
        except (ValueError, RecursionError):
            body = response.text
        if isinstance(body, dict) and not body.get("error"):
            if body.get(_ACTION) is not None and (space := turn.seat.action_space):
                return Completion(_ACTION, reply=_in_words(space, body[_ACTION]), sent_back=body)
            if isinstance(body.get("text"), str):
                return Completion("text", reply=body["text"])
        said = brief(self._without_secrets(response.text))
        raise ty.Unavailable(
            f'{self._url} did not answer with {{"action": ...}}, {{"text": ...}} or plain text: {said}'
        )

    def _read_completion(self, completion: Completion, turn: ty.Turn) -> tuple[Any, list[Said]]:
        if completion.form == _ACTION and (space := turn.seat.action_space):
            return as_listed(_read_action(space, completion.sent_back[_ACTION]), turn), []
        return super()._read_completion(completion, turn)


def _read_action(space: ty.Space, data: Any) -> Any:
    # Unlike `from_json`, `from_text` refuses a message that leaves a field out.
    return (
        space.from_text(json.dumps(data))
        if isinstance(data, dict) and "properties" in space.schema()
        else space.from_json(data)
    )


def _in_words(space: ty.Space, data: Any) -> str:
    """As a model would have replied, for the history and the chat exports."""
    try:
        return write_move(space, _read_action(space, data))
    except ty.InputError:
        return json.dumps({_ACTION: data}, ensure_ascii=False)


def _turn_to_json(turn: ty.Turn, prompt: Prompt) -> dict[str, Any]:
    seat, space, legal = turn.seat, turn.seat.action_space, turn.legal_actions
    return {
        "trial": seat.trial_id,
        "seat": seat.name,
        "tick": turn.tick,
        "seed": turn.sampling_seed,
        "rules": seat.rules,
        "observation": seat.observation_space.to_json(turn.observation),
        "text": describe_observation(turn),
        "reward": turn.reward,
        "rejection": turn.rejection,
        "legal_actions": None if legal is None or space is None else list(map(space.to_json, legal)),
        "action_schema": space and space.schema(),
        "prompt": prompt,
        "messages": prompt.messages,
    }
