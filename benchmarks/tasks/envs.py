"""Tasks as people write them: in other units, with hidden state, with mixed actions. No TensorFlow is needed here."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


def pendulum(low=None, high=None, scale=1.0, offset=0.0):
    """Pendulum-v1 with its action and its reward in other units."""
    env = gymnasium.make("Pendulum-v1")
    if low is not None:
        env = wrappers.RescaleAction(env, np.float32([low]), np.float32([high]))
    return wrappers.TransformReward(env, lambda reward: scale * reward + offset)


def without_velocity(name):
    """CartPole-v1 or Pendulum-v1, showing only positions."""
    env = gymnasium.make(name)
    shown = [0, 2] if name == "CartPole-v1" else [0, 1]
    space = spaces.Box(env.observation_space.low[shown], env.observation_space.high[shown])
    return wrappers.TransformObservation(env, lambda observation: observation[shown], space)


class Cue(gymnasium.Env):
    """Shows one of three cues once. Then only waiting is legal, until 20 steps later naming the cue pays 1."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)
    delay = 20

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(3))
        self.time = 0
        return np.eye(4, dtype=np.float32)[self.cue], {"action_mask": np.int8([0, 0, 0, 1])}

    def step(self, action):
        asked = self.time == self.delay
        assert (action < 3) == asked, "The action was masked."
        self.time += 1
        asks = self.time == self.delay
        info = {"action_mask": np.int8([asks, asks, asks, not asks]), "is_success": action == self.cue}
        return np.float32([0, 0, 0, asks]), float(action == self.cue), asked, False, info


class Plant(gymnasium.Env):
    """Meets a demand of 100 to 400 kW with one of three machines, for ten steps. The best return is 10.

    A step pays 1 for the machine whose range holds the demand, or else 0.5, less 1 for every 300 kW that it is off by.
    """

    observation_space = spaces.Box(100, 400, (1,))
    action_space = spaces.Dict(machine=spaces.Discrete(3), power=spaces.Box(0, 500, (1,)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._demand(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        fits = action["machine"] == (self.demand - 100) // 100
        reward = (1.0 if fits else 0.5) - abs(action["power"][0] - self.demand) / 300
        self.time += 1
        return self._demand(), reward, self.time == 10, False, {}

    def _demand(self):
        self.demand = self.np_random.uniform(100, 400)
        return np.float32([self.demand])


TASKS = {
    "plain": pendulum,
    "large-action": functools.partial(pendulum, 1000, 5000),
    "small-action": functools.partial(pendulum, -0.001, 0.001),
    "large-reward": functools.partial(pendulum, scale=1e4),
    "small-reward": functools.partial(pendulum, scale=1e-4),
    "offset-reward": functools.partial(pendulum, offset=1000.0),
    "cartpole-no-velocity": functools.partial(without_velocity, "CartPole-v1"),
    "pendulum-no-velocity": functools.partial(without_velocity, "Pendulum-v1"),
    "cue": Cue,
    "plant": Plant,
}
