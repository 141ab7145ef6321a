"""Defines the game `pettingzoo:NAME`. An AEC environment takes turns, and a Parallel one asks every agent at once."""

import copy
import functools
import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from trialyard._util.imports import import_object
from trialyard.errors import ContractError, InputError
from trialyard.games.adapters.base import Adapter, no_action
from trialyard.games.adapters.guides.guide import Move
from trialyard.games.adapters.old_api import check_reset, check_step_error
from trialyard.games.adapters.pettingzoo_layers import play_move
from trialyard.games.adapters.pettingzoo_registry import make_registered
from trialyard.games.adapters.wrappers import with_wrappers
from trialyard.service.encoding import to_reward
from trialyard.service.environment import SeatDetails, Step
from trialyard.spec.wrappers import UNWRAPPED, WRAPPERS

# PettingZoo does not say these things of its environments, so they go by the module's name.
_COMPETITIVE = re.compile(r"pettingzoo\.(classic\.(?!hanabi)|atari\.(?!entombed_cooperative))")
_SHOWS_SECRETS = re.compile(r"pettingzoo\.classic\.(hanabi|rlcard_envs|rps)")
_NUMBERS = frozenset([int, float])

Leavers = dict[str, tuple[bool, bool]]
"""Whether each agent that has just left was terminated and truncated, in the order that they left."""


class PettingZooGame(Adapter):
    """A PettingZoo environment as a game with a seat for each of its possible agents.

    `competitive` says whether returns decide who wins, and `secret_rendering` whether only spectators may see a
    rendering. If they are None, they go by what is known of the game. `share_state` adds an observer that is shown
    `state()`. Any other arguments go to the environment.
    """

    extra = "pettingzoo"

    def __init__(
        self,
        name: str,
        /,
        *,
        competitive: bool | None = None,
        secret_rendering: bool | None = None,
        share_state: bool = False,
        **arguments: Any,
    ) -> None:
        super().__init__(name, **arguments)
        self._declared_competitive = competitive
        self._declared_secret = secret_rendering
        self._shares_state = share_state
        self._asked: dict[str, Any] = {}  # the id of each agent that must act, by its seat's name
        self._vectors: dict[str, Any] = {}  # what each seat with objectives has earned on them since its last move
        self._has_last_rewards = False  # whether `last()` has ever given a reward
        self._last_move: tuple[str, Any, Any] | None = None  # the seat's name, its action and its mask

    @functools.cached_property
    def competitive(self) -> bool:  # type: ignore[override]
        """Whether returns decide who wins. Reading it opens the environment, as with `forfeit_reward`."""
        self._look_inside()
        return self.competitive

    def step(self, actions: dict[str, Any]) -> Step:
        for name in self._asked:
            if name not in actions:
                raise no_action(name)
        if self._vectors:
            self._vectors = {name: vector for name, vector in self._vectors.items() if name not in self._asked}
        if self.is_parallel:
            return self._step_all({agent: actions[name] for name, agent in self._asked.items()})
        (name,) = self._asked
        turn = self.move(name, actions[name])
        if isinstance(turn, Step):
            return turn
        return Step({turn[0]: turn[1]}, to_act=[turn[0]], rewards=dict.fromkeys(self._seats, 0.0))

    def move(self, name: str, action: Any) -> Step | tuple[str, Any]:
        """Plays a move of an AEC game. For a plain turn it returns only the next seat's name and observation.

        In a plain turn every seat is in the game and is given a reward of 0, and there is no info. Most turns of a
        board game are plain.
        """
        env = self.env
        mask = self.masks.get(name)
        self._last_move = name, action, mask
        holder = play_move(env, action, mask)
        self._paid[name] = 0.0
        given = getattr(holder, "rewards", None)
        agents = holder.agents
        if not agents:
            return self._next_turn(given, agents, None)
        agent = holder.agent_selection
        last = env.last() if holder is env else (env.observe(agent), *holder.last(observe=False)[1:])
        observation, due, terminated, truncated, info = last
        name = str(agent)
        is_plain = (
            not (self.objectives or self._spectators or self._state_seats)
            and len(agents) == len(self._in_game) == len(self._seats)
            and name in self._seats
            and observation is not None
            and not (terminated or truncated or info or self._paid[name])
            and self._are_zeros(given, due)
        )
        if not is_plain:
            return self._next_turn(given, agents, (agent, last))
        self._asked = {name: agent}
        self._note(name, observation, info)
        observation = self._in_space(name, observation)
        self._seen[name] = observation
        return name, observation

    def _are_zeros(self, given: Any, due: Any) -> bool:
        """Returns whether `rewards` has every agent, and those and the reward of `last()` are plain zeros."""
        if type(given) is not dict or given.keys() != self._ids:
            return False
        return _NUMBERS.issuperset(map(type, (due, *given.values()))) and not (due or any(given.values()))

    def text(self, name: str) -> str | None:
        if not (self._guide and self._guide.text and name in self._seats):
            return super().text(name)
        names = list(self._seats)
        last = None
        if self._last_move:
            mover, action, mask = self._last_move
            last = Move(names.index(mover), int(action), mask is None or bool(mask[action]))
        return self._guide.text(self._unwrapped, names.index(name), last)

    def observe(self, name: str) -> Any:
        """Returns what an agent of an AEC game sees now."""
        return self._in_space(name, self.env.observe(self._agents[name]))

    def _make(self, arguments: Mapping[str, Any]) -> Any:
        import pettingzoo

        own = dict(arguments)
        wrappers = own.pop(WRAPPERS, [])
        if ":" in self._name:
            env = import_object(self._name)(**own)
        else:
            is_unwrapped = own.pop(UNWRAPPED, False)
            env = make_registered(self._name, own)
            env = env.unwrapped if is_unwrapped else env
        return with_wrappers(env, wrappers, pettingzoo.AECEnv | pettingzoo.ParallelEnv)

    def _reward_space(self, env: Any, name: str) -> Any:
        for layer in (env, env.unwrapped):  # a conversion between the two APIs hides the game's attributes
            declared = getattr(layer, "reward_space", None)
            if callable(declared):
                return declared(self._agents[name])
        return None

    def _inspect(self, env: Any) -> dict[str, tuple[Any, Any]]:
        import pettingzoo
        from gymnasium.spaces import Dict

        if not isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
            raise InputError(f"{self._name} gave a {type(env).__name__}, which is not a PettingZoo environment")
        self.is_parallel = isinstance(env, pettingzoo.ParallelEnv)
        module = type(env.unwrapped).__module__
        is_secret = self._declared_secret
        self._rendering_is_secret = bool(_SHOWS_SECRETS.match(module)) if is_secret is None else is_secret
        is_competitive = self._declared_competitive
        self.competitive = bool(_COMPETITIVE.match(module)) if is_competitive is None else is_competitive
        agents = getattr(env, "possible_agents", None)
        if agents is None:
            env.reset(seed=0)
            agents = env.agents
        self._agents = {str(agent): agent for agent in agents}
        self._ids = set(agents)
        seats = {str(agent): (env.observation_space(agent), env.action_space(agent)) for agent in agents}
        self._has_bare_space = {name for name, spaces in seats.items() if not isinstance(spaces[0], Dict)}
        return seats

    def _shared_state_space(self) -> Any:
        if self._shares_state and not hasattr(self.env, "state_space"):
            raise InputError(f"{self._name} has no state_space, which share_state needs")
        return self.env.state_space if self._shares_state else None

    def _begin(self, **arguments: Any) -> Step:
        self._returns: dict[str, float] = dict.fromkeys(self._seats, 0.0)
        self._paid = dict(self._returns)  # the rewards that each agent has been given since its last move
        self._in_game = dict.fromkeys(self._seats)  # the seats that have not left, whether or not they have joined
        self._seen: dict[str, Any] = {}  # each seat's last observation
        self._vectors = {}
        self._last_move = None
        result = self.env.reset(**arguments)
        if not self.is_parallel:
            return self._next_turn(getattr(self.env, "rewards", None), self.env.agents, None)
        observations, infos = check_reset(result)
        agents = self.env.agents
        return self._report(_by_name(observations), _by_name(infos), {}, {}, to_act=agents, agents=agents)

    def _step_all(self, actions: dict[Any, Any]) -> Step:
        """Steps a Parallel environment with every agent's action."""
        try:
            observations, rewards, terminations, truncations, infos = map(_by_name, self.env.step(actions))
        except ValueError as error:
            check_step_error(error)
            raise
        flags = {name: (bool(terminations.get(name)), bool(truncations.get(name))) for name in self._seats}
        left = {name: flags[name] for name in self._in_game if any(flags[name])}
        agents = self.env.agents
        to_act = [agent for agent in agents if not any(flags.get(str(agent), ()))]
        return self._report(observations, infos, self._earned(rewards), left, to_act=to_act, agents=agents)

    def _earned(self, rewards: dict[str, Any]) -> dict[str, float]:
        """Returns a step's rewards as numbers, and adds those that are vectors to their seats' sums."""
        if not self.objectives:
            return {name: to_reward(name, reward) for name, reward in rewards.items()}
        earned = {}
        for name, reward in rewards.items():
            earned[name], vector = self._read(name, reward)
            if vector is not None:
                self._vectors[name] = self._vectors[name] + vector if name in self._vectors else vector
        return earned

    def _due(self, name: str, reward: Any) -> float:
        """Returns an agent's reward according to `last()` as a number. A vector takes the place of the seat's sum."""
        number, vector = self._read(name, reward)
        if vector is not None:
            self._has_last_rewards |= bool(vector.any())
            if self._has_last_rewards or name not in self._vectors:
                self._vectors[name] = vector
        return number

    def _read(self, name: str, reward: Any) -> tuple[float, Any]:
        """Returns a reward as a number, and as a vector or None."""
        objectives = self.objectives.get(name)
        return objectives.read(reward) if objectives else (to_reward(name, reward), None)

    def _next_turn(self, given: Any, agents: list[Any], selected: tuple[Any, Any] | None) -> Step:
        """Advances an AEC game as the usual loop would, past the agents that have left, to the next that must act.

        It takes the game's `rewards` and `agents`, and the selected agent with its `last()` if those have been read.
        """
        env = self.env
        observations = {}
        infos = {}
        left: Leavers = {}
        rewards = self._earned(_by_name(given))
        for name, reward in rewards.items():
            if reward and name in self._paid:
                self._paid[name] += reward
        while agents:
            agent, last = selected or (env.agent_selection, env.last())
            name = str(agent)
            observations[name], reward, terminated, truncated, infos[name] = last
            if owed := self._owed(name, self._due(name, reward) if self.objectives else to_reward(name, reward)):
                rewards[name] = rewards.get(name, 0.0) + owed
            if not (terminated or truncated):
                return self._report(observations, infos, rewards, left, to_act=[agent], agents=agents)
            if name in left:
                raise ContractError(f"'{name}' has left, and step(None) did not take it out of `agents`")
            observations[name] = copy.deepcopy(observations[name])  # the next agent's may reuse its array
            left[name] = bool(terminated), bool(truncated)
            env.step(None)
            agents = env.agents
            selected = None
        return self._report(observations, infos, rewards, left, to_act=[], agents=agents)

    def _owed(self, name: str, due: float) -> float:
        """Returns the part of `due`, an agent's reward according to `last()`, that it has not been paid yet.

        An AEC game may pay through `rewards`, through `last()`, or both. Where the two differ, `last()` holds.
        """
        self._has_last_rewards |= bool(due)
        paid = self._paid.get(name, due)
        if not self._has_last_rewards or math.isclose(due, paid, rel_tol=1e-6):  # the game may add in float32
            return 0.0
        self._paid[name] = due
        return due - paid

    def _report(
        self,
        observations: dict[str, Any],
        infos: dict[str, Any],
        rewards: dict[str, float],
        left: Leavers,
        *,
        to_act: list[Any],
        agents: list[Any],
    ) -> Step:
        """Returns the step for what the game has just given. With nobody to act, that step ends the trial."""
        for name in left:
            self._in_game.pop(name, None)
        self._asked = {}
        for agent in to_act:
            name = str(agent)
            if name not in self._in_game:
                why = "it has left the game" if name in self._seats else "a trial's seats are its possible_agents"
                raise ContractError(f"'{name}' is among its agents, but {why}")
            self._asked[name] = agent
        for name, reward in rewards.items():
            if reward and name in self._returns:
                self._returns[name] += reward
        shown = self._shown(observations, infos)
        if self._vectors:  # a vector travels with an observation, as an info does
            due = self._vectors.keys() & self._seen.keys() & {*self._asked, *left}
            shown = {name: self._seen[name] for name in due} | shown
        step = Step(shown, to_act=list(self._asked), rewards=rewards)
        if left or self._vectors or len(agents) != len(self._in_game) or any(infos.values()):
            step.infos = self._details(shown, infos, left, agents)
        if self._spectators or self._state_seats:
            step.observations = {**shown, **self._spectators, **{name: self.env.state() for name in self._state_seats}}
        if not to_act:
            step.done = all(terminated for terminated, _ in left.values())
            step.truncated = not step.done
            step.outcomes = self._zero_sum_outcomes() if step.done else {}
            # A seat needs flags of its own only if it ends differently from the trial.
            left = {name: flags for name, flags in left.items() if flags != (step.done, step.truncated)}
        if left:
            step.terminations = {name: flags[0] for name, flags in left.items()}
            step.truncations = {name: flags[1] for name, flags in left.items()}
        return step

    def _shown(self, observations: dict[str, Any], infos: dict[str, Any]) -> dict[str, Any]:
        """Returns the observation to send to each seat, and notes the seats' infos and masks.

        An info travels with an observation, so an info that comes alone is sent with the seat's last observation.
        """
        shown = {}
        for name in observations | infos:
            if name not in self._seats:
                continue  # such as "common"
            observation = observations.get(name)
            self._note(name, observation, infos.get(name))
            if observation is not None:
                observation = self._in_space(name, observation)
                shown[name] = observation
                self._seen[name] = observation
            elif infos.get(name) and name in self._seen:
                shown[name] = self._seen[name]
        return shown

    def _in_space(self, name: str, observation: Any) -> Any:
        """Returns an observation without a mask that PettingZoo lets a game put beside it, outside its space."""
        has_mask = name in self._has_bare_space and isinstance(observation, dict) and "observation" in observation
        return observation["observation"] if has_mask else observation

    def _details(
        self, shown: dict[str, Any], infos: dict[str, Any], left: Leavers, agents: list[Any]
    ) -> dict[str, Any]:
        """Returns each seat's info, with what a bridge needs to list and select the agents as the game does."""
        present = {*map(str, agents)}
        not_joined = [name for name in self._in_game if name not in present]
        # The order in which agents have left is sent only if it differs from that of their seats.
        is_usual_order = self.is_parallel or list(left) == [name for name in self._seats if name in left]
        order = {} if is_usual_order else left
        places = {name: place for place, name in enumerate(order)}
        return {
            name: SeatDetails(infos.get(name), places.get(name, 0), not_joined, self._vectors.get(name))
            for name in shown
            if infos.get(name) or places or not_joined or name in self._vectors
        }

    def _zero_sum_outcomes(self) -> dict[str, str]:
        """Returns outcomes by return, for a game that is not known to be competitive but whose returns cancel out.

        Returns none for any other game. A game that is known to be competitive is ranked by the orchestrator.
        """
        best = max(self._returns.values())
        if self.competitive or self._declared_competitive is False:
            return {}
        if best <= 0 or not math.isclose(sum(self._returns.values()), 0, abs_tol=1e-9):
            return {}
        first = "draw" if Counter(self._returns.values())[best] > 1 else "win"
        return {name: first if total == best else "loss" for name, total in self._returns.items()}


def _by_name(values: Mapping[Any, Any] | None) -> dict[str, Any]:
    """Returns values by their seats' names, since an agent's id need not be a string."""
    return {str(agent): value for agent, value in (values or {}).items()}
