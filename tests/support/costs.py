"""Tasks with costs in their info."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl
from support.tasks import Lever


class Throttle(Lever):
    """The action 1 also burns `price` of fuel."""

    def __init__(self, price=1000.0):
        super().__init__()
        self.price = price

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"fuel": self.price * float(action), "time": 1.0}


class CompiledThrottle(tfrl.envs.CompiledEnv):
    """The same, but it shows nothing."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)
    max_episode_steps = 4

    def __init__(self, price=1000.0):
        self.price = price

    def reset(self, count, seed):
        return tf.zeros([count, 1])

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        return tfrl.envs.Step(state, tf.cast(action, tf.float32), action < 0)

    def step_info(self, before, action, after):
        return {"fuel": self.price * tf.cast(action, tf.float32), "time": tf.ones_like(action)}


class _Costly(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info | {"cost": float(action["amount"][0]), "time": 1}


def with_cost(make):
    """A shop whose cost is the first amount that is ordered."""
    return lambda: _Costly(make())
