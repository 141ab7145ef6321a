"""Makes a backend of the `ask` method that a user has written."""

import asyncio
import contextlib
import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import trialyard as ty
from trialyard._util.text import without_surrogates
from trialyard.agents.backends.base import Backend, Request, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.failing import AgentFailedError
from trialyard.agents.gateway.options import GatewayOptions, require_gateway_in_trial
from trialyard.agents.text.conversation import Chat
from trialyard.agents.text.talk import quoted
from trialyard.errors import MalformedTurnError

if TYPE_CHECKING:
    from trialyard.agents.gateway.access import Access


class Prompt(str):
    """A whole chat as one text, which is all that the agent needs. `messages` holds the chat itself."""

    messages: Chat
    _connect: Callable[[], "Access"]

    @property
    def base_url(self) -> str:
        """The gateway's base URL, for an agent that makes its own requests."""
        return self._connect().base_url

    @property
    def api_key(self) -> str:
        """The seat's key for the gateway."""
        return self._connect().key

    def __getstate__(self) -> dict[str, Chat]:
        return {"messages": self.messages}  # a copy, as for another process, has no way to the gateway

    @classmethod
    def of(cls, messages: Chat) -> Self:
        """Returns the prompt for a chat, in which the agent's own earlier replies are quoted."""
        parts = []
        for message in messages:
            if message["role"] == "assistant":
                parts.append(f"You replied:\n{quoted(message['content'])}")
            else:
                parts.append(message["content"])
        prompt = cls("\n\n".join(parts))
        prompt.messages = messages
        return prompt


class _Interrupter:
    """Ends the `ask` that is under way, from any thread. It refers to no actor, so the gateway may hold it."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.deadline = asyncio.timeout(None)

    def interrupt(self, _: object = None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(self.interrupt_now)

    def interrupt_now(self) -> None:
        with contextlib.suppress(RuntimeError):  # no `ask` is under way
            self.deadline.reschedule(0)


class Asking(Backend):
    """A backend that calls a user's `ask`, which may be a plain function or a coroutine function.

    The seat gets its access to the gateway when a prompt is first asked for its URL or its key. From then on it is
    known whether the provider has failed, so any other exception is the agent's own failure. `timeout` then holds for
    each of its requests, and only the turn's clock for `ask`, since that stands still while the requests queue.
    """

    def __init__(
        self, name: str, ask: Callable[[Prompt], object], timeout: float, options: Callable[[], GatewayOptions]
    ) -> None:
        self.name = name
        self._ask = ask
        self._timeout = timeout
        self._options = options
        self._access: Access | None = None
        self._interrupter: _Interrupter | None = None

    async def complete(self, request: Request) -> Completion:
        interrupter = self._interrupter or _Interrupter()
        self._interrupter = interrupter
        prompt = Prompt.of(request.fields["messages"])
        prompt._connect = lambda: self._connect(request.turn, interrupter)
        if self._access:
            self._access.open(request.turn)
        try:
            reply = await self._ask_in_time(prompt, interrupter)
        except asyncio.CancelledError:
            if self._access:
                self._access.miss()
            raise
        except Exception as error:
            if not self._access:
                raise
            await self._access.settle(has_failed=True)
            if isinstance(error, ty.Forfeit | ty.Unavailable | MalformedTurnError | RequestError):
                raise
            raise AgentFailedError(error) from error
        if self._access:
            await self._access.settle(has_failed=False)
        if not isinstance(reply, str):
            raise ty.Unavailable(f"ask must return a str, not {type(reply).__name__}", permanent=True)
        return Completion(request.form, reply=without_surrogates(reply))

    async def _ask_in_time(self, prompt: Prompt, interrupter: _Interrupter) -> object:
        """Returns the reply of `ask`. Raises RequestError if it is late, or if the gateway has stopped the seat."""

        def on_timeout() -> None:
            if not self._access:
                interrupter.interrupt_now()

        timer = interrupter.loop.call_later(self._timeout, on_timeout)
        try:
            async with asyncio.timeout(None) as interrupter.deadline:
                if self._access and self._access.stopped.done():
                    interrupter.interrupt_now()
                reply = self._ask(prompt)
                return await reply if inspect.isawaitable(reply) else reply
        except Exception:
            if interrupter.deadline.expired():
                raise RequestError(f"no answer within {self._timeout:g} s") from None
            raise
        finally:
            timer.cancel()

    def _connect(self, turn: ty.Turn, interrupter: _Interrupter) -> "Access":
        if self._access is None:
            require_gateway_in_trial()
            from trialyard.agents.gateway.access import Access

            self._access = Access(turn.seat, self._options())
            self._access.open(turn)
            self._access.stopped.add_done_callback(interrupter.interrupt)  # its further calls would wait for ever
            weakref.finalize(self, self._access.close).atexit = False  # a user's `close` need not call its base's
        return self._access
