"""The costs in a rollout: those keys of `info` whose totals have limits."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.reports import Fault, Mean, Metrics, Total
from tfrl.envs.collection.ledger import Sums, sum_where


class Costs(NamedTuple):
    """What steps have cost, in the user's units. The keys are in the order of `cost_limits`."""

    amount: Tensor  # float32 [time, batch, key]
    total: Tensor  # float64 [time, batch, key], over the episode so far
    length: Tensor  # float64 [time, batch], of the episode so far
    complete: Tensor  # [time, batch], true at the end of an episode that was no greedy trial, and was counted whole

    @classmethod
    def of(cls, info: Tensor, sums: Sums, ended: Tensor, columns: Sequence[int]) -> "Costs":
        """From these `columns` of the info values, and of their sums after each step."""
        amount = tf.gather(info, columns, axis=-1)
        total = tf.gather(sums.info, columns, axis=-1)
        is_known = tf.reduce_all(tf.math.is_finite(total), axis=-1)
        return cls(
            amount=tf.where(tf.math.is_finite(amount), amount, 0.0),
            total=tf.where(is_known[..., None], total, tf.zeros_like(total)),
            length=sums.lengths,
            complete=ended & is_known,
        )

    def metrics(self, keys: Sequence[str], concluded_trials: Tensor) -> Metrics:
        """The count, the mean and the mean square of each key's totals, over drawn episodes and over greedy trials."""
        metrics: Metrics = {}
        for way, chosen in [("drawn", self.complete), ("greedy", concluded_trials)]:
            sums = sum_where(chosen, self.total)
            squares = sum_where(chosen, tf.square(self.total))
            metrics[f"{way}_costs/count"] = Total(sums.count[0])
            for column, key in enumerate(keys):
                metrics[f"{way}_costs/mean/{key}"] = Mean(sums.total[column], sums.count[column])
                metrics[f"{way}_costs/square/{key}"] = Mean(squares.total[column], squares.count[column])
        return metrics


def first_cost_fault(info: Tensor, valid: Tensor, columns: Sequence[int], clock: Tensor) -> Fault:
    """The earliest real step at which a cost is missing or not finite. `clock` is that of the rollout's start."""
    amount = tf.gather(info, columns, axis=-1)
    is_bad = tf.reshape(valid[..., None] & ~tf.math.is_finite(amount), [-1])
    size = is_bad.shape[0]
    first = tf.reduce_min(tf.where(is_bad, tf.range(size, dtype=tf.int64), size))
    row = first // len(columns)
    num_envs = valid.shape[1]
    details = {"environment": row % num_envs, "step": clock + row // num_envs + 1, "key": first % len(columns)}
    return Fault.when(first < size, int(Flaw.COST), details)
