"""Collects and averages Cogment's rewards.

Cogment has one kind of reward, which anyone can give, where Trialyard has rewards and feedback. Each giver's part of
a reward is called a source.
"""

from collections import defaultdict
from collections.abc import Iterable

import trialyard.cogment.api_pb2 as cog
from trialyard.core.addressing import weighted_mean


class PendingRewards:
    """The reward sources that are waiting to be handed over, by seat and tick."""

    def __init__(self) -> None:
        self._sources: dict[int, dict[int, list[cog.RewardSource]]] = defaultdict(lambda: defaultdict(list))

    def add(self, seat: int, tick: int, sources: Iterable[cog.RewardSource]) -> None:
        self._sources[seat][tick].extend(sources)

    def take(self, seat: int, name: str = "") -> list[cog.Reward]:
        """Removes a seat's sources, and returns them as a reward for each tick, addressed to `name`."""
        return [
            cog.Reward(tick_id=tick, receiver_name=name, sources=sources, value=mean_of(sources))
            for tick, sources in sorted(self._sources.pop(seat, {}).items())
        ]


def mean_of(sources: list[cog.RewardSource]) -> float:
    """Returns the mean of the sources, weighted by confidence. A source counts only if that is above 0."""
    return weighted_mean([(source.value, source.confidence) for source in sources if source.confidence > 0])
