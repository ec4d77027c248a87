"""Small games and policies that the tests of games and of NFSP share."""

import dataclasses

import gymnasium
import numpy as np
import pettingzoo
import tensorflow as tf

from tfrl.games import Game, Outcome, Turn

#: What each of the five moves of `Relay` pays to each of three players, times (1 + the action).
RELAY_REWARDS = np.array([[1, 2, 4], [8, 16, 32], [64, 0, 0], [0, 128, 0], [0, 0, 256]], np.float32)
RELAY_SEATS = [0, 1, 1, 0, 2]


@dataclasses.dataclass(frozen=True)
class RelayState:
    """Three players move in the order of `RELAY_SEATS`, see only the time, and are paid at every move."""

    moves: tuple = ()

    def is_terminal(self):
        return len(self.moves) == len(RELAY_SEATS)

    def is_chance_node(self):
        return False

    def current_player(self):
        return RELAY_SEATS[len(self.moves)]

    def legal_actions(self):
        return [0, 1]

    def information_state_tensor(self):
        return [len(self.moves)]

    def information_state_string(self):
        return str(self.moves)

    def child(self, action):
        return dataclasses.replace(self, moves=(*self.moves, action))

    def returns(self):
        return (1 + np.array(self.moves)) @ RELAY_REWARDS[: len(self.moves)]


class CompiledRelay(Game):
    """The same game in TensorFlow. Its finished hands give NaN, which the protocol allows."""

    num_players, num_actions = 3, 2
    observation_space = gymnasium.spaces.Box(0, 5, (1,))

    def reset(self, count, seed):
        return tf.zeros([count], tf.int32)

    def observe(self, state):
        observation = tf.where(state < 5, tf.cast(state, tf.float32), np.nan)[:, None]
        return Turn(tf.gather(RELAY_SEATS, tf.minimum(state, 4)), observation, tf.stack([state < 5] * 2, axis=1))

    def step(self, state, action, seed):
        rewards = tf.gather(RELAY_REWARDS, tf.minimum(state, 4)) * tf.cast(1 + action, tf.float32)[:, None]
        return Outcome(state + 1, tf.where(state[:, None] < 5, rewards, np.nan), state >= 4)


class ZooRelay(pettingzoo.AECEnv):
    """The same game for PettingZoo, with its masks in the infos."""

    def __init__(self):
        self.metadata, self.possible_agents, self.closed = {"name": "relay"}, ["a", "b", "c"], False

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 5, (1,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.time = list(self.possible_agents), "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {"action_mask": np.ones(2, np.int8)} for agent in self.agents}

    def observe(self, agent):
        return np.array([self.time], np.float32)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.rewards = dict(zip(self.agents, RELAY_REWARDS[self.time] * (1 + action), strict=True))
        self.time += 1
        self.terminations = dict.fromkeys(self.agents, self.time == 5)
        self.agent_selection = self.agents[RELAY_SEATS[self.time % 5]]

    def close(self):
        self.closed = True


class RandomPolicy:
    """A fixed, arbitrary strategy: the softmax of a random function of the observation and the seat."""

    def __init__(self, seed=0, sharpness=2.0):
        self.seed, self.sharpness = seed, sharpness

    def probabilities(self, observation, *, action_mask, player):
        inputs = np.column_stack([observation, player])
        weights = np.random.default_rng(self.seed).normal(size=(inputs.shape[1], action_mask.shape[1]))
        odds = action_mask * np.exp(self.sharpness * np.sin(3 * inputs @ weights))
        return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
