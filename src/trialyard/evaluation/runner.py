"""Plays an evaluation's missing trials, and tries again after outages."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from typing import Any

from trialyard.client.blocking import wait_for
from trialyard.client.client import DEFAULT_CONCURRENCY, Client
from trialyard.client.results import TrialResult, wire_of
from trialyard.core.params import check_seed
from trialyard.core.seeds import seed_of_name
from trialyard.errors import InputError, UnreachableError
from trialyard.evaluation.plan import RUN, SETTINGS, Plan, Slot
from trialyard.evaluation.report import Evaluation, build_report
from trialyard.evaluation.scores import Scores
from trialyard.extras import require
from trialyard.launch.connection import connection_to, embedded
from trialyard.launch.orchestrator import Store
from trialyard.launch.targets import Target, load, players
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation, is_local
from trialyard.values import Outcome

Play = Callable[[Iterable[TrialParams]], AsyncGenerator[TrialResult, None]]
Progress = Callable[[int, int], object]

_PROBE_STEPS = 500
_PROBE_GAMES = 16


def evaluate(
    target: Target,
    actors: Sequence[Implementation],
    *,
    trials: int = 100,
    seed: int | None = None,
    name: str | None = None,
    baseline: str | None = None,
    versus: bool | None = None,
    stop_early: bool = False,
    gate: float | None = None,
    by_return: bool = False,
    retries: int = 2,
    concurrency: int = DEFAULT_CONCURRENCY,
    store: Store = None,
    orchestrator: str | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Plays `trials` games for each pairing of `actors`. With a `name` that exists, it plays what is missing."""
    require("scipy", "eval")
    params, name = load(target), name or new_name()
    if isinstance(actors, str) or len(actors) < 2:
        raise InputError("an evaluation compares two or more actors")
    if trials < 1 or retries < 0:
        raise InputError("trials is 1 or more, and retries 0 or more")
    if gate is not None and not 0 <= gate < 0.5:
        raise InputError(f"the gate's margin is in points of score, from 0 to below 0.5, not {gate}")
    if len(players(params)) < 1 + bool(versus):
        raise InputError("the game has too few players' seats for that")
    if ray and orchestrator:
        raise InputError("Ray's shards have orchestrators of their own, so give a store and no orchestrator")
    chosen_seed = next(value for value in (seed, params.seed, seed_of_name(name)) if value is not None)
    check_seed(chosen_seed)

    async def run() -> Evaluation:
        async with connection_to(orchestrator, store) as client:
            stored = await _stored_settings(client, name)
            meet = versus if versus is not None else stored["versus"] if stored else await _is_versus(params)
            plan = Plan(
                name=name,
                params=params,
                agents=list(actors),
                trials=trials,
                seed=chosen_seed,
                versus=meet,
                baseline=baseline,
                stop_early=stop_early,
                gate=gate,
                by_return=by_return,
            )
            _check_unchanged(plan, stored)
            run_scores = Scores(plan)
            for trial in reversed(await client.list(properties={RUN: name})):
                run_scores.add(trial if isinstance(trial, TrialResult) else await client.trial(trial.id).result())
            if ray:
                from trialyard.evaluation.cluster import Cluster

                async with Cluster(ray, client, store, concurrency) as cluster:
                    await _play_all(plan, run_scores, cluster.run, retries, cluster.width, progress)
            else:
                await _play_all(
                    plan,
                    run_scores,
                    lambda some: client.run(some, concurrency=concurrency),
                    retries,
                    concurrency,
                    progress,
                )
        return build_report(run_scores)

    return wait_for(run())


def new_name() -> str:
    return f"eval-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


async def _stored_settings(client: Client, name: str) -> dict[str, Any] | None:
    for trial in await client.list(properties={RUN: name}, limit=1):
        if SETTINGS not in trial.properties:
            raise InputError(
                f"trials that are no evaluation's already have the property run={name}: choose another name"
            )
        return dict(json.loads(trial.properties[SETTINGS]))
    return None


def _check_unchanged(plan: Plan, stored: dict[str, Any] | None) -> None:
    if stored and (changed := [key for key, value in plan.settings.items() if stored.get(key) != value]):
        differences = [
            "the game or its config has changed"
            if key == "game"
            else f"{key} was {stored.get(key)} and is now {plan.settings[key]}"
            for key in changed
        ]
        raise InputError(f"the run '{plan.name}' has other settings: {'; '.join(differences)}. Choose another name")


async def _is_versus(params: TrialParams) -> bool:
    """Plays a few unrecorded games between random actors, to see whether the game has winners and losers."""
    seats = players(params)
    if len(seats) == 1:
        return False
    if not (params.environment.endpoint or is_local(params.environment)):
        raise InputError(
            "for an environment that has dialled in, say whether the agents meet: --versus or --cooperative"
        )
    probe = params.with_actors(*["random"] * len(params.actors)).replace(id=None, seed=0, max_steps=_PROBE_STEPS)
    async with embedded(store=":memory:") as client:
        for one in probe.series(_PROBE_GAMES):
            result = await (await client.start(one)).result()
            outcomes = {result.actor(name).outcome for name in seats}
            shared = len({result.actor(name).total_reward for name in seats}) == 1
            # A Cogment environment has no way to declare outcomes, so its returns must tell.
            if (
                wire_of(result).competitive
                or (wire_of(result).unseeded and result.end.ok and not shared)
                or (result.end.reason == "completed" and (len(outcomes) > 1 or Outcome.DRAW in outcomes))
            ):
                return True
            if result.end.reason == "unreachable":
                raise UnreachableError(result.end.detail)
            if not (result.end.reason == "completed" or (result.end.reason == "truncated" and shared)):
                raise InputError(
                    f"a game of random actors ended as {result.end}. Say which it is: --versus or --cooperative"
                )
    return False


async def _play_all(
    plan: Plan, run_scores: Scores, play: Play, retries: int, width: int, progress: Progress | None
) -> None:
    given_up = set[int]()
    while True:
        needed = run_scores.needed()
        wave = [slot for slot in needed if slot.number not in run_scores.results and slot.number not in given_up]
        if not wave:
            return
        if plan.stop_early:  # test after each wave of games, and let the waves grow so that testing stays cheap
            wave = wave[: max(width, len(run_scores.results) // 10)]

        def report(total: int = len(needed)) -> None:
            if progress:
                progress(min(len(run_scores.results), total), total)

        for attempt in range(retries + 1):
            await asyncio.sleep(attempt)  # an outage needs time to pass
            if not await _play_wave(plan, run_scores, play, wave, report):
                return
            if not (wave := [slot for slot in wave if slot.number not in run_scores.results]):
                break
        if wave and plan.stop_early:
            return  # the test cannot get past a missing game
        given_up.update(slot.number for slot in wave)


async def _play_wave(plan: Plan, run_scores: Scores, play: Play, wave: list[Slot], report: Callable[[], None]) -> bool:
    """False after an outage that trying again would not mend."""
    permanent = False
    async with aclosing(play(plan.trials_for([(slot, run_scores.attempts[slot.number]) for slot in wave]))) as results:
        async for result in results:
            run_scores.add(result)
            permanent |= result.end.permanent
            report()
    return not permanent
