"""Trains NFSP on each game with each seed, by its preset if it has one and else by the defaults, and prints the scores.

The score is exploitability where the game has one, and otherwise the mean return against random play.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np

import tfrl
from tfrl.training.config import presets

PETTINGZOO = "pettingzoo:"


def task_of(name):
    if not name.startswith(PETTINGZOO):
        return name
    import pettingzoo

    return lambda: pettingzoo.make("aec", name.removeprefix(PETTINGZOO))


def train(name, seed, steps, out):
    """Returns the final score. With `out`, leaves the curve and the export there."""
    preset, task = presets(tfrl.NFSPConfig).get(name), task_of(name)
    started, steps = time.process_time(), steps or (preset["steps"] if preset else 500_000)
    curve = {}

    def note(agent, metrics):
        if not np.isnan(metrics.get("exploitability", np.nan)):
            curve[agent.steps] = metrics["exploitability"]

    with tfrl.NFSP(task, tfrl.NFSPConfig.preset(name) if preset else None, seed=seed) as agent:
        for tenth in range(11):
            agent.learn(steps * tenth // 10, callbacks=[note])
            if tenth == 0:
                continue
            if curve:
                score = tfrl.exploitability(agent.policy, task)
            elif tenth == 10:
                result = tfrl.evaluate(agent.policy, task, episodes=2_000, seed=seed)
                score = result.mean
                print(f"{name}, seed {seed}: 95% interval {np.round(result.confidence_interval, 3)}")
            else:
                continue
            seconds = time.process_time() - started
            print(f"{name}, seed {seed}: {score:.4f} after {agent.steps:,} hands, {seconds:.0f} CPU s", flush=True)
    if curve:
        print(f"{name}, seed {seed}: it was {next(iter(curve.values())):.4f} after the first iteration")
    if out:
        agent.policy.export(out / f"{name}-{seed}")
        (out / f"{name}-{seed}.json").write_text(json.dumps({"game": name, "seed": seed, "curve": curve}))
    return score


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("games", nargs="+", help=f"OpenSpiel names, or {PETTINGZOO}classic/tictactoe-v3 and the like")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags.add_argument("--steps", type=int, help="hands; by default the preset's, or 500,000")
    flags.add_argument("--out", type=Path, help="a folder for the curves and exports")
    arguments = flags.parse_args()
    for name in arguments.games:
        scores = [train(name, seed, arguments.steps, arguments.out) for seed in arguments.seeds]
        print(f"{name}: mean {statistics.mean(scores):.4f} of {np.round(scores, 4)}", flush=True)


if __name__ == "__main__":
    main()
