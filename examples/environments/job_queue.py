"""TRPO learns in which order one machine should do its jobs, however many are waiting."""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl


class Jobs(gymnasium.Env):
    """Each waiting job costs its weight for each unit of time, so the return is minus the weighted completion time."""

    def __init__(self, fewest=5, most=20, limit=50):
        job = spaces.Box(0.1, 1.0, (2,))  # Its weight and its duration.
        self.observation_space = spaces.Dict(jobs=spaces.Sequence(job, stack=True))
        self.action_space = tfrl.envs.Pick("jobs", most=limit)
        self.sizes = range(fewest, most + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.choice(self.sizes)
        self.jobs = self.np_random.uniform(0.1, 1.0, (count, 2)).astype(np.float32)
        return {"jobs": self.jobs}, {}

    def step(self, action):
        weights, durations = self.jobs.T
        cost = float(durations[action] * weights.sum())
        self.jobs = np.delete(self.jobs, action, axis=0)
        return {"jobs": self.jobs}, -cost, len(self.jobs) == 0, False, {}


def smiths_rule(observation):
    """The job with the most weight for its duration goes first, which is optimal (Smith 1956)."""
    weights, durations = observation["jobs"].T
    return np.argmax(weights / durations)


def excess_cost(policy, task, episodes=20):
    """In percent of the least possible cost, on the same jobs."""
    learned = tfrl.evaluate(policy, task, episodes=episodes)
    best = tfrl.evaluate(smiths_rule, task, episodes=episodes)
    return 100 * (learned.mean / best.mean - 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    agent = tfrl.TRPO(Jobs)
    agent.learn(parser.parse_args().steps)
    print(f"With 5 to 20 jobs, it costs {excess_cost(agent.policy, Jobs()):.1f}% more than the best order.")
    print(f"With 50, which it has never met, {excess_cost(agent.policy, Jobs(50, 50)):.1f}% more.")
