"""Two robots learn to stand on two switches at once. Each sees only where it is itself, so they must take roles."""

import argparse

import gymnasium
import numpy as np
from gymnasium import spaces

import tfrl

REACH = 3


class Switches(gymnasium.Env):
    """A corridor with a switch at each end. Each robot goes left, stays, or goes right."""

    observation_space = spaces.Tuple([spaces.Box(-REACH, REACH, (1,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(3, start=-1)] * 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = self.np_random.integers(-1, 2, size=2)
        self.time = 0
        return self._observe(), {}

    def step(self, action):
        self.places = np.clip(self.places + action, -REACH, REACH)
        self.time += 1
        pressed = sorted(self.places) == [-REACH, REACH]
        rewards = [0.5 * pressed, 0.5 * pressed]
        return self._observe(), rewards, pressed, self.time == 20, {}

    def _observe(self):
        return tuple(np.float32([place]) for place in self.places)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    flags = parser.parse_args()

    agent = tfrl.TRPO(Switches)
    agent.learn(flags.steps)
    print(tfrl.evaluate(agent.policy, Switches))
    for robot in range(2):
        move = agent.policy.act(np.float32([0]), player=robot, deterministic=True)
        print(f"From the middle, robot {robot} moves by {move}.")


if __name__ == "__main__":
    main()
