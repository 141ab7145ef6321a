"""Resumes a series of trials that has an id, and checks that its code and options are those of its stored trials."""

import json
import re
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing

from trialyard.client.client import Client
from trialyard.client.results import TrialInfo, TrialResult, fingerprints_in
from trialyard.client.session import Play
from trialyard.client.spending import AGAIN
from trialyard.errors import InputError
from trialyard.record.run_properties import FINGERPRINTS
from trialyard.runtime.resuming.declarations import Declarations
from trialyard.runtime.resuming.fingerprints import changes
from trialyard.spec.params import TrialParams


async def with_fingerprints(client: Client, params: TrialParams) -> TrialParams:
    """Returns the parameters with the fingerprints of their participants as a property, which each trial stores."""
    actors = {f"'{actor.name}'": actor for actor in params.actors}
    fingerprints = await Declarations(client).fingerprints({"the game": params.environment, **actors}, salt="run")
    return params.replace(properties={**params.properties, FINGERPRINTS: json.dumps(fingerprints)})


def reused(earlier: Iterable[TrialInfo], stem: str, trials: int, rollouts: int | None) -> list[TrialInfo]:
    """Returns the `earlier` trials that belong to the series with the id `stem`, if it has so many trials and rollouts.

    The ids in a series are STEM[-TRIAL][-rROLLOUT]. A trial that was played again has a further suffix.
    """
    index = r"-(?P<trial>\d+)" if trials > 1 else ""
    rollout = r"-r(?P<rollout>\d+)" if rollouts else ""
    id_pattern = re.compile(rf"{re.escape(stem)}{index}{rollout}({AGAIN}\d+)?")
    in_series = []
    for trial in earlier:
        if match := id_pattern.fullmatch(trial.id):
            place = match.groupdict()
            if int(place.get("trial", 0)) < trials and int(place.get("rollout", 0)) < (rollouts or 1):
                in_series.append(trial)
    return in_series


def check_unchanged(params: TrialParams, stored: list[TrialInfo]) -> None:
    """Raises InputError if the first of the `stored` trials, which is the latest, had other options or code."""
    before = fingerprints_in(stored[0]) if stored else None
    if before is None:
        return
    if changed := changes(before, json.loads(params.properties[FINGERPRINTS])):
        raise InputError(
            f"there is a trial '{stored[0].id}' already, with other parameters: "
            f"{'; '.join(f'{what} has changed' for what in changed)}. "
            "Choose another id, or give --allow-changes to go on even so"
        )


def keeping(stored: Iterable[TrialInfo], play: Play) -> Play:
    """Wraps `play`, so that a trial with a stored result gives that result, whatever its parameters are now."""
    results = {trial.id: trial for trial in stored if isinstance(trial, TrialResult)}

    async def play_rest(trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        kept = deque[TrialResult]()  # the stored results of the trials that were skipped, until they are given out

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
