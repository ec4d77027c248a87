"""What collecting tells the agent base. XLA drops assertions, so failure travels as data, and Python raises."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor


class Fault(NamedTuple):
    """What went wrong and where, as float64 scalars. Code 0 means nothing; `Agent._explain` reads the others."""

    code: Tensor
    place: Tensor  # which environment or row
    time: Tensor

    @classmethod
    def when(
        cls, failed: Tensor | bool, code: Tensor | int, place: Tensor | int = 0, time: Tensor | float = 0
    ) -> "Fault":
        """This fault if `failed`, and otherwise none."""
        values = (tf.cast(each, tf.float64) for each in (code, place, time))
        return cls(*(tf.where(failed, each, tf.zeros_like(each)) for each in values))


class Report(NamedTuple):
    """What one replica, or all together, did in an iteration, as float64 scalars."""

    steps: Tensor
    episodes: Tensor  # how many ended
    total_return: Tensor  # of those episodes
    total_length: Tensor
    fault: Fault

    @classmethod
    def of(
        cls,
        steps: Tensor | float,
        *,
        episodes: Tensor | int = 0,
        total_return: Tensor | float = 0,
        total_length: Tensor | int = 0,
        fault: Fault | None = None,
    ) -> "Report":
        """A report from numbers of any dtype."""
        steps, episodes, total_return, total_length = (
            tf.cast(tf.convert_to_tensor(each, dtype_hint=tf.float64), tf.float64)
            for each in (steps, episodes, total_return, total_length)
        )
        return cls(steps, episodes, total_return, total_length, fault or Fault.when(False, 0))

    def combined(self) -> "Report":
        """The sums of the reports that lie along the first axis, with the first fault among them."""
        first = tf.argmax(tf.cast(self.fault.code != 0, tf.int32))
        steps, episodes, total_return, total_length = (tf.reduce_sum(each) for each in self[:-1])
        fault = Fault(*(tf.gather(each, first) for each in self.fault))
        return Report(steps, episodes, total_return, total_length, fault)


@dataclasses.dataclass(frozen=True)
class Summary:
    """An iteration as Python numbers. It leaves the graph as one vector, the sum of a vector for each round."""

    SIZE: ClassVar[int] = 48

    report: Report
    finite: bool
    metrics: dict[str, float]

    @classmethod
    def pack(cls, report: Report, finite: Tensor, metrics: Tensor) -> Tensor:
        """One round's vector."""
        head = [tf.cast(each, tf.float64) for each in (~finite | (report.fault.code != 0), 1, *tf.nest.flatten(report))]
        return tf.concat([head, metrics, tf.zeros([cls.SIZE - len(head) - metrics.shape[0]], tf.float64)], axis=0)

    @staticmethod
    def is_sound(vector: Tensor) -> Tensor:
        """Whether all the rounds in a vector succeeded."""
        return vector[0] == 0

    @classmethod
    def unpack(cls, vector: np.ndarray, metric_names: Sequence[str]) -> "Summary":
        """The inverse of `pack`, with each metric as its mean over the rounds."""
        failed, rounds, steps, episodes, total_return, total_length, code, place, time, *sums = vector.tolist()
        metrics = {name: total / rounds for name, total in zip(metric_names, sums, strict=False)}
        return cls(Report(steps, episodes, total_return, total_length, Fault(code, place, time)), not failed, metrics)
