"""Three products, lost sales, and lead times of 2, 3 and 4 days, in units and euros."""

import gymnasium
import numpy as np
from gymnasium import spaces

DEMAND = np.array([40.0, 15.0, 120.0])  # mean units a day; negative binomial, with a variance of three times the mean
PACK = np.array([10, 5, 30])  # units in a case; an order is 0 to 10 cases
LEAD = np.array([2, 3, 4])  # days
HOLD = np.array([0.5, 2.0, 0.1])  # euros a unit and night
LOST = np.array([6.0, 20.0, 1.5])  # euros a lost sale
ROOM = 30 * DEMAND  # what does not fit is thrown away
DAYS = 100
UNDER_WAY = np.arange(4)[None] < LEAD[:, None]


class Inventory(gymnasium.Env):
    """Shows the stock on hand (3) and the orders under way (2 + 3 + 4). The reward is minus the day's cost."""

    observation_space = spaces.Box(0, np.inf, (12,), np.float32)
    action_space = spaces.MultiDiscrete([11, 11, 11])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = 2 * DEMAND
        self.orders = UNDER_WAY * DEMAND[:, None]
        self.day = 0
        self.demands = self.np_random.negative_binomial(DEMAND / 2, 1 / 3, (DAYS, 3))
        return self._observe(), {}

    def step(self, action):
        stock = np.minimum(self.stock + self.orders[:, 0], ROOM)
        self.orders[:, :-1] = self.orders[:, 1:]
        self.orders[:, -1] = 0
        self.orders[[0, 1, 2], LEAD - 1] = np.asarray(action) * PACK

        demand = self.demands[self.day]
        lost = np.maximum(demand - stock, 0)
        self.stock = np.maximum(stock - demand, 0)
        self.day += 1
        cost = HOLD @ self.stock + LOST @ lost
        return self._observe(), -float(cost), False, self.day == DAYS, {"cost": float(lost.sum())}

    def _observe(self):
        return np.concatenate([self.stock, self.orders[UNDER_WAY]]).astype(np.float32)
