"""Tasks with goals, whose steps can be worked out by hand."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl

PIT = 0
CELLS = 40
STEPS = 8
#: No episode gets there.
FAR = CELLS - 1


def goal_space(part):
    return spaces.Dict(observation=part, achieved_goal=part, desired_goal=part)


class Corridor(gymnasium.Env):
    """A walk from cell 2, a cell to the left or right in each step. The pit costs 5, and ends the episode."""

    observation_space = goal_space(spaces.Box(0, CELLS, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, goals=(FAR,), ends=True):
        self.goals = goals
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = np.float32([2])
        self.goal = np.float32([self.np_random.choice(self.goals)])
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.cell = self.cell + np.float32(2 * action - 1)
        self.time += 1
        info = {"effort": int(action), "push": np.float32([action])}
        falls = bool(self.cell[0] == PIT)
        reward = float(self.compute_reward(self.cell, self.goal, info)) - 5 * falls
        return self.observe(), reward, falls or (self.ends and self.arrives()), self.time == STEPS, info

    def arrives(self):
        return bool(self.cell[0] == self.goal[0])

    def observe(self):
        return {"observation": self.cell, "achieved_goal": self.cell, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.abs(achieved_goal - desired_goal).sum(axis=-1) > 0).astype(float)


class CompiledCorridor(tfrl.envs.CompiledEnv):
    observation_space = Corridor.observation_space
    action_space = Corridor.action_space
    max_episode_steps = STEPS

    def reset(self, count, seed):
        return tf.fill([count, 1], 2.0)

    def observe(self, state):
        return {"observation": state, "achieved_goal": state, "desired_goal": tf.ones_like(state) * FAR}

    def step(self, state, action, seed):
        state += tf.cast(2 * action - 1, tf.float32)[:, None]
        falls = state[:, 0] == PIT
        reward = self.compute_reward(state, FAR, {}) - 5 * tf.cast(falls, tf.float32)
        return tfrl.envs.Step(state, reward, falls)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return tf.where(self.compute_terminated(achieved_goal, desired_goal, info), 0.0, -1.0)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return tf.reduce_all(achieved_goal == desired_goal, axis=-1)
