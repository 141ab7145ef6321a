"""Lets a person play at the terminal. All output goes to standard error, which leaves standard output to results."""

import asyncio
import os
import sys
from typing import Any

import trialyard as ty
from trialyard._util.logs import printable
from trialyard.agents.text.views import describe_choices, describe_observation

_HELP = "Type an action, `quit` to give up, or `say NAME TEXT` to send a message."
_JUDGE_HELP = "Type `NAME VALUE [CONFIDENCE]` to give feedback on this tick, or nothing to go on."


class _Keyboard:
    """Reads standard input one line at a time. A cancelled read is carried on by the next, so no line is lost."""

    def __init__(self) -> None:
        self.free = asyncio.Lock()
        """Held by the seat that is asking, since several seats may share the terminal."""
        self._reading: asyncio.Future[str | None] | None = None

    async def ask(self, prompt: str) -> str | None:
        """Shows a prompt and returns the line that is typed, or None at the end of the input."""
        print(printable(prompt), end="", file=sys.stderr, flush=True)
        if self._reading is None or self._reading.get_loop() is not asyncio.get_running_loop():
            self._reading = asyncio.ensure_future(self._read_line())
        line = await asyncio.shield(self._reading)
        self._reading = None
        return line

    @ty.threaded
    def _read_line(self) -> str | None:
        # Unbuffered: a thread that is blocked in sys.stdin holds a lock that Python needs to exit.
        line = bytearray()
        byte = os.read(0, 1)
        while byte not in (b"", b"\n"):
            line += byte
            byte = os.read(0, 1)
        return line.decode(errors="replace").strip() if byte or line else None


_keyboard = _Keyboard()


def _help_for(seat: ty.Seat) -> str:
    if not seat.action_space:
        return _JUDGE_HELP
    return _HELP if seat.action_space.tools is None else "Type `quit` to give up."


def _show(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Human(ty.Actor):
    """The actor `human`: a person at the terminal, who plays, watches or judges."""

    uses = ("legal_actions", "text")
    response_timeout = 3600

    def on_start(self, seat: ty.Seat) -> None:
        self._is_judge = seat.spec.actor_classes[seat.actor_class].gives_feedback and seat.action_space is None
        _show(f"\nYou are '{seat.name}' in trial '{seat.trial_id}'.\n{seat.rules}".rstrip())
        if seat.action_space or self._is_judge:
            _show(_help_for(seat))

    async def act(self, turn: ty.Turn) -> Any:
        """Asks for a move until the person gives a legal one, so that a typo does not count against the seat."""
        space = turn.seat.action_space
        assert space
        async with _keyboard.free:
            self._show_turn(turn)
            _show(describe_choices(turn))
            while True:
                line = await _keyboard.ask(f"{turn.seat.name}> ")
                if line is None or line.lower() == "quit":
                    raise ty.Forfeit("the input ended" if line is None else "the player gave up")
                try:
                    if line.startswith("say ") and space.tools is None:
                        to, _, text = line.removeprefix("say ").strip().partition(" ")
                        turn.seat.send(text, to)
                        continue
                    action = space.from_text(line)
                except ty.Error as error:
                    _show(f"Cannot use that: {error}")
                    continue
                if not turn.legal_actions or space.to_json(action) in map(space.to_json, turn.legal_actions):
                    return action
                _show(f"That is not legal now. {describe_choices(turn)}")

    async def on_observation(self, turn: ty.Turn) -> None:
        """Shows the turn. A judge is then asked for feedback, until it gives an empty line."""
        async with _keyboard.free:
            self._show_turn(turn)
            if not self._is_judge:
                return
            while line := await _keyboard.ask("feedback> "):
                to, *numbers = line.split()
                if len(numbers) == 1:
                    numbers.append("1")  # the default confidence
                try:
                    value, confidence = map(float, numbers)
                    turn.seat.give_feedback(to, value, confidence=confidence)
                except ty.Error as error:
                    _show(f"Cannot use that: {error}")
                except ValueError:
                    _show(_JUDGE_HELP)

    def on_message(self, message: ty.Message) -> None:
        _show(f"{message.sender} says: {str(message.content).strip()}")

    def on_feedback(self, feedback: ty.Feedback) -> None:
        _show(f"Feedback on tick {feedback.tick}: {feedback.value:g}")

    def on_end(self, ending: ty.Ending) -> None:
        outcome = f" It is a {ending.outcome} for '{ending.seat.name}'." if ending.outcome else ""
        _show(f"\nThe trial is over: {ending.end}.{outcome} Return: {ending.total_reward:g}")

    def _show_turn(self, turn: ty.Turn) -> None:
        _show(f"\nTick {turn.tick}" + (f", reward {turn.reward:g}" if turn.reward else ""))
        _show(describe_observation(turn))
        if turn.rejection:
            _show(f"Your last move was rejected: {turn.rejection}")
