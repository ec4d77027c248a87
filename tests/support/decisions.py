"""Small tasks as tables of decisions, whose values can be worked out by hand."""

import numpy as np
from gymnasium import spaces

import tfrl

DAYS = 4


def chain_table(episodes, seed):
    """Four steps among six places. Action 1 earns 1 with a chance of 0.7, and 0 with 0.3. Action 2 is never taken."""
    generator = np.random.default_rng(seed)
    rows = episodes * DAYS
    action = (generator.random(rows) < 0.4).astype(int)
    day = np.tile(np.arange(DAYS), episodes)
    return {
        "episode": np.repeat(np.arange(episodes), DAYS),
        "day": day,
        "place": 6 * day + generator.integers(6, size=rows),
        "action": action,
        "reward": 1.0 * (generator.random(rows) < 0.3 + 0.4 * action),
    }


def chain_log(table, **arguments):
    named = {"observation_space": spaces.Discrete(6 * DAYS), "action_space": spaces.Discrete(3), **arguments}
    return tfrl.from_table(
        table,
        episode="episode",
        time="day",
        observation="place",
        action="action",
        reward="reward",
        terminated=True,
        **named,
    )


def tank_table(episodes, seed, policy=None, days=10):
    """A level that halves, rises by the action, and is disturbed. The reward is minus its distance from 2."""
    generator = np.random.default_rng(seed)
    level = generator.normal(size=episodes)
    rows = []
    for day in range(days):
        action = generator.integers(3, size=episodes) if policy is None else policy(level)
        reward = -np.abs(level - 2)
        rows.append([np.arange(episodes), np.full(episodes, day), level, action, reward])
        level = level / 2 + action + 0.3 * generator.normal(size=episodes)
    return dict(zip(["episode", "day", "level", "action", "reward"], np.hstack(rows), strict=True))


def tank_log(table, **arguments):
    return tfrl.from_table(
        table, episode="episode", time="day", observation=["level"], action="action", reward="reward", **arguments
    )
