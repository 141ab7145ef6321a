"""A seeded game that uses all that a step and an answer can hold, and a client that prints its records."""

import json

from helpers import TABLE, Action, Observation

import trialyard as ty

NAMES = ("alice", "bob", "carol")
VARIED = TABLE.replace(
    actors=tuple(ty.ActorParams(name=name, actor_class="player", implementation="") for name in NAMES),
    max_rejections=0,
)


class Varied(ty.Environment):
    competitive = True

    def reset(self, trial):
        self.rng, self.tick, self.playing = trial.rng, 0, list(NAMES)
        return self.report({})

    def step(self, actions):
        self.tick += 1
        return self.report(actions)

    def report(self, actions):
        rng, seen = self.rng, {name: Observation(tick=self.tick, secret=name) for name in self.playing}
        rejected = {name: "too high" for name, action in actions.items() if action.number > 7}
        finished = [self.playing.pop()] if self.tick and len(self.playing) > 1 and rng.random() < 0.1 else []
        return ty.Step(
            seen,
            to_act=rng.sample(self.playing, rng.randint(1, len(self.playing))),
            rewards={name: action.number for name, action in actions.items() if name not in rejected},
            rejected=rejected,
            finished=finished,
            info={"draw": rng.random()} if rng.random() < 0.5 else {},
            done=self.tick > 3 and rng.random() < 0.15,
        )

    def legal_actions(self, name):
        return [Action(number=number) for number in range(self.tick % 3, 10)]

    def text(self, name):
        return f"{name} à {self.tick}"


class Reader(ty.Actor):
    """It does not declare its aids."""

    def act(self, turn):
        action, text, chance = turn.rng.choice(turn.legal_actions), turn.text, turn.rng.random()
        if chance < 0.1:
            return ty.Unreadable("hm", note=[text])
        return ty.Reply(action, note={"read": text}, usage={"words": 3}) if chance < 0.5 else action


async def records(client, params, count):
    """All that was decoded from each trial, as plain data."""
    found = []
    for handle in await client.start_many(params.replace(seed=7).series(count)):
        result, ticks = await handle.result(), await handle.history()
        actors = [(a.total_reward, a.outcome, a.answers, a.rejected, a.unreadable, a.usage) for a in result.actors]
        legal = [{name: [one.number for one in listed] for name, listed in t.legal_actions.items()} for t in ticks]
        shown = [tick.to_json() for tick in ticks]
        found.append([str(result.end), result.info, actors, shown, legal])
    return json.loads(json.dumps(found))
