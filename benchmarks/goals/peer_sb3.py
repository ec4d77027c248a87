"""Stable-Baselines3's DQN with HER, for bit_flipping.py: `peer_sb3.py SEED SECONDS`. It prints JSON.

It has the settings of that library's own test of learning on bit flipping. So its epsilon falls over 500 steps.
"""

import json
import sys

import torch
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.goals.envs import BitFlipping, time_to_success

seed, budget = map(int, sys.argv[1:])
torch.set_num_threads(1)


def make_agent():
    model = DQN(
        "MultiInputPolicy",
        DummyVecEnv([BitFlipping] * 2),
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"n_sampled_goal": 5, "goal_selection_strategy": "future"},
        learning_rate=5e-4,
        train_freq=1,
        gradient_steps=2,
        learning_starts=100,
        target_update_interval=500,
        batch_size=32,
        buffer_size=100_000,
        seed=seed,
        device="cpu",
    )
    # Its own schedule goes by the share of one call of `learn`.
    model.exploration_schedule = lambda _: max(0.02, 1 - model.num_timesteps / 500)
    return model


result = time_to_success(
    make_agent,
    lambda model, steps: model.learn(steps - model.num_timesteps, reset_num_timesteps=False),
    lambda model, observations: model.predict(observations, deterministic=True)[0],
    budget,
)
print(json.dumps(result))
