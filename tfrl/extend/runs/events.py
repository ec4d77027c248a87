"""The TensorBoard events of a run, as one continuous curve over all its resumptions."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import plain_path

_PREFIX = "events.out.tfevents.tfrl-"
_FRAME_BYTES = 16  # A record's length and two checksums.


class EventLog:
    """A new event file in `folder`, for a run that stands at `steps`.

    What a killed run logged after its last checkpoint is dropped first. Files are numbered, since `tf.summary`'s names
    have no order within one second.
    """

    def __init__(self, folder: Path, steps: int, settings: Mapping[str, object]) -> None:
        earlier = event_files(folder)
        had_later_events = [_cut_after(path, steps) for path in earlier]
        number = 0
        if earlier:
            number = int(earlier[-1].name.removeprefix(_PREFIX)) + 1
        self._path = folder / f"{_PREFIX}{number:06d}"
        self._steps = steps
        with self._explaining(), plain_path(folder) as plain_folder:
            self._writer = tf.io.TFRecordWriter(str(plain_folder / self._path.name))

        self._write(Event(file_version="brain.Event:2"))
        self._write(_settings_event(steps, settings))
        if any(had_later_events):
            # An open TensorBoard has read what was cut. It drops that at a START, but passes over the first it sees.
            for _ in range(2):
                self._write(Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START)))

    def log(self, steps: int, metrics: Mapping[str, float]) -> None:
        """Writes the metrics that have a value."""
        if steps <= self._steps:
            return
        self._steps = steps
        event = Event(step=steps)
        for name, value in metrics.items():
            if not math.isnan(value):
                event.summary.MergeFrom(scalar_pb(name, value))
        self._write(event)

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # Every write was flushed, so this would only repeat its error.
            self._writer.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._explaining():
            self._writer.write(event.SerializeToString())
            self._writer.flush()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise CheckpointError(
                f"Cannot write {self._path}: {error.message}. Free some disk space, or choose a writable folder."
            ) from error


def event_files(folder: Path) -> list[Path]:
    """A run's event files, oldest first."""
    return sorted(folder.glob(f"{_PREFIX}{'[0-9]' * 6}"))


def read_curves(folder: Path) -> dict[str, dict[int, float]]:
    """The logged values of each metric, by step."""
    curves: dict[str, dict[int, float]] = {}
    for event in _events(folder):
        for value in event.summary.value:
            if value.metadata.plugin_data.plugin_name == "scalars":
                curves.setdefault(value.tag, {})[event.step] = value.tensor.float_val[0]
    return curves


def _events(folder: Path) -> Iterator[Event]:
    for path in event_files(folder):
        for record in _records_up_to(path, math.inf):
            yield Event.FromString(record)


def _settings_event(steps: int, settings: Mapping[str, object]) -> Event:
    """The settings for TensorBoard's table of hyperparameters, which takes only numbers and text."""
    plain = {}
    for name, value in settings.items():
        if not isinstance(value, int | float | str):
            value = json.dumps(value)
        plain[name] = value
    event = Event(step=steps)
    event.summary.MergeFromString(hparams.hparams_pb(plain).SerializeToString())
    return event


def _cut_after(path: Path, steps: int) -> bool:
    """Drops a file's events after `steps`, and returns whether it had any."""
    size = sum(len(record) + _FRAME_BYTES for record in _records_up_to(path, steps))
    had_more = path.stat().st_size > size
    os.truncate(path, size)
    return had_more


def _records_up_to(path: Path, steps: float) -> Iterator[bytes]:
    # A kill can cut the last record short.
    with contextlib.suppress(tf.errors.DataLossError), plain_path(path.parent) as folder:
        for record in tf.data.TFRecordDataset(str(folder / path.name)).as_numpy_iterator():
            if Event.FromString(record).step > steps:
                return
            yield record
