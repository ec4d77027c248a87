"""Compiled twins of tasks. They stand apart, since worker processes have no need of TensorFlow."""

import tensorflow as tf

import tfrl
from support.tasks import ORDER_MASK, Shop


class CompiledShop(tfrl.envs.CompiledEnv):
    observation_space, action_space, max_episode_steps = Shop.observation_space, Shop.action_space, 3

    def reset(self, count, seed):
        return tf.zeros([count, 2])

    def observe(self, state):
        return state

    def action_mask(self, state):
        return tf.constant([ORDER_MASK] * state.shape[0]) == 1

    def info(self, state):
        return {"count": state[:, 0], "is_success": state[:, 0] > 0}

    def step(self, state, action, seed):
        mode = tf.cast(action["mode"], tf.float32)
        return tfrl.envs.Step(tf.stack([state[:, 0] + 1, mode], 1), mode + action["amount"][:, 0], mode < 0)
