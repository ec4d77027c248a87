"""Decisions from a log

BDQ with default settings learns from a table for 5,000 updates, and the final policy's true value is worked out. The
tasks are those of [the estimates](#estimates-from-a-log); the inventory's log is of a poor base-stock rule with 30%
random orders. A seed decides both the log and the training. Times are the process's CPU clock on one thread, and
include building and compiling.
"""

import argparse
import time

import gymnasium

import tfrl
from benchmarks import harness
from benchmarks.logs.records import Inventory, Sepsis, log_of
from benchmarks.store import listed, record

UPDATES = 5_000
CASES = {"sepsis-30000": (Sepsis, 30_000), "sepsis-10000": (Sepsis, 10_000), "inventory-500": (Inventory, 500)}


class Spaces(gymnasium.Env):
    """`imitate` needs an environment, and never steps it."""

    def __init__(self, log):
        self.observation_space = log.observation_space
        self.action_space = log.action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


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


def copied(task, log, seed):
    agent = tfrl.BDQ(Spaces(log), seed=seed)
    agent.imitate(log)
    return task.value(agent.policy.act)


def main(name, method, seeds):
    kind, episodes = CASES[name]
    task = kind()
    form = ".3f" if kind is Sepsis else ",.0f"
    logs = ((log_of(task, task.table(episodes, seed)), seed) for seed in seeds)
    figures = dict.fromkeys(["True value", "Estimate", "The log's return", "CPU seconds"], "")
    if method == "BDQ":
        runs = [cautious(task, log, seed) for log, seed in logs]
        estimates = harness.column(runs, "estimate")
        margins = [each.confidence_interval[1] - each.mean for each in estimates]
        cells = [f"{each.mean:{form}} ± {margin:{form}}" for each, margin in zip(estimates, margins, strict=True)]
        figures["Estimate"] = ", ".join(cells)
        figures["The log's return"] = listed([each.log_return for each in estimates], form)
    else:
        runs = [{"value": copied(task, log, seed)} for log, seed in logs]
    figures["True value"] = listed(harness.column(runs, "value"), form)
    figures["CPU seconds"] = listed(run["seconds"] for run in runs if "seconds" in run)
    record("decisions", {"Log": name, "Method": method}, {"Seeds": listed(seeds), **figures})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", nargs="+", choices=CASES)
    parser.add_argument("--method", choices=["BDQ", "imitate"], default="BDQ")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    for each in flags.logs:
        main(each, flags.method, flags.seeds)
