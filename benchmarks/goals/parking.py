"""Parking

BDQ with its defaults on highway-env's parking-v0. The final policy plays 100 episodes, and succeeds in those that end
in the slot. Seconds are those of the process's CPU clock on one thread, compiling included.
"""

import argparse
import functools
import time

import tfrl
from benchmarks.harness import column
from benchmarks.store import kept, listed, record

TASK = "highway_env:parking-v0"


def one_run(steps, seed):
    started = time.process_time()
    with tfrl.BDQ(TASK, seed=seed) as agent:
        agent.learn(steps)
    seconds = time.process_time() - started
    result = tfrl.evaluate(agent.policy, TASK, episodes=100, seed=500, info_keys=["is_success"])
    return {"success": float(result.info["is_success"].mean()), "return": float(result.mean), "seconds": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--steps", type=int, default=200_000)
    flags = parser.parse_args()
    runs = [
        kept(f"parking-{flags.steps}-{seed}", functools.partial(one_run, flags.steps, seed)) for seed in flags.seeds
    ]
    figures = {
        "Seeds": listed(flags.seeds),
        "Success": listed(column(runs, "success"), ".0%"),
        "Return": listed(column(runs, "return"), ".1f"),
        "Seconds": listed(column(runs, "seconds")),
    }
    record("parking", {"Steps": f"{flags.steps:,}"}, figures)
