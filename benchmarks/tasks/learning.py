"""Trains TRPO or BDQ on the tasks of envs.py, and scores the final policies over 20 or 200 episodes.

A Pendulum in other units is scored in those of the plain task.
"""

import argparse
import dataclasses
import tempfile

import tfrl
from benchmarks.store import listed, record, rounded
from benchmarks.tasks.envs import TASKS, pendulum

EVALUATION_SEED = 500
MEMORY = ("cartpole-no-velocity", "pendulum-no-velocity", "cue")
#: The preset, or None for the defaults, and the steps. Other tasks are Pendulum-v1 in some units.
RECIPES = {
    "trpo": {
        "cartpole-no-velocity": (None, 147_456),
        "pendulum-no-velocity": ("Pendulum-v1", 297_600),
        "cue": (None, 50_000),
        "plant": (None, 150_000),
    },
    "bdq": {"cartpole-no-velocity": ("recurrent", 150_000), "cue": ("recurrent", 50_000), "plant": (None, 25_000)},
}
PENDULUM = {"trpo": ("Pendulum-v1", 100_000), "bdq": ("Pendulum-v1", 30_000)}
#: A step of the plant has no effect on the next, and BDQ's 17 bins alone would cost 2.6% of its best return.
CHANGES = {
    ("bdq", "plant"): {
        "discount": 0.0,
        "bins": 33,
        "learning_rate": 3e-3,
        "learning_rate_half_life": 6_000,
        "trunk_sizes": (64, 64),
    }
}


def settings(flags, agent_class, name):
    preset, steps = RECIPES[flags.agent].get(name, PENDULUM[flags.agent])
    config = agent_class.config_class.preset(preset) if preset else agent_class.config_class()
    size = 64 if name in MEMORY and not flags.no_memory else None
    return dataclasses.replace(config, recurrent_size=size, **CHANGES.get((flags.agent, name), {})), steps


def score(policy, name):
    task = pendulum if name.endswith("-reward") else TASKS[name]
    episodes = 200 if name in ("cue", "plant") else 20
    return tfrl.evaluate(policy, task, episodes=episodes, seed=EVALUATION_SEED, deterministic=True).mean


def table_of(name):
    if name in MEMORY:
        return "recurrence"
    if name == "plant":
        return "mixed_actions"
    return "units"


def train(flags, name):
    agent_class = getattr(tfrl, flags.agent.upper())
    config, steps = settings(flags, agent_class, name)
    returns = []
    with agent_class(TASKS[name], config) as agent, tempfile.TemporaryDirectory() as folder:
        for seed in flags.seeds:
            # One agent takes on each seed's start, so that it compiles only once.
            with agent_class(TASKS[name], config, seed=seed) as start:
                start.save(folder)
            agent.restore(folder)
            agent.learn(steps)
            returns.append(score(agent.policy, name))

    label = agent_class.__name__
    if name in MEMORY and flags.no_memory:
        label += " without a GRU"
    figures = {"Steps": f"{agent.steps:,}", "Seeds": listed(flags.seeds), "Returns": ", ".join(map(rounded, returns))}
    record(table_of(name), {"Task": f"`{name}`", "Agent": label}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", choices=RECIPES)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--no-memory", action="store_true", help="the same settings without recurrent_size")
    flags = parser.parse_args()
    for each in flags.tasks:
        train(flags, each)
