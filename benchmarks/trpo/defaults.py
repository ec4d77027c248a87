"""Trains TRPO on tasks of different kinds, and scores the final policies. DoorKey needs minigrid."""

import argparse
import functools
import statistics
import tempfile
import time
from typing import Any, NamedTuple

import gymnasium

import tfrl
from benchmarks.inventory import Inventory
from benchmarks.store import listed, record, rounded


def door_key(view=7):
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0", agent_view_size=view))


class Trial(NamedTuple):
    task: Any
    steps: int = 100_000
    twin: Any = None
    preset: str | None = None
    episodes: int = 20
    evaluation_seed: int = 500


TRIALS = {
    "CartPole-v1": Trial("CartPole-v1", twin=tfrl.envs.CartPole),
    "Pendulum-v1": Trial("Pendulum-v1", 200_000, tfrl.envs.Pendulum),
    "Acrobot-v1": Trial("Acrobot-v1", 200_000, tfrl.envs.Acrobot),
    "MountainCar-v0, preset": Trial("MountainCar-v0", 700_000, tfrl.envs.MountainCar, "MountainCar-v0"),
    "MountainCarContinuous-v0, preset": Trial(
        "MountainCarContinuous-v0", 300_000, tfrl.envs.MountainCarContinuous, "MountainCarContinuous-v0"
    ),
    "LunarLander-v3": Trial("LunarLander-v3", 1_000_000),
    "inventory": Trial(Inventory, 200_000, episodes=100, evaluation_seed=1000),
    "DoorKey-5x5": Trial(door_key),
    "DoorKey-5x5, a view of 9": Trial(functools.partial(door_key, view=9)),
    **{
        f"{name}-v5": Trial(f"{name}-v5", 1_000_000)
        for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")
    },
    "InvertedDoublePendulum-v5, held out": Trial("InvertedDoublePendulum-v5"),
    "Reacher-v5, held out": Trial("Reacher-v5"),
    "Taxi-v4, held out": Trial("Taxi-v4"),
}


def measure(name, seeds, steps):
    trial = TRIALS[name]
    steps = steps or trial.steps
    task = trial.twin() if trial.twin else trial.task
    config = tfrl.TRPOConfig.preset(trial.preset) if trial.preset else None
    returns = []
    rates = []
    with tfrl.TRPO(task, config) as agent:
        for seed in seeds:
            # One agent takes on each seed's start, so that it compiles only once.
            with tfrl.TRPO(task, config, seed=seed) as start, tempfile.TemporaryDirectory() as folder:
                start.save(folder)
                agent.restore(folder)
            rates.append(train(agent, steps))
            evaluation = tfrl.evaluate(agent.policy, trial.task, episodes=trial.episodes, seed=trial.evaluation_seed)
            returns.append(evaluation.mean)

    figures = {
        "Steps": f"{steps:,}",
        "Seeds": listed(seeds),
        "Returns": ", ".join(map(rounded, returns)),
        "Mean": rounded(statistics.mean(returns)),
        "Steps a CPU second": rounded(statistics.median(rates)),
    }
    record("trpo_defaults", {"Task": name}, figures)


def train(agent, steps):
    """Returns the steps a second after the first iteration, by the process's CPU clock."""
    agent.learn(1)
    warm_steps = agent.steps
    started = time.process_time()
    agent.learn(steps)
    return (agent.steps - warm_steps) / (time.process_time() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TRIALS), help=f"of {'; '.join(TRIALS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--steps", type=int, help="in place of each task's budget")
    flags = parser.parse_args()
    for each in flags.tasks:
        measure(each, flags.seeds, flags.steps)
