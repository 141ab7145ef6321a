"""The interface of the three ways in which a bridge runs its trials: in place, directly, or through a client."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from trialyard import pb
from trialyard.games.adapters.base import Adapter
from trialyard.training.episode import Episode
from trialyard.training.in_place.episodes import InPlaceEpisode


class Runner(Protocol):
    """The interface by which a bridge starts and ends its trials."""

    run: Callable[..., None]
    """A function that calls another, with its arguments, where that may answer seats."""

    @property
    def is_closed(self) -> bool:
        """Whether the runner can no longer be used, as in a forked process."""

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode | InPlaceEpisode:
        """Returns a new episode with these parameters of its own, in a copy whose game may be this adapter."""

    def start(self, episodes: Sequence[Any]) -> None:
        """Starts a trial for each episode, and sees to it that the episode is told of the trial's end."""

    def terminate(self, ids: Sequence[str]) -> None:
        """Ends the trials of these ids at once."""

    def make_visible(self, episode: Any) -> None:
        """Returns when the store's other clients can find an episode's trial as it is."""

    def close(self) -> None:
        """Gives back the recording or the client, which other bridges may share."""
