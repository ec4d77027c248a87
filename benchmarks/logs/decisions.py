"""Decisions from a log

BDQ with default settings learns from a table for 5,000 updates, and the final policy's true value is worked out. The
tasks are those of [the estimates](#estimates-from-a-log); the inventory's log is of a poor base-stock rule with 30%
random orders. A seed decides both the log and the training. Times are the process's CPU clock on one thread, and
include building and compiling.
"""

import argparse
import time

import tfrl
from benchmarks import harness
from benchmarks.logs.records import Inventory, Sepsis, log_of
from benchmarks.store import listed, record

UPDATES = 5_000
CASES = {"sepsis-30000": (Sepsis, 30_000), "sepsis-10000": (Sepsis, 10_000), "inventory-500": (Inventory, 500)}


def cautious(task, log, seed):
    started = time.process_time()
    agent = tfrl.BDQ(log, seed=seed)
    agent.learn(UPDATES)
    seconds = time.process_time() - started
    run = {
        "value": task.value(agent.policy.act),
        "seconds": seconds,
        "estimate": tfrl.estimate_value(agent.policy, log),
    }
    print(run, flush=True)
    return run


def main(name, seeds):
    kind, episodes = CASES[name]
    task = kind()
    form = ".3f" if kind is Sepsis else ",.0f"
    runs = [cautious(task, log_of(task, task.table(episodes, seed)), seed) for seed in seeds]
    estimates = harness.column(runs, "estimate")
    cells = [f"{each.mean:{form}} ± {each.confidence_interval[1] - each.mean:{form}}" for each in estimates]
    figures = {
        "Seeds": listed(seeds),
        "True value": listed(harness.column(runs, "value"), form),
        "Estimate": ", ".join(cells),
        "The log's return": listed([each.log_return for each in estimates], form),
        "CPU seconds": listed(harness.column(runs, "seconds")),
    }
    record("decisions", {"Log": name, "Method": "BDQ"}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", nargs="+", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    for each in flags.logs:
        main(each, flags.seeds)
