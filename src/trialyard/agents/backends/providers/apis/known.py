"""Lists the APIs that Trialyard speaks."""

import trialyard as ty
from trialyard.agents.backends.providers.apis.anthropic import AnthropicApi
from trialyard.agents.backends.providers.apis.base import Api
from trialyard.agents.backends.providers.apis.chat import ChatApi
from trialyard.agents.backends.providers.apis.responses import ResponsesApi
from trialyard.errors import choose_from

CHAT = ChatApi()
APIS: dict[str, Api] = {api.name: api for api in (CHAT, ResponsesApi(), AnthropicApi())}


def find_api(name: object) -> Api:
    """Returns the API that the option `api` names, or raises InputError."""
    if not (isinstance(name, str) and name in APIS):
        raise ty.InputError(f"there is no api '{name}'; {choose_from(str(name), APIS)}")
    return APIS[name]
