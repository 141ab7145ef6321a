"""Holds what the actors `http://` and `a2a:` share: their options, and their connection."""

from collections.abc import Awaitable, Mapping
from typing import Any

import trialyard as ty
from trialyard._util.http import find_key
from trialyard.agents.backends.providers.model import ModelOptions
from trialyard.agents.remote.connection import Connection
from trialyard.agents.text_actor import TextActor


class UrlActor(TextActor):
    """A `TextActor` whose agent is behind a URL. Its own options are the credentials that are sent there."""

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        api_key_env: str | None = None,
        api_key_header: str | None = None,
        user_password: str | None = None,
        header: Mapping[str, Any] | None = None,
        query: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if others := ModelOptions.among(options):
            raise ty.InputError(f"the option {others[0]} cannot apply, since this agent's own requests are not seen")
        super().__init__(**options)
        self._connection = Connection(
            url,
            key=find_key(api_key, api_key_env),
            key_header=api_key_header,
            user_password=user_password,
            header=header,
            query=query,
        )

    def close(self) -> Awaitable[None] | None:
        return self._connection.close()
