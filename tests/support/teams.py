"""Small teams, whose environments check every action that they are given."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

BOX = spaces.Box(-1, 1, (2,))
MASKED = spaces.Dict({"observation": BOX, "action_mask": spaces.MultiBinary(3)})
FAR = spaces.Box(999, 1001, (3,))


class Crew(ParallelEnv):
    """Four steps, with a reward of 1 for each member that acts. The last of them is cut short by a time limit.

    Args:
        members: By name, the observation space, the action space, and the range of the steps at which it acts.
    """

    def __init__(self, members):
        self.members = members
        self.possible_agents = list(members)

    def observation_space(self, agent):
        return self.members[agent][0]

    def action_space(self, agent):
        return self.members[agent][1]

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        self.time = 0
        self.agents = self._acting()
        return {agent: self._see(agent) for agent in self.agents}, {"common": {}}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action)
            if self.observation_space(agent) is MASKED:
                assert action != self.time % 3
        self.time += 1
        self.agents = self._acting()
        cut = dict.fromkeys(actions, self.time == 4)
        left = {agent: agent not in self.agents and not cut[agent] for agent in actions}
        observations = {agent: self._see(agent) for agent in self.members if agent in self.agents or cut.get(agent)}
        rewards = dict.fromkeys(actions, 1.0) | {"common": 100.0}
        return observations, rewards, left, cut, {agent: {"cost": 0.5} for agent in actions}

    def _acting(self):
        return [agent for agent, (_, _, steps) in self.members.items() if self.time in steps]

    def _see(self, agent):
        space = self.observation_space(agent)
        box = BOX if space is MASKED else space
        values = self.generator.uniform(box.low, box.high).astype(np.float32)
        if space is MASKED:
            return {"observation": values, "action_mask": (np.arange(3) != self.time % 3).astype(np.int8)}
        return values


def alike():
    return Crew({"a": (MASKED, spaces.Discrete(3), range(4)), "b": (MASKED, spaces.Discrete(3), range(2))})


def unlike():
    """One leaves early, one joins late, and the members of the first group are not neighbours."""
    return Crew(
        {
            "a": (MASKED, spaces.Discrete(3), range(4)),
            "b": (FAR, spaces.Box(2, 3, (2,)), range(2)),
            "c": (MASKED, spaces.Discrete(3), range(1, 4)),
            "d": (BOX, spaces.Discrete(2, start=5), range(4)),
        }
    )


class Roles(gymnasium.Env):
    """Two members see the same, and are paid if the first chooses 0 and the second 1. `second` scales its reward."""

    observation_space = spaces.Tuple([BOX, BOX])
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(2)])

    def __init__(self, second=1.0):
        self.second = second

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return (np.zeros(2, np.float32),) * 2, {}

    def step(self, action):
        paid = float(tuple(action) == (0, 1))
        return (np.zeros(2, np.float32),) * 2, [paid, self.second * paid], True, False, {}
