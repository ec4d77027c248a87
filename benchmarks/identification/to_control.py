"""From data to a controller

One plant of four tanks is recorded for two hours and identified, and a controller is trained on `model.loop`, all by
examples/control/identify_tanks.py. The reference is trained as long on the true equations, and on the very scenarios
of the test. Both run in a NumPy loop on that plant, for 500 pairs of set points. The offset is the largest error from
3,500 to 4,000 s, without noise, under an unmeasured inflow that neither was trained with.
"""

import argparse
import contextlib
import runpy
import sys
import tempfile

import numpy as np

import tfrl
from benchmarks.control import four_tanks as tanks
from benchmarks.control.tanks_loop import stepping, tanks_loop
from benchmarks.store import ROOT, listed, record
from tfrl.math.seeds import random_rows


def on_one_plant(count, seed):
    """Scenarios that start at rest, and differ only in their set points."""
    start, first, second = np.random.default_rng(seed).uniform(10, 15, (3, count, 2))
    plant = {"outlets": np.tile(tanks.OUTLETS, [count, 1]), "valves": np.tile(tanks.VALVES, [count, 1])}
    u0, x0 = tanks.at_rest(start, *plant.values(), 0)
    return plant | {"x0": x0, "u0": u0, "inflow": 0 * u0, "first": first, "second": second}


def from_data(seed):
    sys.argv[1:], own_words = ["--seed", str(seed)], sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        agent = runpy.run_path(str(ROOT / "examples/control/identify_tanks.py"))["agent"]
    sys.argv[1:] = own_words
    return agent.policy


def from_the_truth(seed):
    pool = {name: np.float32(values) for name, values in on_one_plant(10_000, 0).items()}

    def scenarios(count, seed):
        p = random_rows(pool, count, seed)
        return p.pop("x0"), p.pop("u0"), p

    agent = tfrl.PPG(tanks_loop().replace(scenarios=scenarios), seed=seed)
    agent.learn(1_000)
    return agent.policy


def scores(policy):
    plants = on_one_plant(500, 7)
    cost, _ = tanks.play(stepping(policy, 500), plants)
    _, errors = tanks.play(stepping(policy, 500), plants | {"inflow": 1.0}, horizon=4000.0, noise=0.0)
    return cost.mean(), np.abs(errors[-100:]).max()


JOBS = {"data": ("The identified model", from_data), "truth": ("The true equations", from_the_truth)}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", default=list(JOBS))
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
flags = parser.parse_args()
for name, train in map(JOBS.get, flags.jobs):
    costs, offsets = zip(*(scores(train(seed)) for seed in flags.seeds), strict=True)
    figures = {"Seeds": listed(flags.seeds), "Cost": listed(costs, ".1f"), "Offset, cm": listed(offsets, ".1g")}
    record("data_to_control", {"Trained on": name}, figures)
