"""Defines the environment of werewolf. The rules themselves are in `village.py`."""

from typing import Any

import trialyard as ty
from trialyard.games.werewolf import text
from trialyard.games.werewolf.village import OVER, WOLF, Village

FEWEST_SEATS = 5
MOST_SEATS = 9
LONGEST_SPEECH = 2000  # characters


class Werewolf(ty.Environment):
    """Werewolf as a trial: it deals the roles, checks the seats' moves, and shows each seat what it may know."""

    competitive = True
    deals_teams = True
    forfeit_reward = -1

    def reset(self, trial: ty.Trial) -> ty.Step:
        names = [actor.name for actor in trial.actors]
        if not FEWEST_SEATS <= len(names) <= MOST_SEATS:
            raise ty.ContractError(f"werewolf needs {FEWEST_SEATS} to {MOST_SEATS} seats, not {len(names)}")
        wolves = trial.config.wolves or (1 if len(names) < 7 else 2)
        if 2 * wolves >= len(names) - 1:
            raise ty.ContractError(f"{wolves} wolves among {len(names)} seats would win in the first night")
        self._observation = trial.spec.message("werewolf.Observation")
        self._action = trial.spec.message("werewolf.Action")
        village = Village(names, wolves, trial.config.talk_rounds or 1, trial.rng)
        self._village = village
        self._rules = text.rules(names, wolves, LONGEST_SPEECH)
        self._moves: dict[str, str] = {}  # the valid moves, which wait here while rejected seats try again
        step = self._ask(village.to_act())
        step.teams = {name: "wolves" if role == WOLF else "village" for name, role in village.roles.items()}
        step.roles = {name: role.lower() for name, role in village.roles.items()}
        return step

    def step(self, actions: dict[str, Any]) -> ty.Step:
        village = self._village
        rejected = {}
        for name, action in actions.items():
            try:
                self._moves[name] = self._read(name, action.text)
            except ValueError as error:
                rejected[name] = str(error)
        if rejected:
            step = self._ask(list(rejected))
            step.rejected = rejected
            return step
        village.play(self._moves)
        self._moves = {}
        if village.phase != OVER:
            return self._ask(village.to_act())
        self._asked: list[str] = []
        won = {name: (role == WOLF) == village.wolves_won for name, role in village.roles.items()}
        return ty.Step(
            {name: self._observe(name) for name in won},
            rewards={name: 1 if has_won else -1 for name, has_won in won.items()},
            outcomes={name: "win" if has_won else "loss" for name, has_won in won.items()},
            done=True,
            info={"winner": "wolves" if village.wolves_won else "village", "days": village.day},
        )

    def rules(self) -> str:
        return self._rules

    def text(self, name: str) -> str:
        return text.view(self._observe(name), is_asked=name in self._asked)

    def legal_actions(self, name: str) -> list[Any] | None:
        targets = self._village.targets(name)
        return None if targets is None else [self._action(text=target) for target in targets]

    def _ask(self, names: list[str]) -> ty.Step:
        """Returns the step that asks these seats to act. No other seat is shown anything."""
        self._asked = names
        return ty.Step({name: self._observe(name) for name in names})

    def _read(self, name: str, said: str) -> str:
        """Returns a seat's speech, or the player that it has named. Raises ValueError with the reason to give it."""
        targets = self._village.targets(name)
        if targets is None:
            if len(said) > LONGEST_SPEECH:
                raise ValueError(f"say it in at most {LONGEST_SPEECH} characters, not {len(said)}")
            return said
        bare = said.strip(" \t\n.!\"'`*").casefold()
        named = [said] if said in targets else [target for target in targets if target.casefold() == bare]
        if len(named) != 1:
            raise ValueError(f"give only a name, one of {', '.join(targets)}")
        return named[0]

    def _observe(self, name: str) -> Any:
        """Returns a seat's observation, which holds only what that seat may know."""
        village = self._village
        return self._observation(
            me=name,
            role=village.roles[name],
            phase=village.phase,
            day=village.day,
            alive=village.alive,
            wolves=village.wolves_known_to(name),
            events=[
                {
                    "kind": event.kind,
                    "day": event.day,
                    "player": event.player,
                    "target": event.target,
                    "text": event.text,
                }
                for event in village.events_known_to(name)
            ],
        )
