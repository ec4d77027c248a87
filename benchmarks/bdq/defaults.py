"""Trains BDQ's defaults on small tasks of different kinds, and scores the final policies. DoorKey needs minigrid."""

import argparse
import statistics
import tempfile
from typing import Any, NamedTuple

import gymnasium

import tfrl
from benchmarks.inventory import Inventory
from benchmarks.store import listed, record, rounded


def door_key():
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


class Trial(NamedTuple):
    task: Any
    steps: int = 100_000
    episodes: int = 20
    evaluation_seed: int = 500


TRIALS = {
    "Pendulum-v1": Trial("Pendulum-v1", steps=30_000),
    "CartPole-v1": Trial("CartPole-v1"),
    "Acrobot-v1": Trial("Acrobot-v1"),
    "LunarLander-v3": Trial("LunarLander-v3"),
    "DoorKey-5x5": Trial(door_key),
    # The episodes on which the base-stock rule was scored.
    "inventory": Trial(Inventory, episodes=100, evaluation_seed=1000),
}


def measure(name, seeds):
    trial = TRIALS[name]
    returns = []
    with tfrl.BDQ(trial.task) as agent:
        for seed in seeds:
            # One agent takes on each seed's start, so that it compiles only once.
            with tfrl.BDQ(trial.task, seed=seed) as start, tempfile.TemporaryDirectory() as folder:
                start.save(folder)
                agent.restore(folder)
            agent.learn(trial.steps)
            evaluation = tfrl.evaluate(agent.policy, trial.task, episodes=trial.episodes, seed=trial.evaluation_seed)
            returns.append(evaluation.mean)

    figures = {
        "Steps": f"{trial.steps:,}",
        "Seeds": listed(seeds),
        "Returns": ", ".join(map(rounded, returns)),
        "Mean": rounded(statistics.mean(returns)),
    }
    record("bdq_scores", {"Task": f"{name}, defaults"}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TRIALS), help=f"of {', '.join(TRIALS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    for each in flags.tasks:
        measure(each, flags.seeds)
