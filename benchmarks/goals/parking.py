"""Parking

BDQ with its defaults on highway-env's parking-v0. The final policy plays 100 episodes, and succeeds in those that end
in the slot. Most of a step's time goes into the tables of pandas from which the task reads its observation, so
training reads the same numbers without them. Scoring uses the task as it is.
"""

import argparse
import functools
from unittest import mock

import numpy as np
from highway_env.envs.common.observation import KinematicsGoalObservation

import tfrl
from benchmarks.harness import column
from benchmarks.store import kept, listed, record

TASK = "highway_env:parking-v0"


def observe_quickly(self):
    def features(thing):
        values = thing.to_dict()
        return np.array([values[name] for name in self.features]) / self.scales

    car = features(self.observer_vehicle)
    return {"observation": car, "achieved_goal": car.copy(), "desired_goal": features(self.observer_vehicle.goal)}


def one_run(steps, seed):
    with mock.patch.object(KinematicsGoalObservation, "observe", observe_quickly), tfrl.BDQ(TASK, seed=seed) as agent:
        agent.learn(steps)
    result = tfrl.evaluate(agent.policy, TASK, episodes=100, seed=500, info_keys=["is_success"])
    return {"success": float(result.info["is_success"].mean()), "return": float(result.mean)}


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
    }
    record("parking", {"Steps": f"{flags.steps:,}"}, figures)
