"""What a round tells Python: counts, metrics and faults. XLA drops assertions, so failure travels as data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

#: Before the name of a mean over episodes, it names the same mean over a sample that does not favour short ones.
UNBIASED = "unbiased/"


class Fault(NamedTuple):
    """What went wrong and where, as float64 scalars. Code 0 means nothing; the source of the data explains the rest."""

    code: Tensor
    place: Tensor  # which environment or row
    time: Tensor
    detail: Tensor

    @classmethod
    def when(cls, failed: Tensor | bool, code: Any, place: Any = 0, time: Any = 0, detail: Any = 0) -> "Fault":
        """This fault if `failed`, and otherwise none."""
        values = (tf.cast(each, tf.float64) for each in (code, place, time, detail))
        return cls(*(tf.where(failed, each, tf.zeros_like(each)) for each in values))


class Report(NamedTuple):
    """What one replica, or all together, collected, as float64 scalars."""

    steps: Tensor
    episodes: Tensor  # how many ended
    total_return: Tensor  # of those episodes
    total_length: Tensor
    fault: Fault
    metrics: dict[str, "Mean"]  # the task's own, which join those of the update

    @classmethod
    def of(
        cls, steps: Any, *, episodes: Any = 0, total_return: Any = 0, total_length: Any = 0, fault: Fault | None = None
    ) -> "Report":
        """A report from numbers of any dtype."""
        counts = map(_float64, (steps, episodes, total_return, total_length))
        return cls._make([*counts, fault or Fault.when(False, 0), {}])

    def combined(self) -> "Report":
        """The sums of the reports that lie along the first axis, with the first fault among them."""
        first = tf.argmax(tf.cast(self.fault.code != 0, tf.float32))
        fault = Fault(*(tf.gather(each, first) for each in self.fault))
        return tf.nest.map_structure(tf.reduce_sum, self)._replace(fault=fault)


class Mean(NamedTuple):
    """A metric that is `total / count`, and NaN if nothing was counted. Any other metric must be finite."""

    total: Tensor
    count: Tensor

    def only_if(self, condition: Tensor) -> "Mean":
        """This, or else a mean of nothing."""
        return Mean(*(_or_zero(condition, each) for each in self))


class Total(NamedTuple):
    """A metric that counts, and so is added up over the rounds of an iteration."""

    total: Tensor


Metrics = dict[str, Any]


def summable(metrics: Metrics) -> dict[str, Mean | Total]:
    """What an update returned, with each plain value as a mean of one."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"update must return a dict of metrics, which may be empty, not {metrics!r}.")
    return {name: each if isinstance(each, Mean | Total) else Mean(each, 1) for name, each in metrics.items()}


def counted_if(condition: Tensor, metrics: Metrics) -> Metrics:
    """The metrics, which count for nothing unless `condition` holds."""
    return tf.nest.map_structure(lambda each: _or_zero(condition, each), summable(metrics))


class ScalarVector:
    """Named scalars as a vector of `size` entries, so that a loop can add them up before it knows their names."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._names: dict[Any, None] = {}

    def declare(self, *names: Any) -> None:
        self._names |= dict.fromkeys(names)

    def zeros(self) -> Tensor:
        return tf.zeros([self._size], tf.float64)

    def pack(self, scalars: Mapping[Any, Any]) -> Tensor:
        self.declare(*scalars)
        values = {name: _float64(scalars.get(name, 0)) for name in self._names}
        if len(values) > self._size:
            raise ValueError(f"There are too many metrics: they take {len(values)} numbers, of {self._size} at most.")
        for name, value in values.items():
            if value.shape.rank:
                raise ValueError(f"The metric {name} has shape {value.shape}. Reduce it to a scalar.")
        return tf.pad(_float64(list(values.values())), [[0, self._size - len(values)]])

    def unpack(self, vector: Any) -> dict[Any, Any]:
        """The inverse of `pack`, for a tensor or a list."""
        return {name: vector[index] for index, name in enumerate(self._names)}


def _or_zero(condition: Tensor, value: Any) -> Tensor:
    value = _float64(value)
    return tf.where(condition, value, tf.zeros_like(value))


def _float64(value: Any) -> Tensor:
    return tf.cast(tf.convert_to_tensor(value, dtype_hint=tf.float64), tf.float64)
