"""Trains BDQ on Gymnasium's Pendulum, with the torque cut into bins, and plays the exported policy."""

import argparse
from pathlib import Path

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=30_000)
parser.add_argument("--out", type=Path, default=Path("runs/bdq_pendulum"), help="for the run and the export")
flags = parser.parse_args()

with tfrl.BDQ("Pendulum-v1", seed=0) as agent:
    agent.learn(flags.steps, run_dir=flags.out / "run")
    agent.policy.export(flags.out / "export")

policy = tfrl.load_policy(flags.out / "export")
print("Torque when hanging at rest:", policy.act([-1.0, 0.0, 0.0]))  # A torque, not the number of a bin.
print(tfrl.evaluate(policy, "Pendulum-v1", episodes=10, seed=0))
