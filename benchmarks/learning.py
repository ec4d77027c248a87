"""Trains TRPO, BDQ or NFSP on several seeds, by each task's preset if it has one, and scores the final policies.

The score is the mean return of the deterministic policy on Gymnasium's environment. For a game it is exploitability,
or for a PettingZoo game, the mean return against random play. `tfrl plot` draws the runs that this leaves.
"""

import argparse
import functools
import json
import statistics
import time
from pathlib import Path

import tfrl
from tfrl.cli.catalog import find_task
from tfrl.extend.config import presets

PETTINGZOO = "pettingzoo:"
EPISODES, GAMES, EVALUATION_SEED = 20, 2_000, 500


def task_of(name, compiled=False):
    if not name.startswith(PETTINGZOO):
        return find_task(getattr(tfrl, f"{flags.agent.upper()}Config"), name, compiled=compiled)
    import pettingzoo

    return functools.partial(pettingzoo.make, "aec", name.removeprefix(PETTINGZOO))


def train(name, seed):
    """The final score of one run. A run that is in the folder already goes on from its checkpoint."""
    agent_class, config_class = (getattr(tfrl, flags.agent.upper() + suffix) for suffix in ("", "Config"))
    tables = presets(config_class)
    settings = (tables[flags.preset] if flags.preset else tables.get(name, {"steps": 500_000})) | flags.settings
    steps, started = settings.pop("steps"), time.process_time()
    run_dir = flags.runs / flags.agent / f"{name.replace('/', '-')}-seed{seed}"
    with agent_class(task_of(name, flags.compiled), config_class.from_dict(settings), seed=seed) as agent:
        agent.learn(steps, run_dir=run_dir)
    score, seconds = score_of(agent.policy, name), time.process_time() - started
    print(f"{name}, seed {seed}: {score:.5g} after {agent.steps:,} steps, {seconds:.0f} CPU s", flush=True)
    return score


def score_of(policy, name):
    if flags.agent == "nfsp" and not name.startswith(PETTINGZOO):
        return tfrl.exploitability(policy, task_of(name))
    episodes = GAMES if flags.agent == "nfsp" else EPISODES
    return tfrl.evaluate(policy, task_of(name), episodes=episodes, seed=EVALUATION_SEED).mean


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("agent", choices=["trpo", "bdq", "nfsp"])
parser.add_argument("tasks", nargs="+", help=f"as for `tfrl train`, or {PETTINGZOO}classic/tictactoe-v3 and the like")
parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
parser.add_argument("--compiled", action="store_true", help="train on the compiled twin")
parser.add_argument("--preset", help="in place of the task's own")
parser.add_argument("--settings", type=json.loads, default={}, help="JSON that overrides the preset, steps included")
parser.add_argument("--runs", type=Path, default="runs/benchmarks", help="where each agent's run folders go")
flags = parser.parse_args()
for task in flags.tasks:
    print(f"{task}: mean {statistics.mean(train(task, seed) for seed in flags.seeds):.5g}", flush=True)
