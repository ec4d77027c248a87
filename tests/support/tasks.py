"""Small environments with known behaviour."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Counts from 0 to 4, with a reward of 1 a step. `twist(step number, result)` may change what a step returns."""

    observation_space = spaces.Box(0, 4, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, twist=None, truncates=False):
        self.twist, self.truncates, self.taken, self.closed = twist, truncates, 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count, self.taken = self.count + 1, self.taken + 1
        ended = self.count == 4
        result = [np.float32([self.count]), 1.0, ended and not self.truncates, ended and self.truncates, {}]
        return tuple(self.twist(self.taken, result) or result if self.twist else result)

    def close(self):
        self.closed = True


def at_step(number, index, value):
    """A twist for `Counter` that replaces one part of one step's result."""

    def twist(taken, result):
        if taken == number:
            result[index] = value

    return twist


class Sampler(gymnasium.Env):
    """Shows random observations, and insists on valid actions. `mask` goes into each info."""

    def __init__(self, observation_space, action_space, mask=None, reward=lambda action: 0.0):
        self.observation_space, self.action_space = observation_space, action_space
        self.info, self.reward, self.actions = {} if mask is None else {"action_mask": mask}, reward, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.count = 0
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.count += 1
        return self.observation_space.sample(), self.reward(action), False, self.count == 5, self.info


class Lever(gymnasium.Env):
    """Pays `gain` for the action 1, in episodes of four steps."""

    observation_space, action_space = spaces.Box(0, 4, (1,), np.float32), spaces.Discrete(2)

    def __init__(self, gain=1.0):
        self.gain, self.count, self.made_at = gain, 0, time.time_ns()

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), self.gain * float(action), self.count == 4, False, {}


def stacked_frames():
    """12 frames of 20 by 10 pixels."""
    return gymnasium.wrappers.FrameStackObservation(
        Sampler(spaces.Box(0, 255, (20, 10), np.uint8), spaces.Discrete(2)), 12
    )


def small_convolution():
    import keras  # Worker processes import this module, and have no need of it.

    return keras.Sequential([keras.layers.Conv2D(2, 3), keras.layers.GlobalAveragePooling2D()])


#: Its keys are not in sorted order, and its Boxes lie between its discrete parts.
ORDER = spaces.Dict(
    mode=spaces.Discrete(3, start=1),
    amount=spaces.Box(15, 25, (2,)),
    extras=spaces.Tuple([spaces.MultiBinary(1), spaces.Box(0, 9, (), np.int64), spaces.MultiDiscrete([2, 2])]),
)
#: Rules out the mode 1, a bit of 0, and a last entry of 0.
ORDER_MASK = [0, 1, 1, 0, 1, 1, 1, 0, 1]


def obeys_order_mask(action):
    return ORDER.contains(action) and action["mode"] > 1 and action["extras"][0][0] == action["extras"][2][1] == 1


class Shop(gymnasium.Env):
    """Takes masked orders for three steps, up to a time limit. It observes the time, and the last mode."""

    observation_space, action_space = spaces.Box(0, 4, (2,), np.float32), ORDER

    def __init__(self, mask=ORDER_MASK):
        self.info = {"action_mask": mask}

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.zeros(2, np.float32), self.info | {"count": -1}

    def step(self, action):
        assert obeys_order_mask(action), action
        self.count += 1
        info = self.info | {"count": self.count, "is_success": np.True_}
        reward = float(action["mode"] + action["amount"][0])
        return np.float32([self.count, action["mode"]]), reward, False, self.count == 3, info
