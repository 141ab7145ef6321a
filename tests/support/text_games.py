"""Small games of strings."""

import asyncio
import os

import trialyard as ty


class Guess(ty.TextGame):
    """Guess my number."""

    settings = {"high": 8, "tries": 4}  # noqa: RUF012

    def reset(self, trial):
        self.secret, self.left = trial.rng.randint(1, trial.config.high), trial.config.tries
        return ty.Step({"player": f"It is from 1 to {trial.config.high}.\nYour guess?"})

    def step(self, actions):
        if not actions["player"].isdigit():
            return ty.Step(rejected={"player": "write a number"}, to_act=["player"])
        guess, self.left = int(actions["player"]), self.left - 1
        hint = "Right." if guess == self.secret else f"{'Higher' if guess < self.secret else 'Lower'} than {guess}."
        return ty.Step({"player": hint}, rewards={"player": hint == "Right."}, done=hint == "Right." or not self.left)


class Sticks(ty.TextGame):
    """Take one or two sticks. Whoever takes the last one wins."""

    players = range(2, 5)
    competitive = True

    def reset(self, trial):
        self.names, self.left, self.turns = [actor.name for actor in trial.actors], trial.rng.randint(7, 12), 0
        return self.show()

    def step(self, actions):
        ((name, move),) = actions.items()
        if move not in self.legal_actions(name):
            return ty.Step(rejected={name: f"you cannot {move}"}, to_act=[name])
        self.left, self.turns = self.left - 1 - (move == "take two"), self.turns + 1
        return self.show() if self.left else ty.Step(rewards={name: 1}, done=True)

    def legal_actions(self, name):
        return ["take one", "take two"][: self.left]

    def show(self):
        return ty.Step({self.names[self.turns % len(self.names)]: f"{self.left} sticks are left."})


def best_move(view):
    return "take two" if int(view.split(" sticks are")[-2].split()[-1]) % 3 == 2 else "take one"


class Perfect(ty.Actor):
    def act(self, turn):
        return best_move(turn.observation)


class Echo(ty.TextGame):
    """Ends with the first action."""

    raw_replies = True

    def reset(self, trial):
        return ty.Step({"player": "Say something."})

    def step(self, actions):
        return ty.Step({"player": actions["player"]}, done=True)


class Documented(Echo):
    def rules(self):
        return (
            "# Echo\n\nSay **anything**: <img src=x onerror=alert(1)> &amp; [more](javascript:alert(1)) "
            "![a picture](http://127.0.0.1:1/x.png)\n\n- `<b>once</b>`\n\n"
            "## Observation Space\n\nA tensor.\n\n### Its shape\n\n| a | b |\n|---|---|\n| 8 | 9 |\n\n"
            "## Rewards\n\nNone."
        )


class SlowToDraw(ty.TextGame):
    """Its text view waits for the file $GATE. Views are counted in the file $DRAWN."""

    def reset(self, trial):
        self.ticks = 0
        return ty.Step({"player": "Go on."})

    def step(self, actions):
        self.ticks += 1
        return ty.Step({"player": "Go on."})

    def legal_actions(self, name):
        return ["on"]

    async def text(self, name):
        while not os.path.exists(os.environ["GATE"]):
            await asyncio.sleep(0.01)
        with open(os.environ["DRAWN"], "a") as drawn:
            drawn.write(".")
        return f"The view of {self.ticks}"

    def image(self, name):
        with open(os.environ["DRAWN"], "a") as drawn:
            drawn.write("i")
        return b"not quite a PNG" if self.ticks == 290 else None


class Growing(Echo):
    def reset(self, trial):
        self.seen = "An old line.\n" * 200 + "The first"
        return ty.Step({"player": self.seen})

    def step(self, actions):
        self.seen += "\n" + actions["player"]
        return ty.Step({"player": self.seen})
