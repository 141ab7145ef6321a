"""Keeps a bridge's copies of one game.

Each copy plays one episode after another, in the same environment if that can be kept between trials.
"""

import atexit
import contextlib
import math
import multiprocessing.util
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from trialyard import pb
from trialyard._util.identifiers import new_ids, series_of_ids
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.games.adapters.base import Adapter
from trialyard.service.kept import lent
from trialyard.spec.spaces.data import write_data
from trialyard.training.client_runner import ClientRunner
from trialyard.training.direct.cast import can_play_directly
from trialyard.training.direct.runner import DirectRunner
from trialyard.training.episode import Episode, EpisodeSeat
from trialyard.training.in_place.episodes import InPlaceEpisode
from trialyard.training.in_place.runner import InPlaceRunner
from trialyard.training.in_place.seat import InPlaceSeat
from trialyard.training.runner import Runner
from trialyard.training.setup import Setup

AnyEpisode = Episode | InPlaceEpisode
AnySeat = EpisodeSeat | InPlaceSeat
Options = dict[str, Any] | None
"""The options of Gymnasium's `reset`."""
MOST_LEFT = 64
"""The number of games that the other actors may still be playing without the bridge, beside one for each copy."""


def is_recorded_whole(episode: int, share: float) -> bool:
    """Returns whether the episode of this number, from 0, is among a share that is evenly spaced and has the first."""
    return math.ceil(share * (episode + 1)) != math.ceil(share * episode)


class Copy:
    """A copy of the game, with its latest episode."""

    def __init__(self, adapter: Adapter | None, key: str) -> None:
        self.adapter = adapter
        """The game, if it is Gymnasium's or PettingZoo's and runs in this process."""
        self.key = key
        """The key under which its service keeps the game. It is empty if each trial has a new environment."""
        self.continues = False
        """Whether the game has been played under that key already."""
        self.latest: AnyEpisode | None = None
        self.made_with: pb.ParticipantParams | None = None
        """The arguments that were read from a game which came as a function or an object."""

    @property
    def episode(self) -> AnyEpisode:
        """The latest episode. Before the first, it raises ContractError."""
        if self.latest is None:
            raise ContractError("call reset first")
        return self.latest

    @property
    def game(self) -> Any:
        """The Gymnasium or PettingZoo environment, if it runs in this process, and else None."""
        return self.adapter.env if self.adapter else None

    def info(self, seat: AnySeat) -> dict[str, Any]:
        """Returns a new dictionary of the game's info for a seat, with what the bridge adds.

        A game in this process gives its very objects, where the record has copies.
        """
        games_info: Mapping[str, Any] | None = None
        if self.adapter:
            games_info = self.adapter.infos.get(seat.name)
        elif turn := seat.turn:
            games_info = turn.info
        return {**seat.status(), **games_info} if games_info else seat.status()


class Copies:
    """A bridge's `count` copies of its game, and the runner that runs their trials."""

    def __init__(self, setup: Setup, count: int, *, needs_turns: bool = False) -> None:
        """Makes the copies. `needs_turns` says that the bridge reads whole turns, and so cannot play in place."""
        if count < 1:
            raise InputError(f"num_envs is 1 or more, not {count}")
        if count > 1 and setup.has_one_environment:
            raise InputError(f"{count} copies need an environment each: give a function that makes one")
        self._setup = setup
        self._runner: Runner | None = None
        self._started = 0  # episodes are counted only if just a share of them is recorded whole
        self._ids: Iterator[str] = iter(())
        self._left = deque[AnyEpisode]()  # the latest episodes whose trials had not ended by the next reset
        self.all = [Copy(setup.make_adapter(), key if setup.can_keep else "") for key in new_ids(count)]
        needs_machine = needs_turns or setup.needs_orchestrating
        self.is_in_place = bool(self.all[0].adapter) and setup.is_inline and not needs_machine

    def open(self) -> Runner:
        """Returns the runner, and opens one first if there is none or it has been closed."""
        if self._runner and self._runner.is_closed:  # by a fork
            self._release()
        if self._runner is None:
            setup = self._setup
            self._open_games()
            if self.is_in_place:
                self._runner = InPlaceRunner(setup, [copy.adapter for copy in self.all if copy.adapter])
            elif can_play_directly(setup):
                self._runner = DirectRunner(setup)
            else:
                self._runner = ClientRunner(setup)
            atexit.register(self.close)  # training scripts seldom close their environments
            # A child of multiprocessing runs this in place of atexit.
            self._finalizer = multiprocessing.util.Finalize(None, self.close, exitpriority=0)
            self.run: Callable[..., None] = self._runner.run
            self._ids = series_of_ids()  # a forked process has its parent's ids, and must not use them too
            lent.update((copy.key, copy.adapter) for copy in self.all if copy.adapter)
        return self._runner

    def trial_id(self, copy: Copy) -> str | None:
        """Returns the id of a copy's latest trial, if it has one, once the store's other clients can find it."""
        if copy.latest and self._runner:
            self._runner.make_visible(copy.latest)
        return copy.latest.id if copy.latest else None

    def start(
        self,
        copies: Sequence[Copy],
        seeds: Sequence[int | None],
        draw_seed: Callable[[], int],
        options: Sequence[Options] = (),
    ) -> None:
        """Starts a trial in each of these copies, in place of its last. The caller must then `advance` each episode.

        A trial with no seed draws one, for its other actors and for a game that cannot be kept.
        """
        runner = self.open()
        episodes = []
        wires = [
            self._params_for(copy, seed, draw_seed, options[index] if options else None)
            for index, (copy, seed) in enumerate(zip(copies, seeds, strict=True))
        ]
        self._abandon(copies, finish=True)
        for index, (copy, wire) in enumerate(zip(copies, wires, strict=True)):
            if copy.adapter:
                copy.adapter.given_options = options[index] if options else None
            copy.latest = runner.episode(wire, copy.adapter)
            copy.continues = bool(copy.key)
            episodes.append(copy.latest)
        try:
            runner.start(episodes)
        except Exception as error:
            for episode in episodes:
                episode.fail(error)
            raise

    def close(self) -> None:
        """Ends the running episodes, and closes the runner and the games in this process."""
        with contextlib.ExitStack() as stack:
            for copy in self.all:
                if copy.adapter:
                    stack.callback(copy.adapter.close)
            self._release()

    def _open_games(self) -> None:
        """Makes the games in this process again if they have been closed, and reads how each was made."""
        adapters = [copy.adapter for copy in self.all if copy.adapter]
        if not adapters:
            return
        for adapter in adapters:
            adapter.open_or_explain(self._setup.uses)
        for copy, made_with in zip(self.all, self._setup.name_game(adapters), strict=True):
            copy.made_with = made_with

    def _params_for(
        self, copy: Copy, seed: int | None, draw_seed: Callable[[], int], options: Options
    ) -> pb.TrialParams:
        """Returns the parameters in which a copy's next trial differs from the bridge's other trials."""
        wire = pb.TrialParams(id=next(self._ids), seed=draw_seed() if seed is None else int(seed) % SEED_LIMIT)
        if copy.made_with is not None:
            wire.environment.CopyFrom(copy.made_with)
        if copy.key:
            reset = wire.reset
            reset.keep = copy.key
            # After a failure, a remote game may be gone.
            may_be_gone = not copy.adapter and copy.latest and copy.latest.failed
            reset.continues = copy.continues and not may_be_gone
            if seed != wire.seed:  # the game gets the caller's very seed, or none, and not the trial's
                reset.seed = "" if seed is None else str(int(seed))
        if options:
            if not isinstance(options, Mapping):
                raise InputError(f"reset's options are a dictionary, not a {type(options).__name__}")
            write_data(wire.reset.options, options)
        share = self._setup.record
        if share < 1:
            wire.result_only = not is_recorded_whole(self._started, share)
            self._started += 1
        return wire

    def _abandon(self, copies: Sequence[Copy], *, finish: bool) -> None:
        """Closes the latest episodes of these copies, and terminates the trials that the bridge's seats are still in.

        `finish` lets the other actors play a kept game to its end, where the bridge's seats have left it.
        """
        unfinished = []
        for copy in copies:
            if episode := copy.latest:
                if not (episode.over or episode.failed):
                    unfinished.append(episode.id)
                elif finish and copy.key:
                    episode.wait_for_others()
                elif finish and not (episode.has_ended or episode.failed):
                    self._left.append(episode)
                episode.close()
        if unfinished and self._runner and not self._runner.is_closed:
            self._runner.terminate(unfinished)
        while len(self._left) > MOST_LEFT + len(self.all):
            self._left.popleft().wait_for_others()

    def _release(self) -> None:
        """Abandons every episode and closes the runner. The games stay open, so a reset can start again."""
        if self._runner is None:
            return
        atexit.unregister(self.close)
        self._finalizer.cancel()
        self._left.clear()
        try:
            self._abandon(self.all, finish=False)
        finally:
            runner = self._runner
            self._runner = None
            runner.close()
            for copy in self.all:
                lent.pop(copy.key, None)
                if copy.latest and not copy.latest.failed:
                    copy.latest.failed = ContractError("the bridge was closed or interrupted: call reset")
