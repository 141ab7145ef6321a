"""The real Stable-Baselines3, in a process of its own, which keeps PyTorch out of the other tests."""

import asyncio
import pickle
from contextlib import closing

import gymnasium
import numpy as np
import torch
from same_values import assert_same
from sb3_contrib import MaskablePPO
from small_games import Curriculum
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import trialyard as ty

CARTPOLE = "gymnasium:CartPole-v1"


def steps_as_dummy_vec_env_does():
    for make in (Curriculum, lambda: gymnasium.make("Pendulum-v1", max_episode_steps=4)):
        theirs = DummyVecEnv([make] * 3)
        theirs.action_space.seed(0)
        with closing(ty.SB3VecEnv(make, 3)) as ours:
            for envs in (ours, theirs):
                envs.seed(5)
                envs.set_options({"level": 2})
                envs.set_attr("note", 1, indices=1)
            assert_same(ours.reset(), theirs.reset())
            for _ in range(10):
                actions = np.array([theirs.action_space.sample() for _ in range(3)])
                assert_same(ours.step(actions), theirs.step(actions))
                assert_same(ours.reset_infos, theirs.reset_infos)
            assert ours.get_attr("note", 1) == [1] and not ours.has_attr("nothing")
    pickle.loads(pickle.dumps(ty.SB3VecEnv(CARTPOLE, 2))).close()


def trains_the_same_policy_which_is_then_served_and_evaluated():
    def train(envs):
        with closing(envs):
            return PPO("MlpPolicy", envs, n_steps=256, seed=0).learn(8192)

    model, direct = train(ty.SB3VecEnv(CARTPOLE, 4)), train(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")] * 4))
    assert np.array_equal(model.policy.parameters_to_vector(), direct.policy.parameters_to_vector())
    mapping = ty.ArrayMapping(CARTPOLE)

    class Trained(ty.Actor):
        def act(self, turn):
            action, _ = model.predict(mapping.observation_to_array(turn.observation), deterministic=True)
            return mapping.action_from_array(action)

    async def evaluate():
        async with ty.Service(actors={"ppo": Trained}, port=0) as service:
            agents = [f"grpc://127.0.0.1:{service.port}/ppo", "random"]
            return await asyncio.to_thread(ty.evaluate, CARTPOLE, agents, trials=10, seed=1)

    returns = {agent.label: agent.mean_return for agent in asyncio.run(evaluate()).agents}
    assert returns["ppo"] > 3 * returns["random"], returns


def masks_keep_every_move_legal():
    with closing(VecMonitor(ty.SB3VecEnv("tictactoe", 4, label="masked"))) as envs:
        MaskablePPO("MultiInputPolicy", envs, n_steps=64, seed=0).learn(512)
    assert {episode.actor.rejected for episode in ty.episodes(actor="masked")} == {0}


if __name__ == "__main__":
    torch.set_num_threads(1)
    steps_as_dummy_vec_env_does()
    trains_the_same_policy_which_is_then_served_and_evaluated()
    masks_keep_every_move_legal()
