"""Train TRPO on the compiled Pendulum, score it on Gymnasium's, and export it."""

import argparse

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200_000)
steps = parser.parse_args().steps

agent = tfrl.TRPO(tfrl.envs.Pendulum(), seed=0)
agent.learn(steps, run_dir="runs/trpo-pendulum")
print(tfrl.evaluate(agent.policy, "Pendulum-v1", episodes=20, seed=0))
agent.policy.export("exports/trpo-pendulum")
