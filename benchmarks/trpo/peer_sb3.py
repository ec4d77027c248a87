"""sb3-contrib's TRPO with RL Zoo's settings, 16 environments and plain Gaussian noise. The last line is JSON."""

import argparse
import json
import statistics
import sys
import time

import gymnasium
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.logs.envs import mean_return

COMMON = {"n_steps": 128, "batch_size": 128, "gae_lambda": 0.95, "learning_rate": 1e-3, "cg_damping": 0.1}
TASKS = {
    "Pendulum-v1": {"gamma": 0.9, "target_kl": 0.01, "cg_max_steps": 15, "n_critic_updates": 15},
    "HalfCheetah-v5": {"gamma": 0.99, "target_kl": 0.04, "cg_max_steps": 25, "n_critic_updates": 20},
    "Hopper-v5": {"gamma": 0.99, "target_kl": 0.01, "cg_max_steps": 25, "n_critic_updates": 20},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task", choices=TASKS)
parser.add_argument("steps", type=int)
parser.add_argument("--whole-job", metavar="PATH", help="no warm-up; then evaluate and save, as `tfrl train` does")
parser.add_argument("--until", type=float, help="only train until this mean return, and print the steps that it took")
parser.add_argument(
    "--patience", type=float, default=1e9, help="with --until, give up after so many seconds of training"
)
parser.add_argument(
    "--score", action="store_true", help="no warm-up; then score on the episodes that tfrl is scored on"
)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

torch.set_num_threads(1)
settings = COMMON | TASKS[arguments.task]
envs = make_vec_env(arguments.task, 16, seed=arguments.seed)
envs = VecNormalize(envs, gamma=settings["gamma"], norm_reward=arguments.task.endswith("-v5"))
networks = {"net_arch": {"pi": [64, 64], "vf": [64, 64]}, "activation_fn": torch.nn.Tanh}
model = TRPO("MlpPolicy", envs, seed=arguments.seed, device="cpu", policy_kwargs=networks, **settings)
if arguments.until is not None:
    returns = []
    means = [-1e9]
    deadline = time.time() + arguments.patience

    def goes_on(variables, _):
        ended = [float(info["episode"]["r"]) for info in variables.get("infos", ()) if "episode" in info]
        returns.extend(ended)
        if ended and len(returns) >= 16:
            means.append(statistics.mean(returns[-16:]))
        return means[-1] < arguments.until and time.time() < deadline

    model.learn(arguments.steps, callback=goes_on)
    print(json.dumps({"steps": model.num_timesteps, "reached": means[-1] >= arguments.until, "best": max(means)}))
    sys.exit()
if not arguments.whole_job and not arguments.score:
    model.learn(2 * 2048)

before = model.num_timesteps
started = time.perf_counter()
model.learn(arguments.steps, reset_num_timesteps=False)
result = {"rate": (model.num_timesteps - before) / (time.perf_counter() - started)}

if arguments.whole_job:
    envs.training = envs.norm_reward = False
    result["score"] = float(evaluate_policy(model, envs, n_eval_episodes=20)[0])
    model.save(arguments.whole_job)
elif arguments.score:
    scored = [gymnasium.make(arguments.task) for _ in range(20)]
    result["score"] = mean_return(
        lambda seen: model.predict(envs.normalize_obs(seen), deterministic=True)[0], scored, seed=500
    )
else:
    observation = envs.observation_space.sample()
    started = time.perf_counter()
    for _ in range(2000):
        model.predict(observation, deterministic=True)
    result["calls"] = 2000 / (time.perf_counter() - started)
print(json.dumps(result))
