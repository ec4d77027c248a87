"""The accounts of a batch's episodes: their returns, lengths and info keys, and a sample that favours none."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.reports import UNBIASED, Mean

#: The fewest episodes that the unbiased sample has.
_SAMPLE_SIZE = 15


class Sums(NamedTuple):
    """The sums over each episode so far, as float64 [batch, ...] or [time, batch, ...]."""

    returns: Tensor
    lengths: Tensor
    info: Tensor  # [..., key]. NaN if part of the episode went uncounted.
    info_counts: Tensor  # [..., key], the steps that had a value

    def after_each_step(self, reward: Tensor, valid: Tensor, info: Tensor, ended: Tensor) -> "Sums":
        """These sums, carried through steps of [time, batch, ...]. At an episode's last step they are its totals."""
        given = ~tf.math.is_nan(info)
        added = Sums(
            returns=tf.cast(reward, tf.float64),
            lengths=tf.cast(valid, tf.float64),
            info=tf.cast(tf.where(given, info, 0), tf.float64),
            info_counts=tf.cast(given, tf.float64),
        )
        # The sums begin anew one step after an episode's end. At the first step, `under_way` has seen to that.
        restarted = tf.concat([tf.zeros_like(ended[:1]), ended[:-1]], axis=0)

        def add(sums: Tensor, step: tuple[Tensor, Tensor]) -> Tensor:
            values, restart = step
            return values + _cleared(sums, restart)

        columns = tf.scan(add, (added._columns(), restarted), initializer=self._columns())
        return Sums._of_columns(columns)

    def under_way(self, ended: Tensor) -> "Sums":
        """From the sums after each step, those of the episodes that go on after the last."""
        last = self._columns()[-1]
        return Sums._of_columns(_cleared(last, ended[-1]))

    def measures(self, info: Tensor) -> Tensor:
        """[..., measure], in the order of `measure_names`, for episodes that end with `info`. NaN means no value."""
        totals = tf.where(self.info_counts > 0, self.info, tf.constant(float("nan"), tf.float64))
        last = tf.cast(info, tf.float64)
        return tf.concat([self.returns[..., None], self.lengths[..., None], last, totals], axis=-1)

    def _columns(self) -> Tensor:
        """All sums side by side, so that one scan carries them."""
        return tf.concat([self.returns[..., None], self.lengths[..., None], self.info, self.info_counts], axis=-1)

    @classmethod
    def _of_columns(cls, columns: Tensor) -> "Sums":
        of_keys = columns[..., 2:]
        num_keys = of_keys.shape[-1] // 2
        return cls(
            returns=columns[..., 0],
            lengths=columns[..., 1],
            info=of_keys[..., :num_keys],
            info_counts=of_keys[..., num_keys:],
        )


def _cleared(columns: Tensor, rows: Tensor) -> Tensor:
    """[batch, column], with zeros where `rows` is true."""
    return tf.where(rows[:, None], tf.zeros_like(columns), columns)


class Sample(NamedTuple):
    """All the episodes that begin in some rollouts in a row, however long they take.

    Those that end in a given time are no such sample: they favour short episodes.
    """

    full: Tensor  # whether it admits no more episodes
    awaited: Tensor  # [batch], whether the episode under way belongs to it
    sums: Mean  # [measure], over those that have ended

    @classmethod
    def empty(cls, num_envs: int, info_keys: Sequence[str]) -> "Sample":
        """A sample that admits the next episodes to begin."""
        zeros = tf.zeros([len(measure_names(info_keys))], tf.float64)
        awaited = tf.zeros([num_envs], tf.bool)
        return cls(full=tf.constant(False), awaited=awaited, sums=Mean(zeros, zeros))

    def extended(
        self, measures: Tensor, ended: Tensor, eligible: Tensor, begun_before: Tensor, begun_after: Tensor
    ) -> tuple["Sample", Mean]:
        """The sample after a rollout, and its sums if that completed it. A new sample then takes its place.

        Args:
            measures: [time, batch, measure], which count where `ended`, [time, batch], is true.
            eligible: [time, batch], whether the step's episode may be admitted.
            begun_before: [batch], whether an episode was under way at the start of the rollout.
            begun_after: [batch], whether one is at its end.
        """
        length = ended.shape[0]
        times = tf.range(length)[:, None]
        first_end = tf.reduce_min(tf.where(ended, times, length), axis=0)
        # An episode is admitted or not at its start, before anything is known of its length.
        carried_over = begun_before & (times <= first_end)
        admitted = eligible & tf.where(carried_over, self.awaited, ~self.full)

        new = sum_where(admitted & ended, measures)
        sums = Mean(self.sums.total + new.total, self.sums.count + new.count)
        awaited = admitted[-1] & begun_after
        awaited_count = tf.reduce_sum(tf.cast(awaited, tf.float64))
        full = sums.count[0] + awaited_count >= _SAMPLE_SIZE
        complete = full & (awaited_count == 0)
        following = Sample(full & ~complete, awaited, sums.only_if(~complete))
        return following, sums.only_if(complete)


def measure_names(info_keys: Sequence[str]) -> list[str]:
    """The metrics that are means over episodes."""
    lasts = [f"info/{key}" for key in info_keys]
    totals = [f"total/{key}" for key in info_keys]
    return ["episode_return", "episode_length", *lasts, *totals]


def sum_where(chosen: Tensor, measures: Tensor) -> Mean:
    """The sum and the count of each measure, [time, batch, measure], over the chosen steps at which it has a value."""
    counted = chosen[..., None] & ~tf.math.is_nan(measures)
    values = tf.where(counted, measures, tf.zeros_like(measures))
    total = tf.reduce_sum(values, axis=[0, 1])
    count = tf.reduce_sum(tf.cast(counted, tf.float64), axis=[0, 1])
    return Mean(total, count)


def episode_metrics(info_keys: Sequence[str], ended: Mean, sampled: Mean) -> dict[str, Mean]:
    """Each measure by name: over the episodes that ended in a rollout, and over a sample that it completed."""
    metrics = {}
    for prefix, sums in [("", ended), (UNBIASED, sampled)]:
        for column, name in enumerate(measure_names(info_keys)):
            metrics[prefix + name] = Mean(sums.total[column], sums.count[column])
    return metrics
