"""BDQ sets twelve dials at once. That is over a billion joint actions, but only 72 outputs of the network."""

import argparse

import gymnasium
import numpy as np

import tfrl


class Dials(gymnasium.Env):
    """Each dial should be set to the mark that is shown for it. The one reward is the share that are."""

    def __init__(self):
        self.action_space = self.observation_space = gymnasium.spaces.MultiDiscrete([4, 6, 8] * 4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.marks = self.np_random.integers(self.observation_space.nvec)
        return self.marks, {}

    def step(self, action):
        return self.marks, np.mean(action == self.marks), True, False, {}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=60_000)
flags = parser.parse_args()

config = tfrl.BDQConfig(
    trunk_sizes=(128,),
    head_sizes=(),
    learning_rate=1e-3,
    updates_per_step=0.1,
    exploration=tfrl.bdq.EpsilonGreedy(end=0.3),
)
with tfrl.BDQ(Dials, config, seed=0) as agent:
    agent.learn(flags.steps)
share = tfrl.evaluate(agent.policy, Dials, episodes=200, seed=0).mean
print(f"Dials set right: {share:.0%} (by chance: 18%)")
