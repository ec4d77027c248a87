"""Estimates from a log

Each log, with seeds from 17 on, values one fixed policy. On
[ICU-Sepsis](https://github.com/icu-sepsis/icu-sepsis) (Choudhary et al. 2024) a log has 10,000 stays, and the policies
are the best, the worst and a random one among the treatments that the clinicians give a state at least 5% of the time,
and their commonest. Their true values are exact. On the inventory of three products a log has 100 episodes, as many as
training on 500 sets aside, and the policies are base-stock rules with levels from far too low to far too high. Their
true values are means of 1,000 episodes. An infinite interval holds any value, so those are counted too. It needs the
package icu-sepsis.
"""

import argparse
import itertools

import numpy as np

import tfrl
from benchmarks.logs.records import Inventory, Sepsis, log_of
from benchmarks.store import record, rounded

SEEDS = range(17, 37)


def sepsis_cases():
    task = Sepsis()
    is_usual = task.clinicians >= 0.05
    best = task.action_values(1)
    worst = task.action_values(-1)
    for seed in SEEDS:
        random = np.random.default_rng(seed).random(is_usual.shape)
        preference = [best, -worst, random, task.clinicians][seed % 4]
        doses = np.where(is_usual, preference, -np.inf).argmax(axis=1)
        yield task, doses.__getitem__, task.table(10_000, seed)


def inventory_cases():
    task = Inventory()
    for seed in SEEDS:
        cover = [0.5, 0.8, 1.0, 1.15, 1.5][seed % 5]
        yield task, task.base_stock(cover), task.table(100, seed)


def measure(name, cases):
    rows = []
    for task, policy, table in cases:
        estimate = tfrl.estimate_value(policy, log_of(task, table))
        rows.append([task.value(policy), estimate.mean, *estimate.confidence_interval])
        print(f"{rows[-1][0]:.5g} is estimated at {estimate}", flush=True)
    truth, mean, low, high = np.transpose(rows)
    figures = {
        "True values": f"{rounded(truth.min())} to {rounded(truth.max())}",
        "Intervals that hold it": f"{np.count_nonzero((low <= truth) & (truth <= high))} of {len(rows)}",
        "Infinite": np.count_nonzero(np.isinf(high)),
        "Median width": rounded(np.median(high - low)),
        "Mean error": rounded(np.abs(mean - truth).mean()),
    }
    record("estimates", {"Task": name}, figures)


if __name__ == "__main__":
    CASES = {"sepsis": sepsis_cases, "inventory": inventory_cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("task", choices=CASES)
    parser.add_argument("--logs", type=int, default=len(SEEDS))
    flags = parser.parse_args()
    measure(flags.task, itertools.islice(CASES[flags.task](), flags.logs))
