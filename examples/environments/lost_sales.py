"""A shop keeps its stock as low as it can, while it loses no more than six sales a month. No penalty is tuned."""

import argparse

import gymnasium
import numpy as np

import tfrl

DAYS = 30
LIMIT = 6.0


class Shop(gymnasium.Env):
    """What is ordered in the morning arrives at night. Each unit left at closing time costs a euro."""

    observation_space = gymnasium.spaces.Box(0, 40, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 10
        self.day = 0
        return np.float32([self.stock]), {}

    def step(self, order):
        demand = self.np_random.poisson(5)
        lost = max(demand - self.stock, 0)
        left = max(self.stock - demand, 0)
        self.stock = min(left + order, 40)
        self.day += 1
        return np.float32([self.stock]), -float(left), False, self.day == DAYS, {"lost": lost}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300_000)
    agent = tfrl.TRPO(Shop, tfrl.TRPOConfig(cost_limits={"lost": LIMIT}))
    agent.learn(parser.parse_args().steps)
    result = tfrl.evaluate(agent.policy, Shop, episodes=200, info_keys=["lost"])
    lost = result.totals["lost"].mean()
    print(f"A month costs {-result.mean:.0f} euros, and loses {lost:.1f} sales. The limit is {LIMIT:g}.")
