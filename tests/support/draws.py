"""Tasks on which drawn and greedy actions score differently, or short episodes differently from long ones."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl


class Corridor(gymnasium.Env):
    """Three cells that look alike, with the moves swapped in the second (Sutton and Barto, example 13.1).

    Either action alone loops without end, since there is no time limit. Drawn evenly, they take 12 steps.
    """

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.taken = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.taken += 1
        self.cell = max(self.cell + (1 if (action == 1) != (self.cell == 1) else -1), 0)
        return np.ones(1, np.float32), -1.0, self.cell == 3, False, {}


class CompiledCorridor(tfrl.envs.CompiledEnv):
    observation_space = Corridor.observation_space
    action_space = Corridor.action_space

    def reset(self, count, seed):
        return tf.zeros([count], tf.int32)

    def observe(self, cell):
        return tf.ones([cell.shape[0], 1])

    def step(self, cell, action, seed):
        cell = tf.maximum(cell + tf.where(tf.not_equal(action == 1, cell == 1), 1, -1), 0)
        return tfrl.envs.Step(cell, -tf.ones(cell.shape), cell == 3)

    def info(self, cell):
        return {"cost": 2 * tf.ones(cell.shape), "cell": cell}


class Lottery(gymnasium.Env):
    """One episode in four succeeds at once, and the others time out late. Each step but the last costs 2."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, patience=40):
        self.patience = patience

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wins = bool(self.np_random.random() < 0.25)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        late = self.count == self.patience
        info = {"is_success": self.wins, "cost": 0 if self.wins or late else 2}
        return np.zeros(1, np.float32), float(self.wins), self.wins, late, info
