"""Bit flipping, and the time to learn it, for tfrl and its peer alike. Nothing here needs TensorFlow."""

import time

import gymnasium
import numpy as np
from gymnasium import spaces

BITS = 15
SUCCESS = 0.95
CHECK_STEPS = 2_048
EPISODES = 500


class BitFlipping(gymnasium.Env):
    """That of Andrychowicz et al. (2017): the start and the goal are both random."""

    observation_space = spaces.Dict(achieved_goal=spaces.MultiBinary(BITS), desired_goal=spaces.MultiBinary(BITS))
    action_space = spaces.Discrete(BITS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, BITS), dtype=np.int8)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.time += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self.observe(), reward, reward == 0, self.time == BITS, {}

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0


def success_rate(act, seed):
    """Of a greedy policy, which takes a batch, on new goals."""
    bits, goals = np.random.default_rng(seed).integers(2, size=(2, EPISODES, BITS), dtype=np.int8)
    succeeded = np.zeros(EPISODES, bool)
    for _ in range(BITS):
        bits[np.arange(EPISODES), act({"achieved_goal": bits, "desired_goal": goals})] ^= 1
        succeeded |= (bits == goals).all(axis=1)
    return float(succeeded.mean())


def time_to_success(make_agent, learn, act, budget):
    """Trains until a check passes or `budget` CPU seconds are spent. The last policy is scored anew, on other goals."""
    started = time.process_time()
    agent = make_agent()
    seconds = time.process_time() - started
    steps = 0
    reached = False
    while not reached and seconds < budget:
        steps += CHECK_STEPS
        started = time.process_time()
        learn(agent, steps)
        seconds += time.process_time() - started
        reached = success_rate(lambda seen: act(agent, seen), seed=steps) >= SUCCESS
    final = success_rate(lambda seen: act(agent, seen), seed=0)
    return {"reached": reached, "steps": steps, "seconds": round(seconds), "success": final}
