"""A choice and an amount in one action, in real units, with a mask and a measure of the task's own."""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

PRICES = np.array([0.10, 0.20, 0.35])  # of a kilowatt-hour from the sun, from gas and from the grid
SHORTFALL_PRICE = 1.0


class Heating(gymnasium.Env):
    """Each hour of a day, meets a demand from one source. The sun is there only from 8 to 18 o'clock."""

    observation_space = spaces.Dict(demand=spaces.Box(100, 400), hour=spaces.Box(0, 24))
    action_space = spaces.Dict(source=spaces.Discrete(3), kilowatts=spaces.Box(0, 500))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0
        self.shortfall = 0.0
        return self.observe()

    def step(self, action):
        (power,) = action["kilowatts"]
        short = max(self.demand - power, 0)
        cost = PRICES[action["source"]] * power + SHORTFALL_PRICE * short
        self.shortfall += short
        self.hour += 1
        observation, info = self.observe()
        return observation, -cost, self.hour == 24, False, info

    def observe(self):
        self.demand = self.np_random.uniform(100, 400)
        observation = {"demand": np.float32([self.demand]), "hour": np.float32([self.hour])}
        # The mask covers the discrete parts of the action: here, the three sources.
        return observation, {"action_mask": [8 <= self.hour < 18, True, True], "shortfall": self.shortfall}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150_000)
    with tfrl.TRPO(Heating, tfrl.TRPOConfig(discount=0.5, info_keys=("shortfall",))) as agent:
        agent.learn(parser.parse_args().steps)
    result = tfrl.evaluate(agent.policy, Heating, info_keys=["shortfall"])
    print(f"A day costs {-result.mean:.0f} (at best about 950), and lacks {result.info['shortfall'].mean():.0f} kWh.")
    at_noon = agent.policy.act({"demand": [300], "hour": [12]}, action_mask=[True, True, True])
    print("At noon, for 300 kW:", at_noon)
