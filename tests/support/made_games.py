"""Games and wrappers that a replay can import."""

import gymnasium
from effects import Walk
from gymnasium.utils import EzPickle, RecordConstructorArgs
from gymnasium.wrappers import FrameStackObservation, TransformReward


class Bonus(gymnasium.RewardWrapper, RecordConstructorArgs):
    def __init__(self, env, bonus):
        RecordConstructorArgs.__init__(self, bonus=bonus)
        super().__init__(env)
        self.bonus = bonus

    def reward(self, reward):
        return reward + self.bonus


class Forgetful(gymnasium.Wrapper):
    def __init__(self, env, level=1):
        super().__init__(env)


class Deep(FrameStackObservation):
    """Keeps only the arguments that it gives to its base."""

    def __init__(self, env, pairs=1):
        super().__init__(env, 2 * pairs)


class Pickled(Walk, EzPickle):
    def __init__(self, pay=1):
        EzPickle.__init__(self, pay)
        super().__init__(pay)


def doubled():
    return TransformReward(gymnasium.make("CartPole-v1", max_episode_steps=9), lambda reward: 2 * reward)


gymnasium.register("Bonused-v0", entry_point=lambda pay=1: Forgetful(Bonus(Walk(pay), 10)), max_episode_steps=3)
gymnasium.register("Prewrapped-v0", entry_point=Walk, additional_wrappers=(Bonus.wrapper_spec(bonus=5),))
