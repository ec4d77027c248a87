"""Your own Keras network: a convolution over the last four observations of CartPole."""

import argparse

import gymnasium
import keras

import tfrl


def make_env():
    return gymnasium.wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 4)


def make_network():
    """Called once for the actor and once for the critic. It gets normalised frames, [batch, 4, 4]."""
    return keras.Sequential([keras.layers.Conv1D(16, 2, activation="tanh"), keras.layers.Flatten()])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=60_000)
with tfrl.TRPO(make_env, tfrl.TRPOConfig(hidden_sizes=(32,)), network=make_network) as agent:
    agent.learn(parser.parse_args().steps)
print(tfrl.evaluate(agent.policy, make_env, episodes=10, seed=0))
