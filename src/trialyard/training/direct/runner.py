"""Starts and ends the trials of a bridge that plays them directly."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from trialyard import pb
from trialyard.errors import StoreError, UnreachableError
from trialyard.games.adapters.base import Adapter
from trialyard.runtime.recording import INTERRUPTED
from trialyard.training.direct.cast import Cast
from trialyard.training.direct.driver import Driver
from trialyard.training.direct.episode import DirectEpisode
from trialyard.training.direct.trials import Trials
from trialyard.training.episode import Episode
from trialyard.training.logs import Logbook
from trialyard.training.setup import Setup


class DirectRunner:
    """Runs one bridge's trials on its caller's thread. `can_play_directly` says which bridges it suits."""

    def __init__(self, setup: Setup) -> None:
        assert setup.store
        self._setup = setup
        self.max_steps = setup.params.max_steps
        self.run: Callable[..., None] = self._run
        driver = Driver()
        self._driver = driver
        try:
            cast = driver.run(Cast, setup.params)
            self._book = Logbook(setup.store, cast.params, cast.spec, cast.offers)
        except BaseException:
            driver.close()
            raise
        self._recording = self._book.recording
        self._trials = Trials(cast, setup.players, self._book, driver)
        self._recording.feedback_listeners[self._book] = self._trials.post_feedback
        driver.trials = self._trials
        if cast.params.max_inactivity:
            driver.wake()

    @property
    def is_closed(self) -> bool:
        return self._recording.is_closed

    def episode(self, params: pb.TrialParams, adapter: Adapter | None) -> Episode:
        episode = DirectEpisode(params, self._setup.players, self._setup.observers, self)
        episode.on_interrupt = self._interrupt
        return episode

    def start(self, episodes: Sequence[DirectEpisode]) -> None:
        self._run(self._trials.start, episodes)

    def terminate(self, ids: Sequence[str]) -> None:
        if self._driver.is_callers_own:
            self._trials.terminate_logs(ids)
        else:
            self._run(self._trials.terminate, ids)

    def make_visible(self, episode: DirectEpisode) -> None:
        if episode.log:
            self._book.make_visible(episode.log)

    def keep(self, episode: Episode) -> None:
        self._book.keep()

    def tick_of(self, episode: Episode) -> int:
        return self._trials.tick_of(episode.id)

    def close(self) -> None:
        if self.is_closed:  # in a forked child, the actors and the lock are its parent's
            return
        try:
            if self._driver.is_callers_own:  # as when the program's handler of a signal closes the bridge in a step
                self._trials.terminate_logs()
            else:
                with contextlib.suppress(StoreError):  # closing the book raises it, if the store still fails
                    self._driver.run(self._trials.terminate)
                self._trials.host.close()
        finally:
            self._driver.close()
            del self._recording.feedback_listeners[self._book]
            self._book.close()

    def _interrupt(self, cause: BaseException) -> None:
        if not self.is_closed:
            self._driver.run(self._trials.interrupt, cause)

    def _run(self, call: Callable[..., object], *arguments: Any) -> None:
        if self._recording.is_closed:
            raise UnreachableError(INTERRUPTED)
        self._driver.run(call, *arguments)
