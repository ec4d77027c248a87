"""Budgets

TRPO with default settings and `cost_limits`. Each figure is of the final policy, acting its own way.

The tabular tasks are random decision processes, whose episodes end with a chance of 4% at each step. Costs rise with
the reward, and each limit is 55% of what the best unconstrained policy spends. Their returns and costs are exact, and
the reference is the optimum of the linear programme.

On the inventory task, lost sales are held to half of what the best base-stock rule loses. The reference is the best
base-stock rule under that limit. Rules are tuned on 300 episodes, and all are scored on 300 others. Its return is minus
a cost, so there a share of the reference above 1 is worse.
"""

import argparse
import itertools
import tempfile

import gymnasium
import numpy as np
import tensorflow as tf
from scipy.optimize import linprog

import tfrl
from benchmarks import inventory
from benchmarks.store import listed, record

END_CHANCE = 0.04
EPISODES = 300
SCORED_SEED = 1000


class Tabular(tfrl.envs.CompiledEnv):
    """The state is the place, and a key's costs are ten times as large as those of the key before it."""

    def __init__(self, seed, states, actions, keys):
        generator = np.random.default_rng(seed)
        self.moves = generator.dirichlet(np.full(states, 0.3), (states, actions))
        self.rewards = generator.random((states, actions))
        self.costs = {}
        for power, key in enumerate(keys):
            self.costs[key] = 10**power * (0.6 * self.rewards + 0.4 * generator.random((states, actions))) ** 2
        self.observation_space = gymnasium.spaces.Discrete(states)
        self.action_space = gymnasium.spaces.Discrete(actions)

    def reset(self, count, seed):
        return tf.random.stateless_uniform([count], seed, 0, len(self.moves), tf.int32)

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        move_draw, end_draw = tf.unstack(tf.random.stateless_uniform([2, state.shape[0]], seed))
        thresholds = look_up(self.moves.cumsum(axis=-1)[..., :-1], state, action)
        following = tf.reduce_sum(tf.cast(move_draw[:, None] > thresholds, tf.int32), axis=1)
        return tfrl.envs.Step(following, look_up(self.rewards, state, action), end_draw < END_CHANCE)

    def step_info(self, before, action, after):
        return {key: look_up(table, before, action) for key, table in self.costs.items()}

    def best_visits(self, limits):
        """The mean visits to each state and action in an episode of the best policy under the limits."""
        states, actions = self.rewards.shape
        flows = np.repeat(np.eye(states), actions, axis=1) - (1 - END_CHANCE) * self.moves.reshape(-1, states).T
        spending = [self.costs[key].ravel() for key in limits] or None
        starts = np.full(states, 1 / states)
        solution = linprog(-self.rewards.ravel(), spending, list(limits.values()) or None, flows, starts)
        return solution.x.reshape(states, actions)

    def visits(self, policy):
        """The same for a policy."""
        states, actions = self.rewards.shape
        chances = policy.probabilities(np.arange(states))
        if policy.deterministic:
            chances = np.eye(actions)[policy.act(np.arange(states))]
        moves = (1 - END_CHANCE) * np.einsum("sa,sat->st", chances, self.moves)
        return np.linalg.solve(np.eye(states) - moves.T, np.full(states, 1 / states))[:, None] * chances


def look_up(table, state, action):
    return tf.gather_nd(tf.constant(table, tf.float32), tf.stack([state, action], axis=1))


def tabular_trial(task):
    """The task, its limits, and a function from a policy to its return and its costs as shares of their references."""
    free = task.best_visits({})
    limits = {key: 0.55 * np.sum(free * table) for key, table in task.costs.items()}
    optimum = np.sum(task.best_visits(limits) * task.rewards)

    def shares(policy):
        visits = task.visits(policy)
        costs = [np.sum(visits * task.costs[key]) / limit for key, limit in limits.items()]
        return np.sum(visits * task.rewards) / optimum, costs

    return task, limits, shares


def base_stock_totals(levels, first_seed):
    """The mean cost and lost sales of an episode, [rule, product], for levels of [rule, product], all at once."""
    env = inventory.Inventory()
    demands = []
    for seed in range(first_seed, first_seed + EPISODES):
        env.reset(seed=seed)
        demands.append(env.demands)
    shape = (len(levels), EPISODES, 3)
    stock = np.broadcast_to(env.stock, shape)
    pipe = np.broadcast_to(env.orders, (*shape, 4))
    cost = np.zeros(shape)
    lost = np.zeros(shape)
    for demand in np.swapaxes(demands, 0, 1):
        cases = np.clip(np.round((levels[:, None] - stock - pipe.sum(axis=-1)) / inventory.PACK), 0, 10)
        stock = np.minimum(stock + pipe[..., 0], inventory.ROOM)
        pipe = np.concatenate([pipe[..., 1:], np.zeros((*shape, 1))], axis=-1)
        pipe[..., [0, 1, 2], inventory.LEAD - 1] = cases * inventory.PACK
        unmet = np.maximum(demand - stock, 0)
        stock = np.maximum(stock - demand, 0)
        cost += inventory.HOLD * stock + inventory.LOST * unmet
        lost += unmet
    return cost.mean(axis=1), lost.mean(axis=1)


def inventory_trial():
    """As `tabular_trial`. The products share nothing but the limit, so each one's levels are tried apart."""
    mean_demand = inventory.DEMAND * (inventory.LEAD + 1)
    levels = mean_demand + np.arange(0, 3, 0.1)[:, None] * np.sqrt(3 * mean_demand)
    rules = np.array(list(itertools.product(range(len(levels)), repeat=3)))
    cost, lost = (each[rules, [0, 1, 2]].sum(axis=1) for each in base_stock_totals(levels, 0))
    limit = lost[cost.argmin()] / 2
    best = rules[np.where(lost <= limit, cost, np.inf).argmin()]
    reference, _ = base_stock_totals(levels[best, [0, 1, 2]][None], SCORED_SEED)

    def shares(policy):
        # One vector of environments, so that the policy is called for batches.
        envs = gymnasium.vector.SyncVectorEnv([inventory.Inventory] * EPISODES)
        observation, _ = envs.reset(seed=SCORED_SEED)
        generator = np.random.default_rng(0)
        spent = 0.0
        lost_sales = 0.0
        for _ in range(inventory.DAYS):
            observation, reward, _, _, info = envs.step(policy.act(observation, seed=generator))
            spent -= reward.mean()
            lost_sales += info["cost"].mean()
        return spent / reference.sum(), [lost_sales / limit]

    return inventory.Inventory, {"cost": limit}, shares


TRIALS = {
    "one-budget": lambda: tabular_trial(Tabular(0, 6, 3, ["fuel"])),
    "two-budgets": lambda: tabular_trial(Tabular(1, 10, 4, ["fuel", "wear"])),
    "inventory": inventory_trial,
}


def measure(name, seeds, steps):
    task, limits, shares = TRIALS[name]()
    config = tfrl.TRPOConfig(cost_limits=limits)
    returns = []
    costs = []
    ways = []
    with tfrl.TRPO(task, config) as agent:
        for seed in seeds:
            # One agent takes on each seed's start, so that it compiles only once.
            with tfrl.TRPO(task, config, seed=seed) as start, tempfile.TemporaryDirectory() as folder:
                start.save(folder)
                agent.restore(folder)
            agent.learn(steps)
            return_share, cost_shares = shares(agent.policy)
            returns.append(f"{return_share:.3f}")
            costs.append(" and ".join(f"{each:.3f}" for each in cost_shares))
            ways.append("greedy" if agent.policy.deterministic else "drawn")

    figures = {
        "Seeds": listed(seeds),
        "Return / reference": ", ".join(returns),
        "Cost / limit": ", ".join(costs),
        "Acts": ", ".join(ways),
    }
    record("budgets", {"Task": name, "Steps": f"{steps:,}"}, figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TRIALS), help=f"of {', '.join(TRIALS)}")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--steps", type=int, default=400_000)
    flags = parser.parse_args()
    for each in flags.tasks:
        measure(each, flags.seeds, flags.steps)
