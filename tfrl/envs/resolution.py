"""Sampling a compiled environment whose values are wider than float32, to see whether rounding would merge them."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.functions import graph_function
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.observations import Leaf
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.resolution import ResolutionWatch
from tfrl.envs.compiled import CompiledEnv
from tfrl.math.seeds import fold, make_seed, split

_CHECKS = 2
#: float32 holds every integer up to this one.
_EXACT_INTEGERS = 2**24


def would_round(leaf: Leaf, dtype: tf.DType) -> bool:
    """Whether a leaf that is given in this dtype can hold values that float32 lacks."""
    if not leaf.is_measurement:
        return False
    if dtype.is_integer:
        bounds = np.array([leaf.space.low, leaf.space.high], np.float64)
        return bool(np.abs(bounds).max() > _EXACT_INTEGERS)
    return dtype == tf.float64


def probe_resolution(batch: Any, env: CompiledEnv) -> None:
    """Plays a `CompiledBatch` of `env` at random, and raises if its rewards or measurements would be merged."""
    observations = batch.observations
    actions = actions_of(env.action_space, batch.actions.bins, normalized=True)
    picks = Picks(observations, env.action_space)

    def sample(current: Any, seed: Tensor) -> tuple[Tensor, list[Tensor], Any]:
        action_seed, step_seed = split(seed, 2)
        choice = actions.random_choice(picks.mask(*current.observed), action_seed)
        action = actions.decode_parts(choice)
        # The batch rounds what it gives, so the values are taken from the environment itself.
        state, _ = current.state
        _, reward, _ = env.step(state, actions.join(action), step_seed)
        _, following = batch.step(current, action, step_seed)
        return reward, observations.split(env.observe(state)), following

    root = make_seed(0)
    current = batch.reset(root)
    graph = graph_function(sample, xla=False).get_concrete_function(current, root)
    leaves = [observations.leaves[index] for index in observations.measurements]
    watch = ResolutionWatch(["reward", *(leaf.name for leaf in leaves)])
    step = 0
    while watch.active and watch.checks < _CHECKS:
        step += 1
        reward, values, current = graph(current, fold(root, step))
        measured = [values[index].numpy() for index in observations.measurements]
        for leaf, each in zip(leaves, measured, strict=True):
            leaf.array(each, (batch.num_envs,))  # Refuses integers that int32 would wrap.
        watch.add([reward.numpy(), *measured])
