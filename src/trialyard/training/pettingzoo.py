"""A trial's seats as a PettingZoo environment."""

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
from trialyard.service.actor import Turn, aids_of
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.store.location import Location
from trialyard.training.batch import answer_all
from trialyard.training.copies import Copies
from trialyard.training.episode import EpisodeSeat
from trialyard.training.mapping import gymnasium_space
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import SeatView, rendering
from trialyard.training.setup import Others, Setup, load_game

_NO_STATE = "only a PettingZoo game has a state, and one in another process must be served with share_state=true"


class _Seats(PickledByArguments):
    """Each episode is a recorded trial. `seats` defaults to every player's, and `others` fill the rest in order."""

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
        setup = Setup(
            load_game(target), seats, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward,
            render_mode=render_mode, shares_state=True,
        )  # fmt: skip
        self._views = {name: SeatView(setup.classes[name]) for name in setup.players}
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self._seeds = random.Random()
        self._state_seat = next(iter(setup.observers), None)
        self._not_joined: list[str] = []
        self.possible_agents = list(setup.players)
        self.agents: list[str] = []
        self.render_mode: Any = render_mode
        if hasattr(self.game, "state_space"):
            self.state_space = self.game.state_space
        elif self._state_seat and isinstance(space := setup.classes[self._state_seat].observation_space, ValueSpace):
            self.state_space = gymnasium_space(space)

    @property
    def trial_id(self) -> str | None:
        return self._copies.trial_id(self._copy)

    @property
    def game(self) -> Any:
        """The Gymnasium or PettingZoo environment behind it, if that is in this process. Else None."""
        return self._copy.game

    def observation_space(self, agent: str) -> Any:
        return self._views[agent].observation_space

    def action_space(self, agent: str) -> Any:
        return self._views[agent].action_space

    def observe(self, agent: str) -> Any:
        return self._views[agent].observe(self._seat(agent))

    def state(self) -> Any:
        if isinstance(self.game, pettingzoo.AECEnv | pettingzoo.ParallelEnv):
            return self.game.state()
        if self._state_seat and (turn := self._seat(self._state_seat).turn):
            return turn.observation
        raise NotImplementedError(_NO_STATE)

    def render(self) -> Any:
        """As the seat that is asked to act sees it."""
        return rendering(self._seat((self._copy.episode.asked or self.possible_agents)[0]), self.render_mode)

    def close(self) -> None:
        self._copies.close()

    def _seat(self, agent: str) -> EpisodeSeat:
        return self._copy.episode.seats[agent]

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> None:
        if seed is not None:
            self._seeds.seed(int(seed))
        self._copies.start([self._copy], [seed], lambda: self._seeds.randrange(SEED_LIMIT), [options])
        self.agents, self._not_joined = [], list(self.possible_agents)
        self._advance()

    def _play(self, actions: Mapping[str, Any]) -> None:
        answers = [(self._seat(agent), self._views[agent].answer_for(action)) for agent, action in actions.items()]
        self._copies.run(answer_all, answers)
        self._advance()

    def _advance(self) -> None:
        """Adds those that have joined to `agents`."""
        (episode := self._copy.episode).advance()
        if not self._not_joined:
            return
        turns = [turn for name in episode.asked or episode.seats if (turn := self._seat(name).turn)]
        absent = (
            set(_details(max(turns, key=lambda turn: (turn.tick, bool(aids_of(turn))))).not_joined) if turns else set()
        )
        self.agents = [*self.agents, *(agent for agent in self._not_joined if agent not in absent)]
        self._not_joined = [agent for agent in self._not_joined if agent in absent]

    def _info(self, agent: str) -> dict[str, Any]:
        info = self._copy.info(seat := self._seat(agent))
        has_own_mask = "action_mask" in info
        if "action_mask" in self._views[agent].add_mask(info, seat) and not (has_own_mask or seat.is_asked):
            info["action_mask"][:] = 0
        return info


class AECEnv(_Seats, pettingzoo.AECEnv):  # type: ignore[misc]
    """Seats that are asked at the same tick are selected one after the other."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed, options)
        self._cumulative_rewards: dict[str, float] = {}
        self._refresh(with_rewards=False)

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ContractError("the episode is over: call reset")
        agent = self.agent_selection
        if self._seat(agent).over:
            if action is not None:
                raise InputError(f"'{agent}' has left the game, so its only action is None")
            self.agents.remove(agent)
            del self._cumulative_rewards[agent]
        else:
            self._play({agent: action})
            self._cumulative_rewards[agent] = 0.0
        self._refresh(with_rewards=True)

    def observe(self, agent: str) -> Any:
        """A trial shows an agent only its own turns. Between them, an AEC game in this process is asked directly."""
        adapter, seat = self._copy.adapter, self._seat(agent)
        if (
            isinstance(adapter, PettingZooGame)
            and isinstance(self.game, pettingzoo.AECEnv)
            and not (seat.is_asked or seat.over)
        ):
            return adapter.observe(agent)
        return super().observe(agent)

    def _refresh(self, *, with_rewards: bool) -> None:
        seats = {agent: self._seat(agent) for agent in self.agents}
        left = sorted((agent for agent, seat in seats.items() if seat.over), key=lambda one: _leaving_order(seats[one]))
        # PettingZoo has no rewards at a reset, so they wait for the first step unless there will be none.
        self.rewards = {agent: seat.take_reward() if with_rewards or left else 0.0 for agent, seat in seats.items()}
        for agent, reward in self.rewards.items():
            self._cumulative_rewards[agent] = self._cumulative_rewards.get(agent, 0.0) + reward
        self.terminations = {agent: seat.terminated for agent, seat in seats.items()}
        self.truncations = {agent: seat.truncated for agent, seat in seats.items()}
        self.infos = {agent: self._info(agent) for agent in seats}
        if seats:
            self.agent_selection: str = (left or self._copy.episode.asked)[0]


class ParallelEnv(_Seats, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """In a game of turns, only the actions of agents whose info has `asked` are played."""

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        self._begin(seed, options)
        return {agent: self.observe(agent) for agent in self.agents}, self._infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        asked = self._copy.episode.asked
        if missing := [agent for agent in asked if agent not in actions]:
            raise InputError(f"there is no action for {', '.join(missing)}")
        self._play({agent: actions[agent] for agent in asked})
        seats = {agent: self._seat(agent) for agent in self.agents}
        results = (
            {agent: self.observe(agent) for agent in seats},
            {agent: seat.take_reward() for agent, seat in seats.items()},
            {agent: seat.terminated for agent, seat in seats.items()},
            {agent: seat.truncated for agent, seat in seats.items()},
            self._infos(),
        )
        self.agents = [agent for agent, seat in seats.items() if not seat.over]
        return results

    def _infos(self) -> dict[str, Any]:
        return {agent: {"asked": self._seat(agent).is_asked, **self._info(agent)} for agent in self.agents}


def _details(turn: Turn) -> pb.Aids:
    return pb.Aids.FromString(aids_of(turn))


def _leaving_order(seat: EpisodeSeat) -> tuple[float, int]:
    """A game that does not say in which order its agents left has them go in seat order."""
    has_order = seat.turn and seat.seat and isinstance(seat.seat.observation_space, ValueSpace)
    return (seat.turn.tick, _details(seat.turn).order) if seat.turn and has_order else (math.inf, 0)
