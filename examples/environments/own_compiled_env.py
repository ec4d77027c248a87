"""Your own compiled environment: push a mass to the origin. It compiles into one XLA program with the agent."""

import argparse
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl


class State(NamedTuple):
    position: tf.Tensor  # [batch, 2]
    velocity: tf.Tensor  # [batch, 2]


class PointMass(tfrl.envs.CompiledEnv):
    observation_space = spaces.Box(-np.inf, np.inf, (4,))
    action_space = spaces.Box(-1, 1, (2,))
    max_episode_steps = 50

    def reset(self, count, seed):
        return State(tf.random.stateless_uniform([count, 2], seed, -1, 1), tf.zeros([count, 2]))

    def observe(self, state):
        return tf.concat([state.position, state.velocity], axis=1)

    def step(self, state, action, seed):
        velocity = state.velocity + 0.1 * action
        position = state.position + 0.1 * velocity
        distance = tf.norm(position, axis=1)
        return tfrl.envs.Step(State(position, velocity), reward=-distance, terminated=distance < 0.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000)
    tfrl.envs.check(PointMass())
    agent = tfrl.TRPO(PointMass())
    agent.learn(parser.parse_args().steps)
    print(tfrl.evaluate(agent.policy, PointMass(), episodes=100, seed=0))
