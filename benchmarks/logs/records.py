"""Two tasks that are known only by a table of past decisions, and the true values of policies on them.

Sepsis is ICU-Sepsis (Choudhary et al. 2024), from the package icu-sepsis. A policy here maps a batch to a batch.
"""

import importlib.metadata
from typing import ClassVar

import numpy as np
from gymnasium import spaces


class Sepsis:
    """713 states of a patient and 25 treatments. Survival earns 1. The log's decisions are the clinicians'."""

    LIVING = 713
    SURVIVAL = 714
    columns: ClassVar = {"observation": "state", "action": "dose", "terminated": "ended"}
    spaces: ClassVar = {"observation_space": spaces.Discrete(716), "action_space": spaces.Discrete(25)}

    def __init__(self):
        path = importlib.metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
        with np.load(path) as arrays:
            self.moves = arrays["tx_mat"][: self.LIVING]
            self.start = arrays["d_0"]
            self.clinicians = arrays["expert_policy"][: self.LIVING]

    def table(self, episodes, seed):
        generator = np.random.default_rng(seed)
        stay = np.arange(episodes)
        state = generator.choice(len(self.start), episodes, p=self.start)
        hours = []
        while len(stay):
            dose = drawn(self.clinicians[state], generator)
            following = drawn(self.moves[state, dose], generator)
            ended = following >= self.LIVING
            rows = {"episode": stay, "time": np.full(len(stay), len(hours)), "state": state, "dose": dose}
            hours.append(rows | {"reward": 1.0 * (following == self.SURVIVAL), "ended": ended})
            stay = stay[~ended]
            state = following[~ended]
        return joined(hours)

    def value(self, policy):
        """The exact chance of survival."""
        states = np.arange(self.LIVING)
        moves = self.moves[states, policy(states)]
        values = np.linalg.solve(np.eye(self.LIVING) - moves[:, states], moves[:, self.SURVIVAL])
        return float(self.start[states] @ values)

    def action_values(self, sign):
        """Q of the best policy, or with a `sign` of -1 of the worst."""
        values = np.zeros(self.LIVING)
        for _ in range(150):
            q = self.moves[..., self.SURVIVAL] + self.moves[..., : self.LIVING] @ values
            values = sign * (sign * q).max(axis=1)
        return q


class Inventory:
    """Three products with lost sales and lead times of 2, 3 and 4 days, for 100 days. The reward is minus the cost.

    The observation is the stock, and the orders under way. An order is 0 to 10 cases of each. The log's decisions are
    those of a base-stock rule whose levels are poor, and on 30% of the days random.
    """

    DEMAND = np.array([40.0, 15.0, 120.0])
    PACK = np.array([10, 5, 30])
    LEAD = np.array([2, 3, 4])
    HOLDING = np.array([0.5, 2.0, 0.1])
    LOST = np.array([6.0, 20.0, 1.5])
    DAYS = 100
    PIPE = np.arange(4) < LEAD[:, None]
    columns: ClassVar = {"observation": [f"x{each}" for each in range(12)], "action": ["a0", "a1", "a2"]}
    spaces: ClassVar = {"action_space": spaces.MultiDiscrete([11, 11, 11])}

    def base_stock(self, cover):
        """The rule that orders up to `cover` times the mean demand until an order can be sold."""
        levels = cover * self.DEMAND * (self.LEAD + 1)

        def rule(observation):
            under_way = np.add.reduceat(observation, [3, 5, 8], axis=-1)
            orders = (levels - observation[..., :3] - under_way) / self.PACK
            return np.clip(np.round(orders), 0, 10).astype(int)

        return rule

    def table(self, episodes, seed, cover=0.7):
        generator = np.random.default_rng([seed, 1])
        rule = self.base_stock(cover)

        def noisy_rule(observation):
            is_random = generator.random([episodes, 1]) < 0.3
            return np.where(is_random, generator.integers(11, size=[episodes, 3]), rule(observation))

        return self.play(noisy_rule, episodes, seed)

    def value(self, policy):
        """The mean return of 1,000 episodes."""
        return float(self.play(policy, 1_000, seed=1_000)["reward"].sum() / 1_000)

    def play(self, policy, episodes, seed):
        generator = np.random.default_rng(seed)
        stock = np.tile(2 * self.DEMAND, [episodes, 1])
        pipe = np.tile(self.PIPE * self.DEMAND[:, None], [episodes, 1, 1])
        days = []
        for day in range(self.DAYS):
            observation = np.hstack([stock, pipe[:, self.PIPE]]).astype(np.float32)
            action = policy(observation)
            stock = np.minimum(stock + pipe[..., 0], 30 * self.DEMAND)
            pipe = np.pad(pipe[..., 1:], [(0, 0), (0, 0), (0, 1)])
            pipe[:, [0, 1, 2], self.LEAD - 1] = action * self.PACK
            demand = generator.negative_binomial(self.DEMAND / 2, 1 / 3, [episodes, 3])
            lost = np.maximum(demand - stock, 0)
            stock = np.maximum(stock - demand, 0)
            reward = -(stock @ self.HOLDING + lost @ self.LOST)
            rows = {"episode": np.arange(episodes), "time": np.full(episodes, day), "reward": reward}
            rows.update(zip(self.columns["observation"], observation.T, strict=True))
            rows.update(zip(self.columns["action"], action.T, strict=True))
            days.append(rows)
        return joined(days)


#: The task and the episodes of each log that is learned from.
CASES = {"sepsis-30000": (Sepsis, 30_000), "sepsis-10000": (Sepsis, 10_000), "inventory-500": (Inventory, 500)}


def drawn(chances, generator):
    """A place in each row, by its chance."""
    cumulative = chances.cumsum(axis=1)
    return (cumulative < cumulative[:, -1:] * generator.random([len(chances), 1])).sum(axis=1)


def joined(parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def log_of(task, table):
    import tfrl

    return tfrl.from_table(table, episode="episode", time="time", reward="reward", **task.columns, **task.spaces)
