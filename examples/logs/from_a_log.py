"""Learns to swing up a pendulum from a log of random torques, and checks how well its steps can be modelled."""

import argparse

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=2_000, help="updates of the model, and of the policy")
parser.add_argument("--picture", default="from_a_log.png")
flags = parser.parse_args()

# Noise that lingers swings the pendulum higher than a new random torque at each step does.
log = tfrl.collect("Pendulum-v1", steps=3_000, seed=0, noise=tfrl.OrnsteinUhlenbeck([1], theta=0.2, sigma=1.0))

# If the errors on held-out episodes are large, the log is too short or its observations hide some of the state.
errors = tfrl.problems.LearnedProblem(log, step=0.05).fit(flags.steps)
print(errors)
errors.plot(flags.picture)

agent = tfrl.ModelBasedPPG("Pendulum-v1", seed=0)
agent.preload(log)
agent.learn_offline(flags.steps)
print(f"After {agent.steps} steps of its own: {tfrl.evaluate(agent.policy, 'Pendulum-v1', episodes=100)}")
