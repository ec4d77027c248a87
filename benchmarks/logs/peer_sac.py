"""Stable-Baselines3's SAC until a task's score, for few_steps.py: `peer_sac.py TASK SEED BUDGET`. It prints JSON.

It has the library's defaults, with RL Zoo's learning rate for Pendulum. RL Zoo's 10,000 random steps before learning on
MuJoCo are left out, since they would only count against it.
"""

import json
import sys

import torch
from stable_baselines3 import SAC

from benchmarks.logs.envs import TASKS, steps_to_score

name, seed, budget = sys.argv[1:]
torch.set_num_threads(1)
model = SAC("MlpPolicy", TASKS[name].make(), 1e-3 if "Pendulum-v1" in name else 3e-4, seed=int(seed), device="cpu")
result = steps_to_score(
    TASKS[name],
    lambda steps: model.learn(steps - model.num_timesteps, reset_num_timesteps=False),
    lambda observations: model.predict(observations, deterministic=True)[0],
    int(budget),
)
print(json.dumps(result))
