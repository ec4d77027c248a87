"""Your own Gymnasium environment, with Dict observations and action masks: walk to a goal on a grid."""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

SIDE = 5
MOVES = np.array([[0, 1], [0, -1], [1, 0], [-1, 0]])


class Grid(gymnasium.Env):
    action_space = spaces.Discrete(len(MOVES))
    observation_space = spaces.Dict(
        position=spaces.MultiDiscrete([SIDE, SIDE]),
        to_goal=spaces.Box(-SIDE, SIDE, (2,)),
        action_mask=spaces.MultiBinary(len(MOVES)),  # This key holds the legal actions, and is no feature.
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.integers(SIDE, size=(2, 2))
        return self.observe(), {}

    def step(self, action):
        self.position = self.position + MOVES[action]
        arrived = np.array_equal(self.position, self.goal)
        return self.observe(), -1.0, arrived, False, {}

    def observe(self):
        targets = self.position + MOVES
        inside = ((targets >= 0) & (targets < SIDE)).all(axis=1)
        return {
            "position": self.position,
            "to_goal": np.float32(self.goal - self.position),
            "action_mask": np.int8(inside),
        }


def make_grid():
    return gymnasium.wrappers.TimeLimit(Grid(), max_episode_steps=30)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60_000)
    with tfrl.TRPO(make_grid) as agent:
        agent.learn(parser.parse_args().steps)
    print(tfrl.evaluate(agent.policy, make_grid, episodes=100, seed=0))
