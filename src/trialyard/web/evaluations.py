"""What the page asks about evaluations."""

from typing import Any

from trialyard.client.client import Client
from trialyard.evaluation.recorded import recorded_report, recorded_runs
from trialyard.web.routes import Given


class Evaluations:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def evaluations(self, _: Given) -> Any:
        return await recorded_runs(self._client)

    async def evaluation(self, given: Given) -> Any:
        return (await recorded_report(self._client, str(given.get("name")))).to_json()
