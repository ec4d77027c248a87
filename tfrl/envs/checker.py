"""A conformance check for compiled environments."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import graph_function
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.masks import without_legal_action
from tfrl.core.spaces.picks import Picks
from tfrl.envs.adapters.groups import MaskedObservation, StepResult
from tfrl.envs.batches import BatchState, CompiledBatch
from tfrl.envs.compiled import CompiledEnv, advising
from tfrl.math.seeds import fold, make_seed, split

_NUM_ENVS = 7  # Unlike the usual sizes of states and actions, so that swapped axes show.


def check(env: CompiledEnv, *, steps: int = 250, seed: int = 0) -> None:
    """Plays `env` at random under XLA, and raises an error that names the first breach of the protocol.

    It checks shapes and dtypes, that the environment compiles, that results depend on the arguments alone, that rewards
    are finite, that observations lie in their space, and that masks leave a legal action.
    """
    if not isinstance(env, CompiledEnv):
        raise TypeError(f"check takes an instance of a subclass of tfrl.envs.CompiledEnv, not {env!r}.")
    with advising(env):
        _play(env, steps, seed)


def _play(env: CompiledEnv, steps: int, seed: int) -> None:
    batch = CompiledBatch(env, _NUM_ENVS)
    actions = actions_of(env.action_space, normalized=True)
    picks = Picks(batch.observations, env.action_space)
    root = make_seed(seed)

    def play(current: BatchState, seed: Tensor) -> tuple[StepResult, BatchState]:
        action_seed, step_seed = split(seed, 2)
        choice = actions.random_choice(picks.mask(*current.observed), action_seed)
        return batch.step(current, actions.decode_parts(choice), step_seed)

    current = batch.reset(root)
    _require_same(current, batch.reset(root), "reset()")
    _check_mask(batch, current.observed, 0)
    _require_same(play(current, root), play(current, root), "step()")
    compiled_play = graph_function(play, xla=True)
    for step in range(steps):
        _check_observed(batch, current.observed, step)
        _check_mask(batch, current.observed, step)
        try:
            result, current = compiled_play(current, fold(root, step))
        except (tf.errors.OpError, AttributeError, NotImplementedError, TypeError) as error:
            raise ValueError(
                f"{type(env).__name__} runs eagerly but does not compile with XLA. Use only TensorFlow operations of "
                "fixed shape, and tf.where in place of `if`."
            ) from error
        finite = np.isfinite(result.reward)
        if not finite.all():
            raise Flaw.REWARD.error(int(finite.argmin()), step + 1)
        _check_observed(batch, result.observed, step + 1)


def _require_same(first: object, second: object, method: str) -> None:
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    if not all(np.array_equal(one, other, equal_nan=True) for one, other in pairs):
        raise ValueError(
            f"{method} gave two results for the same arguments. Keep all that changes in the state, and draw random "
            "numbers with tf.random.stateless_* from the seed that is passed in."
        )


def _check_mask(batch: CompiledBatch, observed: MaskedObservation, step: int) -> None:
    mask = np.asarray(Picks(batch.observations, batch.actions.space).mask(*observed))
    if not mask.size:
        return
    stuck = without_legal_action(mask, batch.actions.mask_sizes)
    if stuck.any():
        raise Flaw.MASK.error(int(stuck.argmax()), step)


def _check_observed(batch: CompiledBatch, observed: MaskedObservation, step: int) -> None:
    arrays = batch.observations.arrays(observed.observation, (batch.num_envs,))
    for leaf, rows in zip(batch.observations.leaves, arrays, strict=True):
        for index, row in enumerate(rows):
            if not np.isfinite(row).all():
                raise Flaw.OBSERVATION.error(index, step, leaf.name)
            if not leaf.within_bounds(row):
                raise ValueError(f"{leaf.name} is {row} at step {step}, which is outside {leaf.space}.")
