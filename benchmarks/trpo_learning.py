"""Trains TRPO with a task's preset and budget, and scores the final policy on Gymnasium's environment."""

import argparse
import dataclasses
import json
import statistics

import tfrl
from tfrl.cli.catalog import find_task
from tfrl.training.config import presets

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tasks", nargs="+", choices=presets(tfrl.TRPOConfig))
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
parser.add_argument("--compiled", action="store_true", help="train on the compiled twin")
parser.add_argument("--settings", type=json.loads, default={}, help="JSON that overrides the preset")
parser.add_argument("--runs", default="runs/benchmarks", help="where the run folders go")
arguments = parser.parse_args()

for name in arguments.tasks:
    config, scores = dataclasses.replace(tfrl.TRPOConfig.preset(name), **arguments.settings), []
    for seed in arguments.seeds:
        with tfrl.TRPO(find_task("trpo", name, compiled=arguments.compiled), config, seed=seed) as agent:
            agent.learn(presets(tfrl.TRPOConfig)[name]["steps"], run_dir=f"{arguments.runs}/trpo-{name}-seed{seed}")
        scores.append(tfrl.evaluate(agent.policy, name, episodes=20, seed=10_000).mean)
        print(f"{name} seed {seed}: {scores[-1]:.1f} after {agent.steps:,} steps", flush=True)
    print(f"{name} mean: {statistics.mean(scores):.1f}", flush=True)
