"""`pettingzoo:NAME`: an AEC environment takes turns, and a Parallel one asks every agent at once."""

import copy
import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.extras import missing_extra
from trialyard.outside_games.base import Adapter
from trialyard.service.environment import Step
from trialyard.user_code import import_object

# PettingZoo does not say these things of its environments, so they go by the module's name.
_COMPETITIVE = re.compile(r"pettingzoo\.(classic\.(?!hanabi)|atari\.(?!entombed_cooperative))")
_SHOWS_SECRETS = re.compile(r"pettingzoo\.classic\.(hanabi|rlcard_envs|rps)")


class PettingZooGame(Adapter):
    extra = "pettingzoo"

    def __init__(
        self, name: str, /, *, competitive: bool | None = None, secret_rendering: bool | None = None, **arguments: Any
    ) -> None:
        super().__init__(name, **arguments)
        self._declared = competitive
        self._mover = ""
        self._secret = secret_rendering

    @functools.cached_property
    def competitive(self) -> bool:  # type: ignore[override]
        """Read when a service announces the game, before any trial has made it."""
        self.describe()
        return self.competitive

    def step(self, actions: dict[str, Any]) -> Step:
        env = self._env
        if self._is_parallel:
            chosen = {agent: self._action(actions, str(agent)) for agent in env.agents}
            observations, rewards, terminations, truncations, infos = env.step(chosen)
            left = {
                agent: bool(terminations.get(agent))
                for agent in observations
                if terminations.get(agent) or truncations.get(agent)
            }
            return self._report(
                observations, infos, rewards, left, [agent for agent in env.agents if agent not in left]
            )
        env.step(self._action(actions, self._mover))
        return self._next_turn(dict(env.rewards))

    def _make(self, arguments: Mapping[str, Any]) -> Any:
        import pettingzoo
        from pettingzoo.env_registry.exceptions import FailedToImport

        if ":" in self._name:
            env = import_object(self._name)(**arguments)
        else:
            try:
                kind, registered = _look_up(self._name)
                env = pettingzoo.make(kind, registered, **arguments)
            except FailedToImport as error:
                if registered.startswith("classic/"):
                    raise missing_extra(getattr(error.__cause__, "name", None) or registered, self.extra) from None
                raise InputError(str(error)) from None
        if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
            raise InputError(f"{self._name} gave a {type(env).__name__}, which is not a PettingZoo environment")
        self._is_parallel = isinstance(env, pettingzoo.ParallelEnv)
        home = type(env.unwrapped).__module__
        self._rendering_is_secret = bool(_SHOWS_SECRETS.match(home)) if self._secret is None else self._secret
        self.competitive = bool(_COMPETITIVE.match(home)) if self._declared is None else self._declared
        return env

    def _spaces(self, env: Any) -> dict[str, tuple[Any, Any]]:
        if not hasattr(env, "possible_agents"):
            raise InputError(f"{self._name} has no possible_agents, and a trial's seats are fixed at its start")
        return {str(agent): (env.observation_space(agent), env.action_space(agent)) for agent in env.possible_agents}

    def _begin(self, seed: int) -> Step:
        self._returns: dict[str, float] = dict.fromkeys(self._seats, 0.0)
        if self._is_parallel:
            observations, infos = self._env.reset(seed=seed)
            return self._report(observations, infos, {}, {}, self._env.agents)
        self._env.reset(seed=seed)
        return self._next_turn(dict(self._env.rewards))

    def _next_turn(self, rewards: Mapping[Any, float]) -> Step:
        """Goes on as the usual loop would, past the agents that have left, to the next that must act."""
        env = self._env
        observations, infos = {}, {}
        left: dict[Any, bool] = {}
        while env.agents:
            agent = env.agent_selection
            observations[agent], _, terminated, truncated, infos[agent] = env.last()
            if not (terminated or truncated):
                self._mover = str(agent)  # each attribute is looked up through all of the wrappers
                return self._report(observations, infos, rewards, left, [agent])
            observations[agent] = copy.deepcopy(observations[agent])  # the next agent's may reuse its array
            left[agent] = bool(terminated)
            env.step(None)
        return self._report(observations, infos, rewards, left, [])

    def _report(
        self,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        rewards: Mapping[Any, float],
        left: Mapping[Any, bool],
        to_act: list[Any],
    ) -> Step:
        """`left` says of each agent that has just left whether it was terminated, or only truncated."""
        for agent in to_act:
            self._note_mask(str(agent), observations.get(agent), infos.get(agent))
        for agent, reward in rewards.items():
            self._returns[str(agent)] += reward
        seen = {
            str(agent): value
            for agent, value in observations.items()
            if str(agent) in self._seats and value is not None
        }
        done = not to_act and (not left or any(left.values()))
        return Step(
            {**seen, **self._spectators},
            to_act=[str(agent) for agent in to_act],
            rewards={str(agent): reward for agent, reward in rewards.items()},
            finished=[str(agent) for agent in left] if to_act else [],
            done=done,
            truncated=not to_act,
            outcomes=self._zero_sum_outcomes() if done else {},
        )

    def _zero_sum_outcomes(self) -> dict[str, str]:
        """Of a game that nothing is known about, only returns that cancel out show it to be competitive."""
        best = max(self._returns.values())
        if (
            self.competitive
            or self._declared is False
            or best <= 0
            or not math.isclose(sum(self._returns.values()), 0, abs_tol=1e-9)
        ):
            return {}
        first = "draw" if Counter(self._returns.values())[best] > 1 else "win"
        return {name: first if total == best else "loss" for name, total in self._returns.items()}


def _look_up(name: str) -> tuple[Any, str]:
    """Takes connect_four, connect_four_v3, connect_four-v3 and classic/connect_four-v3."""
    import pettingzoo

    found = re.fullmatch(r"(?:(.+)[/.])?(.+?)(?:[-_]v(\d+))?", name)
    namespace, short, version = found.groups() if found else (None, name, None)
    entries = [*pettingzoo.aec_registry.values(), *pettingzoo.parallel_registry.values()]
    named = [entry for entry in entries if entry.name == short and namespace in (None, entry.namespace)]
    if not named:
        raise InputError(
            f"PettingZoo has no environment '{name}'; {choose_from(short, dict.fromkeys(e.name for e in entries))}"
        )
    fitting = [entry for entry in named if version in (None, str(entry.version))]
    if not fitting:
        raise InputError(f"PettingZoo has no version {version} of {short}; it has {named[0].id}")
    chosen = max(fitting, key=lambda entry: entry.version or 0)
    # The classic games are played in turns. The others are simultaneous, and their AEC form only a wrapper.
    parallel = chosen.id in pettingzoo.parallel_registry and chosen.namespace != "classic"
    return "parallel" if parallel else "aec", chosen.id
