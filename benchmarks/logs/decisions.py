"""Decisions from a log

BDQ with default settings learns from a table for 5,000 updates, and the final policy's true value is worked out. The
tasks are those of [the estimates](#estimates-from-a-log); the inventory's log is of a poor base-stock rule with 30%
random orders. A seed decides both the log and the training. Times are the process's CPU clock on one thread, and
include building and compiling.

On the first seed, d3rlpy's two methods train for three times as long as BDQ. Their true values are worked out every 500
updates, and the best is given too, though no user could pick it. `imitate` is TRPO's, on the inventory task.
"""

import functools
import time

import tfrl
from benchmarks import harness, inventory
from benchmarks.logs.records import CASES, Inventory, Sepsis, log_of
from benchmarks.store import kept, listed, record

UPDATES = 5_000
PEERS = ("DiscreteCQL", "DiscreteBCQ")
PATIENCE = 3


def cautious(task, episodes, seed):
    log = log_of(task, task.table(episodes, seed))
    started = time.process_time()
    agent = tfrl.BDQ(log, seed=seed)
    agent.learn(UPDATES)
    seconds = time.process_time() - started
    estimate = tfrl.estimate_value(agent.policy, log)
    return {
        "value": task.value(agent.policy.act),
        "seconds": seconds,
        "estimate": estimate.mean,
        "margin": estimate.confidence_interval[1] - estimate.mean,
        "log_return": estimate.log_return,
    }


def copied(task, episodes, seed):
    log = log_of(task, task.table(episodes, seed))
    started = time.process_time()
    agent = tfrl.TRPO(inventory.Inventory, seed=seed)
    agent.imitate(log)
    seconds = time.process_time() - started
    return {"value": task.value(agent.policy.act), "seconds": seconds}


def main(flags, name):
    kind, episodes = CASES[name]
    task = kind()
    form = ".3f" if kind is Sepsis else ",.0f"

    def store(method, seeds, runs, **others):
        figures = {"Seeds": listed(seeds), "True value": listed(harness.column(runs, "value"), form)}
        seconds = {"CPU seconds": listed(harness.column(runs, "seconds"))}
        record("decisions", {"Log": name, "Method": method}, figures | others | seconds)

    runs = [kept(f"{name}-{seed}", functools.partial(cautious, task, episodes, seed)) for seed in flags.seeds]
    estimates = ", ".join(f"{run['estimate']:{form}} ± {run['margin']:{form}}" for run in runs)
    log_returns = listed(harness.column(runs, "log_return"), form)
    store("BDQ", flags.seeds, runs, **{"Estimate": estimates, "The log's return": log_returns})

    seed = flags.seeds[0]
    if kind is Inventory:
        store("`imitate`", [seed], [copied(task, episodes, seed)])
    for peer in PEERS:
        words = [peer, name, seed, round(PATIENCE * runs[0]["seconds"])]
        run = harness.run("benchmarks.logs.peer_d3rlpy", *words, python=flags.peer_python)
        store(peer, [seed], [run], **{"At its best": format(run["best"], form)})


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("logs", nargs="+", choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    flags = parser.parse_args()
    for each in flags.logs:
        main(flags, each)
