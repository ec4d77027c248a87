"""PPG swings a pendulum up, and exports the controller."""

import argparse

import numpy as np

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--export", default="exports/ppg_pendulum")
flags = parser.parse_args()

problem = tfrl.problems.Pendulum()
agent = tfrl.PPG(problem, seed=0)
agent.learn(flags.steps)
print(f"Mean cost: {-tfrl.evaluate(agent.policy, problem, episodes=100, seed=0).mean:.2f}")
agent.policy.export(flags.export)

trajectory, _ = tfrl.ppg.PolicyGradient(problem, agent.policy.model).solve([[0.5, 0.0]])
for time in [0, 0.25, 0.5, 1, 2, 5]:
    angle = np.degrees(trajectory(time)[0, 0]) % 360
    print(f"At {time:4} s the pendulum is {abs(angle - 180):5.1f} degrees from upright")
