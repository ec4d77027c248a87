"""Trains BDQ with a task's preset on several seeds, and prints the score of the final greedy policy of each."""

import argparse
import json
import statistics
import time

import gymnasium

import tfrl
from tfrl.training.config import presets

EPISODES = 100
POINTS = 10


def train(task, config, steps, seed):
    """The steps and the scores along one run. Every evaluation starts from the same states."""
    curve, started = {}, time.process_time()
    test_envs = gymnasium.make_vec(task, EPISODES, vectorization_mode="sync")
    with tfrl.BDQ(task, config, seed=seed) as agent:
        for point in range(1, POINTS + 1):
            agent.learn(steps * point // POINTS)
            curve[agent.steps] = tfrl.evaluate(agent.policy, test_envs, episodes=EPISODES, seed=10_000).mean
    scores = ", ".join(f"{score:.2f}" for score in curve.values())
    seconds = time.process_time() - started
    print(f"{task} seed {seed}: {scores} at {agent.steps:,} steps, {seconds:.0f} CPU s", flush=True)
    return curve


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(results), figsize=(4.2 * len(results), 3), squeeze=False, layout="constrained")
    for panel, (task, curves) in zip(axes[0], results.items(), strict=True):
        for seed, curve in curves.items():
            panel.plot([steps / 1000 for steps in curve], curve.values(), marker=".", label=f"seed {seed}")
        panel.set(title=task, xlabel="thousand steps", ylabel="mean return")
        panel.grid(alpha=0.3)
    axes[0, 0].legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=["Pendulum-v1", "Reacher-v5"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON that overrides the preset")
    parser.add_argument("--plot", help="a file for the learning curves")
    flags, results = parser.parse_args(), {}
    for task in flags.tasks:
        config = tfrl.BDQConfig.from_dict(tfrl.BDQConfig.preset(task).to_dict() | flags.settings)
        steps = presets(tfrl.BDQConfig)[task]["steps"]
        results[task] = {seed: train(task, config, steps, seed) for seed in flags.seeds}
        print(f"{task}: mean {statistics.mean(curve[max(curve)] for curve in results[task].values()):.2f}")
    if flags.plot:
        plot(results, flags.plot)
