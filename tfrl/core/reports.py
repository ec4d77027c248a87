"""What a round tells Python: counts, metrics and faults. XLA drops assertions, so failure travels as data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import tensorflow as tf
from tensorflow import Tensor

#: Before the name of a mean over episodes, it names the same mean over a sample that does not favour short ones.
UNBIASED = "unbiased/"

#: A scalar of any numeric dtype.
Number: TypeAlias = Tensor | float
#: Scalars by name. Each is a plain value, a `Mean` or a `Total`.
Metrics = dict[str, Any]
NameT = TypeVar("NameT", bound=Hashable)


class Fault(NamedTuple):
    """What went wrong, as float64 scalars. Code 0 means nothing; the kind of task explains the rest."""

    code: Tensor
    details: dict[str, Tensor]  # such as where and when

    @classmethod
    def when(cls, failed: Tensor | bool, code: Number, details: Mapping[str, Number]) -> "Fault":
        """This fault if `failed`, and otherwise zeros."""
        return cls(_or_zero(failed, code), {name: _or_zero(failed, value) for name, value in details.items()})

    @classmethod
    def none(cls) -> "Fault":
        """No fault, from code that can have none."""
        return cls(_float64(0), {})

    def otherwise(self, other: "Fault") -> "Fault":
        """This fault if there is one, and else the other, whose details include all of this one's."""
        has_failed = self.code != 0
        details = {}
        for name, value in other.details.items():
            details[name] = tf.where(has_failed, self.details.get(name, _float64(0)), value)
        return Fault(tf.where(has_failed, self.code, other.code), details)


class Mean(NamedTuple):
    """A metric that is `total / count`, and NaN if nothing was counted. Any other metric must be finite."""

    total: Tensor
    count: Tensor

    def only_if(self, condition: Tensor) -> "Mean":
        """This, or else a mean of nothing."""
        return Mean(_or_zero(condition, self.total), _or_zero(condition, self.count))


class Total(NamedTuple):
    """A metric that counts, and so is added up over the rounds of an iteration."""

    total: Tensor


class Report(NamedTuple):
    """What one replica, or all together, collected, as float64 scalars."""

    steps: Tensor
    episodes: Tensor  # how many ended
    total_return: Tensor  # of those episodes
    total_length: Tensor
    fault: Fault
    metrics: Metrics  # the task's own, which join those of the update

    @classmethod
    def of(
        cls,
        steps: Number,
        *,
        episodes: Number = 0,
        total_return: Number = 0,
        total_length: Number = 0,
        fault: Fault | None = None,
    ) -> "Report":
        """A report from numbers of any dtype."""
        return cls(
            steps=_float64(steps),
            episodes=_float64(episodes),
            total_return=_float64(total_return),
            total_length=_float64(total_length),
            fault=fault or Fault.none(),
            metrics={},
        )

    def combined(self) -> "Report":
        """The sums of the reports that lie along the first axis, with the first fault among them."""
        first = tf.argmax(tf.cast(self.fault.code != 0, tf.float32))
        fault = tf.nest.map_structure(lambda values: tf.gather(values, first), self.fault)
        sums = tf.nest.map_structure(tf.reduce_sum, self)
        return sums._replace(fault=fault)


class Iteration(NamedTuple):
    """The sum of one or more rounds, as Python numbers."""

    report: Report
    metrics: dict[str, float]


def summable(metrics: Metrics) -> dict[str, Mean | Total]:
    """What an update returned, with each plain value as a mean of one."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"update must return a dict of metrics, which may be empty, not {metrics!r}.")
    sums = dict(metrics)
    for name, metric in metrics.items():
        if not isinstance(metric, Mean | Total):
            sums[name] = Mean(metric, 1)
    return sums


def counted_if(condition: Tensor, metrics: Metrics) -> Metrics:
    """The metrics, which count for nothing unless `condition` holds."""
    return tf.nest.map_structure(lambda value: _or_zero(condition, value), summable(metrics))


class ScalarVector(Generic[NameT]):
    """Named scalars as a vector of `size` entries, so that a loop can add them up before it knows their names."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._names: list[NameT] = []

    def declare(self, *names: NameT) -> None:
        """Gives each new name the next place."""
        for name in names:
            if name not in self._names:
                self._names.append(name)

    def zeros(self) -> Tensor:
        return tf.zeros([self._size], tf.float64)

    def pack(self, scalars: Mapping[NameT, Number]) -> Tensor:
        """The scalars in their places, with zeros in all others."""
        self.declare(*scalars)
        count = len(self._names)
        if count > self._size:
            raise ValueError(f"There are too many metrics: they take {count} numbers, of {self._size} at most.")
        values = []
        for name in self._names:
            value = _float64(scalars.get(name, 0))
            if value.shape.rank:
                raise ValueError(f"The metric {name} has shape {value.shape}. Reduce it to a scalar.")
            values.append(value)
        return tf.pad(_float64(values), [[0, self._size - count]])

    def unpack(self, vector: Tensor | Sequence[float]) -> dict[NameT, Number]:
        """The inverse of `pack`."""
        return {name: vector[index] for index, name in enumerate(self._names)}


def _or_zero(condition: Tensor | bool, value: Number) -> Tensor:
    value = _float64(value)
    return tf.where(condition, value, tf.zeros_like(value))


def _float64(value: Number | list[Tensor]) -> Tensor:
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)
