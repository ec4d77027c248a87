"""An environment with one legal action at a time, in each convention for masks."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Turns(gymnasium.Env):
    """At step t, only the action t % 3 is legal, and it pays 1. The time limit is 4 steps."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Box(0, 4, (1,), np.float32)

    def __init__(self):
        self.metadata = {}  # A vector environment writes its mode here.

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.show()

    def step(self, action):
        reward = float(self.legal()[action])
        self.time += 1
        observation, info = self.show()
        return observation, reward, False, self.time == 4, info

    def legal(self):
        return np.arange(3) == self.time % 3

    def show(self):
        return np.float32([self.time]), {}


class TurnsByMethod(Turns):
    def action_masks(self):
        return self.legal().tolist()
