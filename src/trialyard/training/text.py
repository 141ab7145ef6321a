"""Shows one seat of a trial as a text environment, for training language models."""

import math
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self

from trialyard.agents.backends.completion import Completion
from trialyard.agents.options import check_flags, check_number
from trialyard.agents.reading import Reading
from trialyard.agents.text.conversation import Chat, Conversation, asking_again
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
    """An environment in which a language model plays one seat, in prompts and raw replies. Each episode is a trial.

    Prompts are written, and replies are read, as by the `llm:` actor. A reply that cannot be read is a step too.
    `setup`, `reset`, `step` and `close` are awaited, and `async with` calls the first and the last of them.

    Args:
        target: The game: its name, a trial file, `ty.TrialParams`, a Gymnasium or PettingZoo environment, or a function
            that makes one.
        seat: The name of the seat to play. The default is the first player's.
        others: The actors that fill the remaining seats, in order. One may be a `ty.Pool`. By default those seats keep
            the game's own actors.
        orchestrator: The HOST:PORT of an orchestrator to run the trials, in place of a store. By default one is
            embedded.
        store: The store's path, or ":memory:" to throw the trials away at the end. The default is TRIALYARD_STORE, or
            else `.trialyard/trials.db`.
        inline: Whether an embedded orchestrator runs the game and its other actors on the thread that steps. The
            default is True, which is faster. With False, a deadline can end a trial in which one of them hangs.
        strict: Whether to read a reply as CAMEL does, by the first `<Action>` that bare digits follow. The default is
            False.
        label: What the bridge's seats are called in results. The default is "bridge".
        properties: Properties to give each trial, by which it can be found. By default it has only the target's.
        record: The share of episodes that are recorded whole, from 0 to 1. The others keep only their results. The
            default is 1.
        forfeit_reward: What a forfeit earns. The default is what the game declares. If neither says, the learner's
            first forfeit raises `ty.InputError`.
        system: The text that stands before the rules in the system prompt. The default is a brief of one line.
        history: Whether prompts keep the earlier turns. The default is False. A rejected attempt is always kept.
        history_tokens: The most tokens of history to keep, at an estimated 4 characters a token. The default is 8000,
            and no limit in a `ToolGame`.
        talk: Whether the model may send messages to the other actors. The default is False.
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
        history_tokens: int | None = None,
        talk: bool = False,
    ) -> None:
        check_flags(history=history, talk=talk)
        check_number("history_tokens", history_tokens or 0, int, 0)
        setup = Setup.for_one(
            target,
            seat,
            others=others,
            orchestrator=orchestrator,
            store=store,
            inline=inline,
            label=label,
            properties=properties,
            record=record,
            forfeit_reward=forfeit_reward,
            render_mode="ansi",
        )
        (self._name,) = setup.players
        if not setup.orchestrator:
            sigterm.settle_stores_on_sigterm()  # only the main thread can, and the store is opened on another
        self._copies = Copies(setup, 1, needs_turns=True)
        (self._copy,) = self._copies.all
        self._strict = strict
        self._system = system
        self._talks = talk
        self._label = label
        self._remembers = history
        self._history_tokens = history_tokens
        self._conversation = Conversation(remembers=history)
        self._inbox = Inbox()
        self._messages: Chat = []
        self._heard = ""  # the messages and feedback that came before this turn
        self._question = ""  # this turn's own part of the prompt
        self._shown = ""  # this turn's whole prompt, as one text
        # An unclear reply and its reading, while the model is being asked for its move alone.
        self._unclear: tuple[Completion, Reading] | None = None
        self._done = False

    @property
    def messages(self) -> Chat:
        """The chat messages to show the policy now, as `llm:` would send them. It is empty when the episode is over."""
        return [dict(message) for message in self._messages]

    @property
    def trial_id(self) -> str | None:
        """The id of the latest episode's trial, or None before the first. Reading it commits its start or end."""
        return self._copies.trial_id(self._copy)

    @threaded
    def setup(self) -> None:
        """Opens the store, or connects to the orchestrator. Otherwise the first `reset` does that."""
        self._copies.open()

    @threaded
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> str:
        """Starts a new trial, and waits for the seat's first turn. An unfinished episode is terminated.

        Args:
            seed: The seed of the game and the other actors. By default a Gymnasium or PettingZoo game goes on from its
                last episode, and any other gets a seed that is drawn.
            options: The options for the game's `reset`. By default there are none.

        Returns:
            The first prompt.

        Raises:
            Error: If the trial fails, or meets an outage.
        """
        self._copies.start([self._copy], [seed], lambda: secrets.randbelow(SEED_LIMIT), [options])
        self._conversation = Conversation(remembers=self._remembers)
        self._inbox = Inbox()
        self._episode.seats[self._name].on_news = self._inbox.add
        self._episode.advance()
        self._done = False
        self._unclear = None
        return self._prompt(self._episode)

    @threaded
    def step(
        self,
        reply: str,
        *,
        prompt_token_ids: Iterable[int] = (),
        token_ids: Iterable[int] = (),
        logprobs: Iterable[float] = (),
    ) -> tuple[str, float, bool, dict[str, Any]]:
        """Plays the move in a model's reply, and waits for the seat's next turn or the end of its episode.

        After an unclear reply, nothing is played: the step earns 0, and its prompt asks for the move alone. The tokens
        and their log-probabilities are only recorded, for exports. By default there are none.

        Args:
            reply: The model's raw reply.
            prompt_token_ids: The tokens of the prompt that the reply was sampled from.
            token_ids: The tokens that the reply was sampled as. Give these and `prompt_token_ids` together.
            logprobs: The log-probability of each of `token_ids`.

        Returns:
            The next prompt, the reward, whether the episode is over, and the info. The reward is all that the seat
            earned until this turn. To the game's own info the bridge adds `rejection` after a rejected move, and
            `end_reason` and `outcome` at the trial's end.

        Raises:
            InputError: If the tokens and log-probabilities do not fit together. Also if the seat forfeits, and nothing
                says what a forfeit earns.
            ContractError: If no episode is running.
            Error: If the trial fails, or meets an outage.
        """
        if self._copy.latest is None or self._done:
            raise ContractError("no episode is running: call reset")
        episode = self._episode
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
            logprobs=[{"logprob": float(logprob)} for logprob in logprobs],
        )
        _check_tokens(completion)
        if self._unclear:
            unclear, reading = self._unclear
            completions = [unclear, completion]
        else:
            reading = Reading(player.turn, talks=self._talks, strict=self._strict)
            completions = [completion]
        self._unclear = None
        if not reading.take(completion):
            self._unclear = completion, reading
            self._messages = asking_again(self._messages, reply, player.turn)
            return f"{self._shown}\n\n{self._messages[-1]['content']}", 0.0, False, self._copy.info(player)
        # The note has the form of a model's, so that exports read it as one.
        note = {"model": self._label, "reply": reply, "requests": [request.to_note() for request in completions]}
        seat = player.turn.seat
        try:
            action, said = reading.result()
            answer = Reply(action, note=note)
        except InputError as error:
            answer = Unreadable(reply, reason=str(error), note=note)
            said = []
        self._conversation.add(self._heard, self._question, reply)
        if said:
            self._copies.run(send_all, seat, said)
        self._copies.run(player.answer, answer)
        episode.advance()
        self._done = player.over
        return self._prompt(episode), player.take_reward(), self._done, self._copy.info(player)

    def is_done(self) -> bool:
        """Returns whether a step has reported the end of the episode."""
        return self._done

    @threaded
    def close(self) -> None:
        """Terminates an unfinished episode, and closes the game."""
        self._copies.close()

    async def __aenter__(self) -> Self:
        await self.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _episode(self) -> Episode:
        episode = self._copy.episode
        assert isinstance(episode, Episode)
        return episode

    def _prompt(self, episode: Episode) -> str:
        """Returns the prompt for the seat's present turn, or the text that ends its episode, and sets `messages`."""
        player = episode.seats[self._name]
        turn = player.turn
        if not turn or player.over:
            self._messages = []
            last_view = f"{describe_observation(turn)}\n\n" if turn else ""
            outcome = f": a {player.ending.outcome}" if player.ending and player.ending.outcome else ""
            return f"{last_view}The game is over{outcome}."
        talk = how_to_talk(turn.seat) if self._talks else ""
        self._heard = self._inbox.text()
        self._question = question(turn, strict=self._strict)
        self._inbox.clear()
        if player.first_seen:
            self._conversation.see(player.first_seen)
        self._conversation.begin_turn(turn, self._question)
        self._conversation.trim(self._history_tokens)
        system = system_prompt(self._system, turn.seat) + talk
        self._messages = self._conversation.messages(system, self._heard, self._question)
        self._shown = f"{instructions(turn.seat)}{talk}\n\n{self._messages[-1]['content']}"
        return self._shown


def _check_tokens(completion: Completion) -> None:
    """Raises InputError if a reply's tokens and log-probabilities do not fit together."""
    if bool(completion.prompt_token_ids) != bool(completion.token_ids):
        raise InputError("give both prompt_token_ids and token_ids, or neither")
    if completion.logprobs and len(completion.logprobs) != len(completion.token_ids):
        raise InputError(f"there are {len(completion.logprobs)} logprobs for {len(completion.token_ids)} token_ids")
    if not all(math.isfinite(entry["logprob"]) for entry in completion.logprobs):
        raise InputError("the log-probability of a sampled token is a finite number")
