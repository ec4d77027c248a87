"""Trains the defaults of TRPO or BDQ on tasks of different kinds, and scores the final policies.

DoorKey needs minigrid. Seconds are those of the process's CPU clock, with building and compiling.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium

import tfrl
from benchmarks.harness import column
from benchmarks.inventory import Inventory
from benchmarks.store import kept, listed, record, rounded

AGENTS = {"trpo": tfrl.TRPO, "bdq": tfrl.BDQ}
WALKERS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5")


def door_key():
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


class Trial(NamedTuple):
    task: str | Callable
    trpo_steps: int = 100_000
    bdq_steps: int = 100_000
    episodes: int = 20
    evaluation_seed: int = 500


TRIALS = {
    "CartPole-v1": Trial("CartPole-v1"),
    "Pendulum-v1": Trial("Pendulum-v1", trpo_steps=200_000, bdq_steps=30_000),
    "Acrobot-v1": Trial("Acrobot-v1", trpo_steps=200_000),
    "LunarLander-v3": Trial("LunarLander-v3", trpo_steps=1_000_000),
    "DoorKey-5x5": Trial(door_key),
    # The episodes on which the base-stock rule was scored.
    "inventory": Trial(Inventory, trpo_steps=200_000, episodes=100, evaluation_seed=1000),
    **{name: Trial(name, trpo_steps=1_000_000, bdq_steps=1_000_000) for name in WALKERS},
}
#: Chosen before the tuning, and never part of it.
HELD_OUT = {name: Trial(name) for name in ("InvertedDoublePendulum-v5", "Reacher-v5", "Taxi-v4")}


def one_run(agent_class, trial, steps, seed):
    started = time.process_time()
    with agent_class(trial.task, seed=seed) as agent:
        agent.learn(steps)
    seconds = time.process_time() - started
    evaluation = tfrl.evaluate(agent.policy, trial.task, episodes=trial.episodes, seed=trial.evaluation_seed)
    return {"return": float(evaluation.mean), "seconds": seconds}


def measure(agent, name, seeds):
    trial = (TRIALS | HELD_OUT)[name]
    steps = getattr(trial, f"{agent}_steps")
    run = functools.partial(one_run, AGENTS[agent], trial, steps)
    runs = [kept(f"{agent}-{name}-{seed}", functools.partial(run, seed)) for seed in seeds]
    figures = {
        "Steps": f"{steps:,}",
        "Seeds": listed(seeds),
        "Returns": ", ".join(map(rounded, column(runs, "return"))),
        "Mean": rounded(statistics.mean(column(runs, "return"))),
        "Seconds a run": f"{statistics.median(column(runs, 'seconds')):.0f}",
    }
    if name in HELD_OUT:
        record("held_out", {"Agent": agent.upper(), "Task": name}, figures)
    else:
        record(f"{agent}_defaults", {"Task": name}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("tasks", nargs="*", default=[*TRIALS, *HELD_OUT], help=f"of {', '.join(TRIALS | HELD_OUT)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    for each in flags.tasks:
        measure(flags.agent, each, flags.seeds)
