"""One seat of a trial as a text environment, for training language models."""

import secrets
from collections.abc import Sequence
from typing import Any, Self

from trialyard.agents.replies import instructions, question, read_reply, read_reply_strictly
from trialyard.agents.views import describe_observation
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.launch.orchestrator import Store
from trialyard.launch.targets import Target
from trialyard.service.actor import Reply, Unreadable
from trialyard.service.threads import threaded
from trialyard.spec.participants import Implementation
from trialyard.training.episode import Episode
from trialyard.training.episodes import EpisodeFactory


class TextEnv:
    """An observation is a prompt, and an action is a model's raw reply. A reply that cannot be read is a step too."""

    def __init__(
        self,
        target: Target,
        *,
        seat: str | None = None,
        others: Sequence[Implementation] = (),
        orchestrator: str | None = None,
        store: Store = None,
        inline: bool = True,
        strict: bool = False,
    ) -> None:
        self._factory = EpisodeFactory.for_one(target, seat, others, orchestrator, store, "ansi", inline)
        (self._name,) = self._factory.names
        self._read = read_reply_strictly if strict else read_reply
        self._episode: Episode | None = None
        self._done = False

    @property
    def trial_id(self) -> str | None:
        return self._episode.id if self._episode else None

    @threaded
    def setup(self) -> None:
        self._factory.open()

    @threaded
    def reset(self, *, seed: int | None = None) -> str:
        (self._episode,) = self._factory.start(
            [secrets.randbelow(SEED_LIMIT) if seed is None else seed], [self._episode]
        )
        self._episode.advance()
        self._done = False
        return self._prompt(self._episode)

    @threaded
    def step(self, reply: str) -> tuple[str, float, bool, dict[str, Any]]:
        episode, space = self._episode, self._factory.classes[self._name].action_space
        if episode is None or self._done or space is None:
            raise ContractError("no episode is running: call reset")
        answer: Reply | Unreadable
        try:
            answer = Reply(self._read(reply, space), note={"reply": reply})
        except InputError as error:
            answer = Unreadable(reply, reason=str(error))
        episode.answer(self._name, answer)
        episode.advance()
        player = episode.seats[self._name]
        self._done = player.over
        return self._prompt(episode), player.take_reward(), self._done, player.info()

    def is_done(self) -> bool:
        return self._done

    @threaded
    def close(self) -> None:
        self._factory.close()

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
