"""One seat of a trial as a text environment, for training language models."""

import math
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self

from trialyard.agents.backends.completion import Completion
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.reading import Reading
from trialyard.agents.text.conversation import DEFAULT_HISTORY_TOKENS, Chat, Conversation, asking_again
from trialyard.agents.text.prompts import (
    DEFAULT_SYSTEM,
    MOVE_ALONE,
    instructions,
    question,
    system_prompt,
)
from trialyard.agents.text.talk import Inbox, how_to_talk, send_all
from trialyard.agents.text.views import describe_observation
from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.runtime import sigterm
from trialyard.service.actor import Reply, Unreadable
from trialyard.service.threads import threaded
from trialyard.store.location import Location
from trialyard.training.copies import Copies
from trialyard.training.episode import Episode
from trialyard.training.pickling import PickledByArguments
from trialyard.training.setup import Others, Setup


class TextEnv(PickledByArguments):
    """An observation is a prompt, and an action is a model's raw reply. A reply that cannot be read is a step too.

    `system`, `history`, `history_tokens` and `talk` are the options of `llm:`.
    """

    def __init__(
        self,
        target: Any,
        *,
        seat: str | None = None,
        others: Others = (),
        orchestrator: str | None = None,
        store: Location = None,
        inline: bool = True,
        strict: bool = False,
        label: str = "bridge",
        properties: Mapping[str, str] | None = None,
        record: float = 1.0,
        forfeit_reward: float | None = None,
        system: str = DEFAULT_SYSTEM,
        history: bool = False,
        history_tokens: int = DEFAULT_HISTORY_TOKENS,
        talk: bool = False,
    ) -> None:
        check_flags(history=history, talk=talk)
        check_number("history_tokens", history_tokens, int, 0)
        setup = Setup.for_one(
            target, seat, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward, render_mode="ansi",
        )  # fmt: skip
        (self._name,) = setup.players
        if not setup.orchestrator:
            sigterm.settle_stores_on_sigterm()  # only the main thread can, and the store is opened on another
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self._strict, self._system, self._talks, self._label = strict, system, talk, label
        self._remembers, self._history_tokens = history, history_tokens
        self._conversation, self._inbox = Conversation(remembers=history), Inbox()
        self._messages: Chat = []
        self._asked = "", ""  # at this turn: what it has heard, and its prompt
        self._shown = ""
        self._unclear: tuple[Completion, Reading] | None = None  # while it is being asked for its move alone
        self._done = False

    @property
    def messages(self) -> Chat:
        """What the policy is to be shown now, as `llm:` would be. Empty when the episode is over."""
        return [dict(message) for message in self._messages]

    @property
    def trial_id(self) -> str | None:
        return self._copies.trial_id(self._copy)

    @threaded
    def setup(self) -> None:
        self._copies.open()

    @threaded
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> str:
        self._copies.start([self._copy], [seed], lambda: secrets.randbelow(SEED_LIMIT), [options])
        self._conversation, self._inbox = Conversation(remembers=self._remembers), Inbox()
        self._copy.episode.seats[self._name].on_news = self._inbox.add
        self._copy.episode.advance()
        self._done = False
        self._unclear = None
        return self._prompt(self._copy.episode)

    @threaded
    def step(
        self,
        reply: str,
        *,
        prompt_token_ids: Iterable[int] = (),
        token_ids: Iterable[int] = (),
        logprobs: Iterable[float] = (),
    ) -> tuple[str, float, bool, dict[str, Any]]:
        """The tokens that the reply was sampled from and as, and their log-probabilities, are only recorded."""
        episode = self._copy.latest
        if episode is None or self._done:
            raise ContractError("no episode is running: call reset")
        answer: Reply | Unreadable
        player = episode.seats[self._name]
        assert player.turn
        completion = Completion(
            form=MOVE_ALONE if self._unclear else "text",
            prompt=self._messages,
            left_out=self._conversation.left_out,
            reply=reply,
            prompt_token_ids=list(map(int, prompt_token_ids)),
            token_ids=list(map(int, token_ids)),
            logprobs=[{"logprob": float(one)} for one in logprobs],
        )
        _check_tokens(completion)
        first, reading = self._unclear or (None, Reading(player.turn, talks=self._talks, strict=self._strict))
        self._unclear = None
        if not reading.take(completion):
            self._unclear = completion, reading
            self._messages = asking_again(self._messages, reply, player.turn)
            return f"{self._shown}\n\n{self._messages[-1]['content']}", 0.0, False, self._copy.info(player)
        requests = [one.to_note() for one in (first, completion) if one]
        note, seat = {"model": self._label, "reply": reply, "requests": requests}, player.turn.seat
        try:
            action, said = reading.result()
            answer = Reply(action, note=note)
        except InputError as error:
            answer, said = Unreadable(reply, reason=str(error), note=note), []
        self._conversation.add(*self._asked, reply)
        if said:
            self._copies.run(send_all, seat, said)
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
        if (turn := player.turn) and not player.over:
            talk = how_to_talk(turn.seat) if self._talks else ""
            self._asked = heard, prompt = self._inbox.text(), question(turn, strict=self._strict)
            self._inbox.clear()
            if player.first_seen:
                self._conversation.see(player.first_seen)
            self._conversation.begin_turn(turn, prompt)
            self._conversation.trim(self._history_tokens)
            self._messages = self._conversation.messages(system_prompt(self._system, turn.seat) + talk, heard, prompt)
            self._shown = f"{instructions(turn.seat)}{talk}\n\n{self._messages[-1]['content']}"
            return self._shown
        self._messages = []
        last = f"{describe_observation(player.turn)}\n\n" if player.turn else ""
        outcome = player.ending and player.ending.outcome
        return f"{last}The game is over{f': a {outcome}' if outcome else ''}."


def _check_tokens(completion: Completion) -> None:
    if bool(completion.prompt_token_ids) != bool(completion.token_ids):
        raise InputError("give both prompt_token_ids and token_ids, or neither")
    if completion.logprobs and len(completion.logprobs) != len(completion.token_ids):
        raise InputError(f"there are {len(completion.logprobs)} logprobs for {len(completion.token_ids)} token_ids")
    if not all(math.isfinite(one["logprob"]) for one in completion.logprobs):
        raise InputError("the log-probability of a sampled token is a finite number")
