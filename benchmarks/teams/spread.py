"""Spreading out as a team

In mpe2's simple_spread, three members must cover three landmarks. A return is the sum of theirs, and random play
earns -80. TRPO has its defaults, and its final policy is scored on 500 episodes after a million steps of the team. On
the way, 200 other episodes are played every 50,000 steps, until they have a mean of -45. Stable-Baselines3's PPO,
through SuperSuit, is stopped at twice TRPO's time for that. Seconds are those of the process's CPU clock on one
thread. They include building and compiling, but neither imports nor checks.
"""

import functools
import json
import math
import sys

import numpy as np

from benchmarks import harness
from benchmarks.store import kept, listed, record
from benchmarks.teams.spread_task import mean_return, parallel_env, time_to_goal

STEPS = 1_000_000
PATIENCE = 2


def measure(seed):
    from tfrl import TRPO

    generator = np.random.default_rng(0)

    def act(agent, observations, member):
        return agent.policy.act(observations, player=member, seed=generator)

    agent, result = time_to_goal(lambda: TRPO(parallel_env, seed=seed), TRPO.learn, act, STEPS, math.inf)
    agent.learn(STEPS)
    return result | {"final": mean_return(functools.partial(act, agent), episodes=500, seed=10_000)}


def to_goal(runs):
    def cells(key):
        return ", ".join(f"{'' if run['reached'] else 'over '}{run[key]:,}" for run in runs)

    best = listed(harness.column(runs, "best"), ".1f")
    return {"Steps to -45": cells("steps"), "Seconds": cells("seconds"), "Best check until then": best}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    ours = []
    theirs = []
    for seed in flags.seeds:
        ours.append(kept(f"spread-{seed}", functools.partial(harness.run, "benchmarks.teams.spread", "measure", seed)))
        words = ["benchmarks.teams.peer_sb3", seed, PATIENCE * ours[-1]["seconds"]]
        theirs.append(kept(f"spread-peer-{seed}", functools.partial(harness.run, *words, python=flags.peer_python)))

    seeds = {"Seeds": listed(flags.seeds)}
    final = {"Final return": listed(harness.column(ours, "final"), ".1f")}
    record("spread", {"Agent": "TRPO"}, seeds | to_goal(ours) | final)
    record("spread", {"Agent": "Stable-Baselines3's PPO"}, seeds | to_goal(theirs))


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        print(json.dumps(measure(int(sys.argv[2]))))
    else:
        main()
