"""Trains PPG's presets, and measures on new start states whether each problem is solved.

The distances are to the goal at the horizon. "Held" is the largest from the horizon to three times the horizon.
"""

import argparse
import dataclasses
import json
import time

import numpy as np
import scipy.linalg

import tfrl
from tfrl.extend.config import presets
from tfrl.math.seeds import make_seed
from tfrl.problems.registry import PROBLEMS

EPISODES, TEST_SEED = 1000, 12345


def from_upright(angle):
    return np.abs((angle + np.pi) % (2 * np.pi) - np.pi)


DISTANCES = {
    "lqr": lambda x: np.linalg.norm(x, axis=-1),
    "pendulum": lambda x: from_upright(x[..., 0] - np.pi),
    "differential_drive": lambda x: np.linalg.norm(x[..., :2], axis=-1),
    "cartpole_swingup": lambda x: from_upright(x[..., 1]),
    "quadrotor": lambda x: np.linalg.norm(x[..., :3], axis=-1),
}


def measure(name, policy):
    problem = PROBLEMS[name]()
    x0 = problem.initial_states(EPISODES, make_seed(TEST_SEED)).numpy()
    result = {"cost": -tfrl.evaluate(policy, problem, episodes=EPISODES, seed=TEST_SEED).mean}
    if name == "lqr":
        value = scipy.linalg.solve_continuous_are(problem.A, problem.B, problem.Q, problem.R)
        result["percent_above_riccati"] = 100 * (result["cost"] / np.mean(np.sum(x0 @ value * x0, axis=1)) - 1)
    longer = PROBLEMS[name](horizon=3 * problem.horizon)
    trajectory, _ = tfrl.ppg.PolicyGradient(longer, policy.model, jit_compile=False).solve(x0)
    distance = DISTANCES[name](trajectory(np.linspace(problem.horizon, longer.horizon, 101)).numpy())
    return result | {
        "median_distance": np.median(distance[0]),
        "worst_distance": distance[0].max(),
        "median_at_three_horizons": np.median(distance[-1]),
        "worst_at_three_horizons": distance[-1].max(),
        "median_held": np.median(distance.max(axis=0)),
        "worst_held": distance.max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="instead of each preset's own budget")
    parser.add_argument("--settings", type=json.loads, default={}, help="changes to the presets, as JSON")
    parser.add_argument("--runs", help="a folder to keep the runs in")
    args = parser.parse_args()
    for name in args.problems:
        config = dataclasses.replace(tfrl.PPGConfig.preset(name), **args.settings)
        steps = args.steps or presets(tfrl.PPGConfig)[name]["steps"]
        for seed in args.seeds:
            started = time.process_time()
            agent = tfrl.PPG(PROBLEMS[name](), config, seed=seed)
            agent.learn(steps, run_dir=args.runs and f"{args.runs}/{name}-{seed}")
            result = {"cpu_seconds": time.process_time() - started} | measure(name, agent.policy)
            figures = {key: float(f"{value:.4g}") for key, value in result.items()}
            print(json.dumps({"problem": name, "seed": seed, "steps": steps} | figures), flush=True)


if __name__ == "__main__":
    main()
