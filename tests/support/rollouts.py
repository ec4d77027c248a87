"""Rollouts without an agent."""

import numpy as np
import tensorflow as tf

from tfrl.core.graph.functions import graph_function
from tfrl.envs.collection.rollout import Rollout
from tfrl.envs.tasks import open_batch
from tfrl.math.seeds import make_seed


def rollout_of(task, length=11, num_envs=None, **options):
    return Rollout(open_batch(task, num_envs, default_num_envs=3, **options), length, make_seed(0))


def collect(rollout):
    def first_legal(observation, mask, first, noise):
        return tf.argmax(mask, 1, tf.int32)[:, None] if rollout.masked else noise

    noise = tf.zeros([rollout.length, rollout.envs.num_envs, 1], tf.int32 if rollout.envs.actions.sizes else tf.float32)
    with rollout.bridge.original_errors():
        result = graph_function(lambda: rollout.collect(first_legal, noise, lambda: make_seed(1))(), xla=False)()
    return tf.nest.map_structure(np.asarray, result)
