"""sb3-contrib's RecurrentPPO on CartPole without its velocities. The last line is JSON."""

import argparse
import json
import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.tasks.envs import TASKS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("steps", type=int)
parser.add_argument("--until", type=float, help="train with RL Zoo's settings to this mean return of 20 episodes")
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.set_num_threads(1)
started = time.perf_counter()
if arguments.until is None:  # The sizes of tfrl's defaults, with RecurrentPPO's own ten epochs of batches of 128.
    num_envs = 16
    settings = {"n_steps": 128, "batch_size": 128, "n_epochs": 10}
    networks = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}, "activation_fn": torch.nn.Tanh}
else:  # RL Zoo's CartPoleNoVel-v1, whose schedules end at 100,000 steps.
    num_envs = 8
    settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98}
    settings |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    networks = {"net_arch": {"pi": [64], "vf": [64]}, "activation_fn": torch.nn.ReLU, "ortho_init": False}
envs = make_vec_env(TASKS["cartpole-no-velocity"], num_envs, seed=arguments.seed)
envs = VecNormalize(envs, gamma=settings.get("gamma", 0.99))
networks |= {"lstm_hidden_size": 64, "enable_critic_lstm": True}
model = RecurrentPPO("MlpLstmPolicy", envs, seed=arguments.seed, device="cpu", policy_kwargs=networks, **settings)

if arguments.until is None:
    model.learn(2048)
    before = model.num_timesteps
    started = time.perf_counter()
    model.learn(arguments.steps, reset_num_timesteps=False)
    print(json.dumps({"rate": (model.num_timesteps - before) / (time.perf_counter() - started)}))
else:
    returns = []

    def reached():
        return len(returns) >= 20 and sum(returns[-20:]) / 20 >= arguments.until

    def goes_on(variables, _):
        returns.extend(float(info["episode"]["r"]) for info in variables.get("infos", ()) if "episode" in info)
        return not reached()

    model.learn(arguments.steps, callback=goes_on)
    result = {"steps": model.num_timesteps, "seconds": time.perf_counter() - started, "reached": reached()}
    print(json.dumps(result | {"return": sum(returns[-20:]) / 20}))
