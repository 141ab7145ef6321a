"""Defines the environment of the Tower of Hanoi."""

from typing import Any

import trialyard as ty

PEGS = (0, 1, 2)
GOAL = 2


class Hanoi(ty.Environment):
    """The Tower of Hanoi: one seat moves all the disks from peg 0 to peg 2. An invalid move changes nothing."""

    forfeit_reward = 0  # as for any puzzle that is left unsolved
    max_rejections = 0  # only the step limit bounds invalid moves

    def reset(self, trial: ty.Trial) -> ty.Step:
        disks = trial.config.disks or 3
        if len(trial.actors) != 1 or disks > 32:
            raise ty.ContractError("the Tower of Hanoi needs one seat, and has at most 32 disks")
        self._observation = trial.spec.message("hanoi.Observation")
        self._action = trial.spec.message("hanoi.MoveDisk")
        self._name = trial.actors[0].name
        self._pegs = [0] * disks  # the peg that each disk is on, with the smallest disk first
        self._counts = {"moves": 0, "optimal_moves": 2**disks - 1, "invalid_moves": 0}
        self._steps_left = trial.config.step_limit or 10 * (2**disks - 1)
        return ty.Step({self._name: self._observation(pegs=self._pegs)}, info=self._counts)

    def step(self, actions: dict[str, Any]) -> ty.Step:
        name = self._name
        move = actions.get(name)
        problem = "no move was named" if move is None else self._problem(move.from_peg, move.to_peg)
        if move is not None and not problem:
            top_disk = self._pegs.index(move.from_peg)
            self._pegs[top_disk] = move.to_peg
        self._counts["invalid_moves" if problem else "moves"] += 1
        self._steps_left -= 1
        solved = set(self._pegs) == {GOAL}
        return ty.Step(
            {name: self._observation(pegs=self._pegs)},
            rejected={name: problem} if problem else {},
            rewards={name: 1} if solved else {},
            outcomes={name: "win"} if solved else {},
            done=solved,
            truncated=not self._steps_left,
            info=self._counts,
        )

    def rules(self) -> str:
        return (
            f"The Tower of Hanoi, with pegs 0, 1 and 2 and {len(self._pegs)} disks, of which 1 is the smallest. They "
            f"start on peg 0. Move them all to peg {GOAL}, one at a time. Only the top disk of a peg can move, and "
            "never onto a smaller disk."
        )

    def text(self, name: str) -> str:
        stacks = [[disk for disk, on in enumerate(self._pegs, 1) if on == peg][::-1] for peg in PEGS]
        return "Disks from the bottom up:\n" + "\n".join(f"Peg {peg}: {stacks[peg]}" for peg in PEGS)

    def legal_actions(self, name: str) -> list[Any]:
        return [
            self._action(from_peg=source, to_peg=target)
            for source in PEGS
            for target in PEGS
            if not self._problem(source, target)
        ]

    def _problem(self, source: int, target: int) -> str | None:
        """Returns the reason that a move is not legal, or None if it is legal."""
        if source not in PEGS or target not in PEGS:
            return "the pegs are 0, 1 and 2"
        if source == target:
            return "a disk must move to another peg"
        if source not in self._pegs:
            return f"peg {source} is empty"
        if target in self._pegs and self._pegs.index(target) < self._pegs.index(source):
            return f"disk {self._pegs.index(source) + 1} cannot go on the smaller disk {self._pegs.index(target) + 1}"
        return None
