"""A task with arguments, for the command line: a home battery that buys power when it is cheap and sells it when dear.

docs/experiments.md trains, fine-tunes and tunes it by commands alone. Run as a program, it scores a simple rule.
"""

import gymnasium
import numpy as np


class Battery(gymnasium.Env):
    """A day in hours. It sees the time, the price and its charge, and chooses kilowatts. The reward is in cents."""

    def __init__(self, capacity=10.0, power=3.0, efficiency=0.9):
        self.capacity = capacity
        self.efficiency = efficiency
        self.observation_space = gymnasium.spaces.Box(np.zeros(3, "f"), np.float32([24, 100, capacity]))
        self.action_space = gymnasium.spaces.Box(-power, power, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0
        self.charge = 0.0
        return self._observe(), {}

    def step(self, action):
        stored = np.clip(float(action[0]), -self.charge, self.capacity - self.charge)
        reward = -self.price * stored
        if stored < 0:  # Some of what is sold is lost on the way.
            reward *= self.efficiency
        self.hour += 1
        self.charge += stored
        return self._observe(), reward, self.hour == 24, False, {}

    def _observe(self):
        morning_peak = 20 * np.exp(-((self.hour - 8) ** 2) / 4)
        evening_peak = 30 * np.exp(-((self.hour - 19) ** 2) / 6)
        self.price = 15 + (morning_peak + evening_peak) + self.np_random.uniform(-3, 3)
        return np.float32([self.hour, self.price, self.charge])


if __name__ == "__main__":
    env = Battery()
    total = 0.0
    for day in range(100):
        observation, _ = env.reset(seed=day)
        for _ in range(24):
            _, price, _ = observation
            kilowatts = 3 if price < 20 else -3
            observation, reward, *_ = env.step([kilowatts])
            total += reward
    print(f"Buying under 20 cents and selling above earns {total / 100:.0f} cents a day.")
