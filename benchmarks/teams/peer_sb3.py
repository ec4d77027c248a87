"""Stable-Baselines3's PPO through SuperSuit, for spread.py: `peer_sb3.py SEED SECONDS`. It prints JSON.

The members share one policy, as in PettingZoo's tutorial, and it has that tutorial's settings.
"""

import json
import sys

import supersuit
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed

from benchmarks.teams.spread_task import parallel_env, time_to_goal

MEMBERS = 3

seed, budget = map(int, sys.argv[1:])
torch.set_num_threads(1)
set_random_seed(seed)


def make_agent():
    members = supersuit.pettingzoo_env_to_vec_env_v1(parallel_env())
    envs = supersuit.concat_vec_envs_v1(members, 8, num_cpus=0, base_class="stable_baselines3")
    return PPO("MlpPolicy", envs, learning_rate=1e-3, batch_size=256, device="cpu")


_, result = time_to_goal(
    make_agent,
    lambda model, steps: model.learn(max(MEMBERS * steps - model.num_timesteps, 0), reset_num_timesteps=False),
    lambda model, observations, member: model.predict(observations, deterministic=True)[0],
    steps=10_000_000,
    budget=budget,
)
print(json.dumps(result))
