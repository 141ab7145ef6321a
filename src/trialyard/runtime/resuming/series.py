"""Holds a series of trials with an id to what its stored trials were played with."""

import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing

from trialyard.client.client import Client
from trialyard.client.results import TrialInfo, TrialResult, fingerprints_in
from trialyard.client.spending import AGAIN, Play
from trialyard.errors import InputError
from trialyard.record.run_properties import FINGERPRINTS
from trialyard.runtime.resuming.declarations import Declarations
from trialyard.runtime.resuming.fingerprints import changes
from trialyard.spec.params import TrialParams


async def with_fingerprints(client: Client, params: TrialParams) -> TrialParams:
    participants = {"the game": params.environment, **{f"'{actor.name}'": actor for actor in params.actors}}
    found = await Declarations(client).fingerprints(participants, "run")
    return params.replace(properties={**params.properties, FINGERPRINTS: json.dumps(found)})


def reused(earlier: Iterable[TrialInfo], stem: str, trials: int, rollouts: int | None) -> list[TrialInfo]:
    """Returns those of the trials with this stem whose ids a series of this size has too."""
    index = r"-(?P<trial>\d+)" if trials > 1 else ""
    rollout = r"-r(?P<rollout>\d+)" if rollouts else ""
    own = re.compile(rf"{re.escape(stem)}{index}{rollout}({AGAIN}\d+)?")
    places = ((trial, found.groupdict()) for trial in earlier if (found := own.fullmatch(trial.id)))
    return [
        trial
        for trial, place in places
        if int(place.get("trial", 0)) < trials and int(place.get("rollout", 0)) < (rollouts or 1)
    ]


def check_unchanged(params: TrialParams, stored: list[TrialInfo]) -> None:
    """Refuses to go on from stored trials, the latest first, if they were played with other options or code."""
    before = fingerprints_in(stored[0]) if stored else None
    if before is not None and (changed := changes(before, json.loads(params.properties[FINGERPRINTS]))):
        raise InputError(
            f"there is a trial '{stored[0].id}' already, with other parameters: "
            f"{'; '.join(f'{what} has changed' for what in changed)}. "
            "Choose another id, or give --allow-changes to go on even so"
        )


def keeping(stored: Iterable[TrialInfo], play: Play) -> Play:
    """Gives the stored result of each trial that has one, whatever its parameters are now, and plays the others."""
    results = {trial.id: trial for trial in stored if isinstance(trial, TrialResult)}

    async def play_rest(trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        kept = deque[TrialResult]()

        def unplayed() -> Iterator[TrialParams]:
            for params in trials:
                if params.id in results:
                    kept.append(results[params.id])
                else:
                    yield params

        async with aclosing(play(unplayed())) as played:
            async for result in played:
                while kept:
                    yield kept.popleft()
                yield result
        while kept:
            yield kept.popleft()

    return play_rest
