"""Shows a trial's seats as a PettingZoo environment."""

import functools
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard._util.imports import require

require("pettingzoo", "pettingzoo")

import pettingzoo

from trialyard import pb
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.games.adapters.pettingzoo import PettingZooGame
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.store.location import Location
from trialyard.training.batch import answer_all
from trialyard.training.copies import AnySeat, Copies
from trialyard.training.mapping import gymnasium_space
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import SeatView, rendering
from trialyard.training.setup import Others, Setup, load_game
from trialyard.training.vector_rewards import VectorRewards

_NO_STATE = "only a PettingZoo game has a state, and one in another process must be served with share_state=true"


class _Seats(PickledByArguments):
    """The part of a PettingZoo bridge that its AEC and parallel forms share. An agent is a seat, by its name."""

    metadata: dict[str, Any] = {"name": "trialyard", "render_modes": ["ansi", "rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        target: Any,
        *,
        seats: Sequence[str] | None = None,
        others: Others = (),
        orchestrator: str | None = None,
        store: Location = None,
        inline: bool = True,
        render_mode: str | None = None,
        label: str = "bridge",
        properties: Mapping[str, str] | None = None,
        record: float = 1.0,
        forfeit_reward: float | None = None,
    ) -> None:
        """Makes the bridge. No trial starts until it is reset.

        Args:
            target: The game: its name, a trial file, `ty.TrialParams`, a Gymnasium or PettingZoo environment, or a
                function that makes one.
            seats: The names of the seats that your loop plays, which become `possible_agents`. The default is every
                player's.
            others: The actors that fill the remaining seats, in order. One may be a `ty.Pool`. By default those seats
                keep the game's own actors.
            orchestrator: The HOST:PORT of an orchestrator to run the trials, in place of a store. By default one is
                embedded.
            store: The store's path, or ":memory:" to throw the trials away at the end. The default is TRIALYARD_STORE,
                or else `.trialyard/trials.db`.
            inline: Whether an embedded orchestrator runs the game and its other actors on the thread that steps. The
                default is True, which is faster. With False, a deadline can end a trial in which one of them hangs.
            render_mode: "ansi" to render text, or "rgb_array" to render images. By default nothing is rendered.
            label: What the bridge's seats are called in results. The default is "bridge".
            properties: Properties to give each trial, by which it can be found. By default it has only the target's.
            record: The share of episodes that are recorded whole, from 0 to 1. The others keep only their results. The
                default is 1.
            forfeit_reward: What a forfeit earns. The default is what the game declares. If neither says, the learner's
                first forfeit raises `ty.InputError`.
        """
        setup = Setup(
            load_game(target),
            seats,
            others=others,
            orchestrator=orchestrator,
            store=store,
            inline=inline,
            label=label,
            properties=properties,
            record=record,
            forfeit_reward=forfeit_reward,
            render_mode=render_mode,
            shares_state=True,
        )
        self._views = {name: SeatView(setup.classes[name]) for name in setup.players}
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self._seats: Mapping[str, AnySeat] = {}  # of the latest episode
        for name, view in self._views.items():
            view.use_spaces_of(self._copy.adapter, name)
        takers = {name: VectorRewards.of(setup.classes[name]) for name in setup.players}
        self._vector_rewards = {name: taker for name, taker in takers.items() if taker}
        if self._vector_rewards:  # as in MOMAland
            self.reward_spaces = {name: taker.space for name, taker in self._vector_rewards.items()}
            self.reward_space = self.reward_spaces.__getitem__
        self._seeds = random.Random()
        self._state_seat = next(iter(setup.observers), None)  # the observer that a served game shows its state to
        self._not_joined: list[str] = []  # the agents that have yet to come into this episode
        self.possible_agents = list(setup.players)
        self.agents: list[str] = []
        self.render_mode: Any = render_mode
        if hasattr(self.game, "state_space"):
            self.state_space = self.game.state_space
        elif self._state_seat:
            space = setup.classes[self._state_seat].observation_space
            if isinstance(space, ValueSpace):
                self.state_space = gymnasium_space(space)

    @property
    def trial_id(self) -> str | None:
        """The id of the latest episode's trial, or None before the first. Reading it commits its start or end."""
        return self._copies.trial_id(self._copy)

    @property
    def game(self) -> Any:
        """The Gymnasium or PettingZoo environment behind the bridge, or None unless there is one in this process."""
        return self._copy.game

    def observation_space(self, agent: str) -> Any:
        """Returns an agent's observation space, in Gymnasium's terms.

        Args:
            agent: The agent's name.
        """
        return self._views[agent].observation_space

    def action_space(self, agent: str) -> Any:
        """Returns an agent's action space, in Gymnasium's terms.

        Args:
            agent: The agent's name.
        """
        return self._views[agent].action_space

    def observe(self, agent: str) -> Any:
        """Returns the last observation that an agent was shown, or a blank one if it has been shown none.

        Args:
            agent: The agent's name.
        """
        return self._views[agent].observe(self._seat(agent))

    def state(self) -> Any:
        """Returns the global state of a PettingZoo game.

        Raises:
            NotImplementedError: If the game is not PettingZoo's, or is served without `share_state=true`.
        """
        if isinstance(self.game, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
            return self.game.state()
        turn = self._seat(self._state_seat).turn if self._state_seat else None
        if turn:
            return turn.observation
        raise NotImplementedError(_NO_STATE)

    def render(self) -> Any:
        """Renders the game as the first seat that is asked to act sees it, or else as the first agent does.

        Returns:
            Text for the mode "ansi", an RGB array for "rgb_array", or None with no mode.

        Raises:
            InputError: If the mode is "rgb_array", and the game draws no image for that seat.
        """
        agents = self._copy.episode.asked or self.possible_agents
        return rendering(self._seat(agents[0]), self.render_mode)

    def close(self) -> None:
        """Terminates an unfinished episode, and closes the game."""
        self._copies.close()

    def _seat(self, agent: str) -> AnySeat:
        return (self._seats or self._copy.episode.seats)[agent]  # which raises before the first reset

    def _rewards_with_vectors(self, seats: dict[str, AnySeat], *, is_paid: bool = True) -> dict[str, Any]:
        """Takes the rewards of a game with a reward space.

        A vector comes whole with an agent's turn. Until then it is not known whether the game gives one, so a number
        waits for that turn too.
        """
        rewards = {}
        for agent, seat in seats.items():
            taker = self._vector_rewards.get(agent)
            if is_paid and (seat.is_asked or seat.over):
                rewards[agent] = taker.take(seat) if taker else seat.take_reward()
            else:
                rewards[agent] = taker.nothing(seat) if taker else 0.0
        return rewards

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Starts a new trial, and waits for its first turn."""
        if seed is not None:
            self._seeds.seed(int(seed))
        self._copies.start([self._copy], [seed], lambda: self._seeds.randrange(SEED_LIMIT), [options])
        self._seats = self._copy.episode.seats
        self.agents = []
        self._not_joined = list(self.possible_agents)
        self._advance()

    def _play(self, actions: Mapping[str, Any]) -> None:
        """Sends these agents' actions, once all of them have been checked, and waits for the next turn."""
        answers = [(self._seat(agent), self._views[agent].answer_for(action)) for agent, action in actions.items()]
        self._copies.run(answer_all, answers)
        self._advance()

    def _advance(self) -> None:
        """Waits until an agent is asked to act or all are over, and adds the agents that have joined to `agents`."""
        episode = self._copy.episode
        episode.advance()
        if not self._not_joined:
            return
        # The aids of the latest turn say who has not joined yet.
        latest = max(map(self._seat, episode.asked or episode.seats), key=lambda seat: (seat.tick, bool(seat.aids)))
        absent = set(_details(latest).not_joined)
        self.agents = [*self.agents, *(agent for agent in self._not_joined if agent not in absent)]
        self._not_joined = [agent for agent in self._not_joined if agent in absent]

    def _info(self, agent: str) -> dict[str, Any]:
        """Returns an agent's info. A mask that the bridge adds is all zeros while the agent is not asked to act."""
        seat = self._seat(agent)
        info = self._copy.info(seat)
        has_own_mask = "action_mask" in info
        self._views[agent].add_mask(info, seat)
        if "action_mask" in info and not (has_own_mask or seat.is_asked):
            info["action_mask"][:] = 0
        return info


class AECEnv(_Seats, pettingzoo.AECEnv):  # type: ignore[misc]
    """A PettingZoo environment in which your loop plays a game's seats one at a time. Each episode is a trial.

    Seats that are asked at the same tick are selected one after the other. `last()` is exact, but `rewards` and `infos`
    change only when an agent's turn comes.

    It needs the extra `pettingzoo`. It can be pickled: the copy has the same arguments, and no episode until it is
    reset.
    """

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Starts a new trial, and selects the first agent. An unfinished episode is terminated.

        Args:
            seed: The seed of the game and the other actors. By default a Gymnasium or PettingZoo game goes on from its
                last episode, and any other gets a seed that is drawn.
            options: The options for the game's `reset`. By default there are none.

        Raises:
            Error: If the trial fails, or meets an outage.
        """
        self._begin(seed, options)
        self._cumulative_rewards: dict[str, float] = {}
        self._refresh(with_rewards=False)

    def step(self, action: Any) -> None:
        """Plays the selected agent's action, and selects the next agent.

        Args:
            action: A value in the agent's action space, or None if the agent has left the game.

        Raises:
            InputError: If the action cannot be played, which leaves the episode as it was. Also if an agent forfeits,
                and nothing says what a forfeit earns.
            ContractError: If no episode is running.
            Error: If the trial fails, or meets an outage.
        """
        if not self.agents:
            raise ContractError("the episode is over: call reset")
        agent = self.agent_selection
        seat = self._seats[agent]
        if seat.over:
            if action is not None:
                raise InputError(f"'{agent}' has left the game, so its only action is None")
            self.agents.remove(agent)
            del self._cumulative_rewards[agent]
            self._refresh(with_rewards=True)
            return
        is_settled = seat.tick and not self._not_joined  # the rewards of the reset are paid, and all have joined
        self._copies.run(seat.answer, self._views[agent].answer_for(action))
        self._advance()
        asked = self._copy.episode.plain_turn
        self._cumulative_rewards[agent] = 0.0
        if asked and is_settled:
            self.rewards: dict[str, float] = dict.fromkeys(self.agents, 0.0)
            self._forget_infos()
            self.agent_selection: str = asked
        else:
            self._refresh(with_rewards=True)

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Returns the selected agent's observation, its reward since its last move, its two flags and its info.

        Args:
            observe: Whether to return the observation, and not None. The default is True.
        """
        agent = self.agent_selection
        info = self._present_info(agent)
        observation = self.observe(agent) if observe else None
        return observation, self._cumulative_rewards[agent], self.terminations[agent], self.truncations[agent], info

    @functools.cached_property
    def infos(self) -> dict[str, dict[str, Any]]:
        """Each agent's info. They are made only if they are read, since most loops need just that of `last`."""
        return {agent: self._present_info(agent) for agent in self.agents}

    def observe(self, agent: str) -> Any:
        """Returns an agent's observation.

        A trial shows an agent only its own turns. Between them, an AEC game in this process is asked directly, and any
        other game gives what the agent last saw.

        Args:
            agent: The agent's name.
        """
        seat = self._seat(agent)
        if not (seat.is_asked or seat.over):
            adapter = self._copy.adapter
            if isinstance(adapter, PettingZooGame) and isinstance(self.game, pettingzoo.AECEnv):
                return adapter.observe(agent)
        return self._views[agent].observe(seat)

    def _present_info(self, agent: str) -> dict[str, Any]:
        """Returns an agent's info, which is the same object until the next step."""
        if agent not in self._present_infos:
            self._present_infos[agent] = self._info(agent)
        return self._present_infos[agent]

    def _forget_infos(self) -> None:
        self.__dict__.pop("infos", None)
        self._present_infos: dict[str, dict[str, Any]] = {}

    def _refresh(self, *, with_rewards: bool) -> None:
        """Brings PettingZoo's attributes up to date. Agents that have left are selected before any that is asked."""
        seats = self._seats
        left = [agent for agent in self.agents if seats[agent].over]
        # PettingZoo has no rewards at a reset, so they wait for the first step unless there will be none.
        is_paid = with_rewards or bool(left)
        vectors = None
        if self._vector_rewards:
            vectors = self._rewards_with_vectors({agent: seats[agent] for agent in self.agents}, is_paid=is_paid)
        cumulative = self._cumulative_rewards
        self.rewards = {}
        self.terminations: dict[str, bool] = {}
        self.truncations: dict[str, bool] = {}
        self._forget_infos()
        for agent in self.agents:
            seat = seats[agent]
            reward: Any = 0.0
            if is_paid or vectors:
                reward = vectors[agent] if vectors else seat.take_reward()
            self.rewards[agent] = reward
            cumulative[agent] = cumulative.get(agent, 0.0) + reward
            self.terminations[agent] = seat.terminated
            self.truncations[agent] = seat.truncated
        if left:
            self.agent_selection = min(left, key=lambda agent: _leaving_order(seats[agent]))
        elif self.agents:
            self.agent_selection = self._copy.episode.asked[0]


class ParallelEnv(_Seats, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """A PettingZoo environment in which your loop plays a game's seats all at once. Each episode is a trial.

    In a game of turns, only the actions of the agents whose info has a true `asked` are played.

    It needs the extra `pettingzoo`. It can be pickled: the copy has the same arguments, and no episode until it is
    reset.
    """

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Starts a new trial, and waits for its first turn. An unfinished episode is terminated.

        Args:
            seed: The seed of the game and the other actors. By default a Gymnasium or PettingZoo game goes on from its
                last episode, and any other gets a seed that is drawn.
            options: The options for the game's `reset`. By default there are none.

        Returns:
            The observations and the infos, each by agent.

        Raises:
            Error: If the trial fails, or meets an outage.
        """
        self._begin(seed, options)
        return {agent: self.observe(agent) for agent in self.agents}, self._infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Plays the actions of the agents that are asked, and waits for the next turn.

        Args:
            actions: The actions, by agent. Those of agents that are not asked are ignored.

        Returns:
            The observations, rewards, terminations, truncations and infos, each by agent.

        Raises:
            InputError: If an asked agent's action is missing or cannot be played, which leaves the episode as it was.
                Also if an agent forfeits, and nothing says what a forfeit earns.
            Error: If the trial fails, or meets an outage.
        """
        asked = self._copy.episode.asked
        if missing := [agent for agent in asked if agent not in actions]:
            raise InputError(f"there is no action for {', '.join(missing)}")
        self._play({agent: actions[agent] for agent in asked})
        seats = {agent: self._seat(agent) for agent in self.agents}
        if self._vector_rewards:
            rewards = self._rewards_with_vectors(seats)
        else:
            rewards = {agent: seat.take_reward() for agent, seat in seats.items()}
        results = (
            {agent: self.observe(agent) for agent in seats},
            rewards,
            {agent: seat.terminated for agent, seat in seats.items()},
            {agent: seat.truncated for agent, seat in seats.items()},
            self._infos(),
        )
        self.agents = [agent for agent, seat in seats.items() if not seat.over]
        return results

    def _infos(self) -> dict[str, Any]:
        return {agent: {"asked": self._seat(agent).is_asked, **self._info(agent)} for agent in self.agents}


def _details(seat: AnySeat) -> pb.Aids:
    """Returns a seat's aids, in which a PettingZoo game says who has not joined and in which order agents left."""
    return pb.Aids.FromString(seat.aids)


def _leaving_order(seat: AnySeat) -> tuple[float, int]:
    """Returns a sort key for agents that have left. If the game does not say in which order, they go in seat order."""
    if seat.seat and isinstance(seat.seat.observation_space, ValueSpace) and seat.turn:
        return seat.tick, _details(seat).order
    return math.inf, 0
