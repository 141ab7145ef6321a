"""One seat of a trial as a text environment, for training language models."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Self

from trialyard.agents.replies import instructions, question, read_move
from trialyard.agents.views import describe_observation
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.launch.orchestrator import Store
from trialyard.service.actor import Reply, Unreadable
from trialyard.service.threads import threaded
from trialyard.spec.participants import Implementation
from trialyard.training.copies import Copies
from trialyard.training.episode import Episode
from trialyard.training.pickling import PickledByArguments
from trialyard.training.setup import Setup


class TextEnv(PickledByArguments):
    """An observation is a prompt, and an action is a model's raw reply. A reply that cannot be read is a step too."""

    def __init__(
        self,
        target: Any,
        *,
        seat: str | None = None,
        others: Sequence[Implementation] = (),
        orchestrator: str | None = None,
        store: Store = None,
        inline: bool = True,
        strict: bool = False,
        label: str = "bridge",
        properties: Mapping[str, str] | None = None,
        record: float = 1.0,
        forfeit_reward: float | None = None,
    ) -> None:
        setup = Setup.for_one(
            target, seat, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward, render_mode="ansi",
        )  # fmt: skip
        (self._name,) = setup.players
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self._strict = strict
        self._done = False

    @property
    def trial_id(self) -> str | None:
        return self._copies.trial_id(self._copy)

    @threaded
    def setup(self) -> None:
        self._copies.open()

    @threaded
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> str:
        self._copies.start([self._copy], [seed], lambda: secrets.randbelow(SEED_LIMIT), [options])
        self._copy.episode.advance()
        self._done = False
        return self._prompt(self._copy.episode)

    @threaded
    def step(self, reply: str) -> tuple[str, float, bool, dict[str, Any]]:
        episode = self._copy.latest
        if episode is None or self._done:
            raise ContractError("no episode is running: call reset")
        answer: Reply | Unreadable
        player = episode.seats[self._name]
        assert player.turn
        try:
            answer = Reply(read_move(reply, player.turn, strict=self._strict), note={"reply": reply})
        except InputError as error:
            answer = Unreadable(reply, reason=str(error))
        self._copies.run(player.answer, answer)
        episode.advance()
        self._done = player.over
        return self._prompt(episode), player.take_reward(), self._done, self._copy.info(player)

    def is_done(self) -> bool:
        return self._done

    @threaded
    def close(self) -> None:
        self._copies.close()

    async def __aenter__(self) -> Self:
        await self.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _prompt(self, episode: Episode) -> str:
        player = episode.seats[self._name]
        if player.turn and not player.over:
            return f"{instructions(player.turn.seat)}\n\n{question(player.turn)}"
        last = f"{describe_observation(player.turn)}\n\n" if player.turn else ""
        outcome = player.ending and player.ending.outcome
        return f"{last}The game is over{f': a {outcome}' if outcome else ''}."
