"""BDQ learns to turn any string of bits into any other, though random play almost never earns a reward."""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl


class BitFlipping(gymnasium.Env):
    """Each step flips one bit, and costs 1 unless it completes the goal (Andrychowicz et al. 2017)."""

    def __init__(self, size=15):
        bits = spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = spaces.Discrete(size)
        self.size = size

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        terminated = bool(self.compute_terminated(self.bits, self.goal, {}))
        return self.observe(), reward, terminated, self.time == self.size, {"is_success": terminated}

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30_000)
    agent = tfrl.BDQ(BitFlipping)
    agent.learn(parser.parse_args().steps)
    evaluation = tfrl.evaluate(agent.policy, BitFlipping, episodes=100, info_keys=["is_success"])
    print(f"It reaches {np.mean(evaluation.info['is_success']):.0%} of new goals.")
