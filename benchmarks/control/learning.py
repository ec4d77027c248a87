"""Trains PPG's presets, and measures on new start states whether each problem is solved.

"Held" is the largest distance to the goal from the horizon to three times the horizon.
"""

import argparse
import dataclasses
import json

import numpy as np
import scipy.linalg

import tfrl
from benchmarks.harness import column
from benchmarks.store import listed, record
from tfrl.extend.config import presets
from tfrl.math.seeds import make_seed
from tfrl.problems.registry import PROBLEMS

EPISODES = 1000
TEST_SEED = 12345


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
        least_cost = np.mean(np.sum(x0 @ value * x0, axis=1))
        result["above_riccati"] = result["cost"] / least_cost - 1
    longer = PROBLEMS[name](horizon=3 * problem.horizon)
    trajectory, _ = tfrl.ppg.PolicyGradient(longer, policy.model, jit_compile=False).solve(x0)
    distance = DISTANCES[name](trajectory(np.linspace(problem.horizon, longer.horizon, 101)).numpy())
    return result | {"median": np.median(distance[-1]), "worst": distance[-1].max(), "held": distance.max()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--defaults", action="store_true", help="take only the budget from each preset")
    parser.add_argument("--steps", type=int, help="instead of each preset's own budget")
    parser.add_argument("--settings", type=json.loads, default={}, help="changes to the presets, as JSON")
    parser.add_argument("--runs", help="a folder to keep the runs in")
    flags = parser.parse_args()
    for name in flags.problems:
        start = tfrl.PPGConfig() if flags.defaults else tfrl.PPGConfig.preset(name)
        config = dataclasses.replace(start, **flags.settings)
        steps = flags.steps or presets(tfrl.PPGConfig)[name]["steps"]
        results = []
        for seed in flags.seeds:
            agent = tfrl.PPG(PROBLEMS[name](), config, seed=seed)
            agent.learn(steps, run_dir=flags.runs and f"{flags.runs}/{name}-{seed}")
            results.append(measure(name, agent.policy))

        cost = listed(column(results, "cost"), ".4g")
        if name == "lqr":
            cost += f"; {listed(column(results, 'above_riccati'), '.3%')} above Riccati's"
        distances = [listed(column(results, key), ".2g") for key in ("median", "worst")]
        figures = {
            "Updates": f"{steps:,}",
            "Seeds": listed(flags.seeds),
            "Mean cost": cost,
            "Distance at three horizons: median; worst": "; ".join(distances),
            "Held": listed(column(results, "held"), ".2g"),
        }
        changes = [f"`{key}={value}`" for key, value in flags.settings.items()]
        if flags.defaults:
            changes.insert(0, "with the defaults")
        record("ppg_scores", {"Preset": ", ".join([f"`{name}`", *changes])}, figures)


if __name__ == "__main__":
    main()
