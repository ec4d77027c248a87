"""What every identified model does: it runs, is judged, is saved, and becomes a control loop."""

import abc
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Natural, checked
from tfrl.core.storage.files import PathLike
from tfrl.data.tables.reading import TableLike
from tfrl.math.seeds import split
from tfrl.problems.functions import checked_bounds
from tfrl.problems.identification import model_file
from tfrl.problems.identification.model_file import Contents, Entries
from tfrl.problems.identification.picture import draw_run
from tfrl.problems.identification.records import (
    WARM_UP,
    Columns,
    Record,
    read_record,
    root_mean_square,
    split_at_gaps,
    usual_interval,
    white_noise,
)
from tfrl.problems.loops.loop import ControlLoop

_POINTS = 256
_OTHER_UNIT = 20  # Rows so many times closer or farther apart than the fit's may have their time in another unit.
_LIKE_DURATION = 3  # They have not, if they last as long as the fit's within this factor.

#: (count, seed) -> (x0, u0, p), as for a `ControlLoop`.
Scenarios = Callable[[int, Tensor], tuple[Tensor | None, Tensor | None, Mapping[str, Tensor]]]


def sample_rows(size: int) -> np.ndarray:
    """The rows that a model keeps of so many, evenly spread."""
    return np.linspace(0, size - 1, min(size, _POINTS)).astype(int)


class Summary(NamedTuple):
    """What a model keeps of its records."""

    columns: Columns
    interval: float  # The usual time between two rows.
    points: Record  # Their `sample_rows`.
    input_range: np.ndarray  # [2, inputs]
    rmse: np.ndarray  # [outputs]
    noise: np.ndarray  # [outputs]

    @staticmethod
    def of(columns: Columns, record: Record, interval: float, errors: np.ndarray) -> "Summary":
        input_range = np.stack([record.inputs.min(axis=0), record.inputs.max(axis=0)])
        points = record.rows(sample_rows(record.size))
        return Summary(columns, interval, points, input_range, root_mean_square(errors), white_noise(errors))

    @staticmethod
    def restored(stored: Entries) -> "Summary":
        columns = Columns(stored.text("time"), stored.names("inputs"), stored.names("outputs"))
        inputs = len(columns.inputs)
        outputs = len(columns.outputs)
        time = stored.array("point_times", [None])
        points = Record(
            time,
            stored.array("point_inputs", [len(time), inputs]),
            stored.array("point_outputs", [len(time), outputs], finite=False),
        )
        return Summary(
            columns,
            interval=stored.positive("interval"),
            points=points,
            input_range=stored.array("input_range", [2, inputs]),
            rmse=stored.array("rmse", [outputs], finite=False),
            noise=stored.array("noise", [outputs], finite=False),
        )

    def contents(self) -> Contents:
        return self.columns._asdict() | {
            "interval": self.interval,
            "rmse": self.rmse,
            "noise": self.noise,
            "input_range": self.input_range,
            "point_times": self.points.time,
            "point_inputs": self.points.inputs,
            "point_outputs": self.points.outputs,
        }


class Model(abc.ABC):
    """A plant's model, from `tfrl.identify` or `tfrl.load_model`. Printing it shows its constants and errors.

    Attributes:
        time, inputs, outputs: The names of the columns.
        parameters: Each constant's value. A neural model has none.
        intervals: Each constant's 95% interval, (low, high). It is infinite where the data set no bound.
        undetermined: The constants that the data cannot tell from others, or from nothing.
        rmse: Each output's root-mean-square error. For a neural model it is that of free runs, at rows that were held
            out. For equations it is that of the fit.
        noise: Each output's deviation of the noise, which is the share of that error that lasts for only one row.
    """

    kind: ClassVar[str]

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self.time, self.inputs, self.outputs = summary.columns
        self.parameters: dict[str, float | np.ndarray] = {}
        self.intervals: dict[str, tuple[float | np.ndarray, float | np.ndarray]] = {}
        self.undetermined: tuple[str, ...] = ()
        self.rmse = self._by_output(summary.rmse)
        self.noise = self._by_output(summary.noise)

    def simulate(self, table: TableLike, warm_up: int = WARM_UP) -> np.ndarray:
        """A free run under a table's inputs: [rows, outputs], in time order.

        Args:
            warm_up: The first rows, from whose outputs it estimates the state. It uses no later output. With 0, a
                model of equations starts as its first record did, and the table needs no outputs.
        """
        warm_up = checked("warm_up", warm_up, Natural)
        columns = self._summary.columns
        if warm_up:
            record = read_record(table, columns, used_outputs=warm_up)
            outputs = self._run(record, warm_up)
            self._warn_of_gaps(record, stacklevel=3)
            return outputs
        record = read_record(table, columns._replace(outputs=()))
        return self._run(record._replace(outputs=np.full([record.size, len(self.outputs)], np.nan)), warm_up)

    def errors(self, table: TableLike, warm_up: int = WARM_UP) -> dict[str, float]:
        """Each output's root-mean-square error in the free run of `simulate`, after the warm-up."""
        *_, errors = self._compared(table, warm_up)
        return errors

    def plot(self, table: TableLike, path: PathLike, warm_up: int = WARM_UP) -> None:
        """Draws the free run of `simulate` over the table's outputs, and the inputs below. Needs the plot extra."""
        record, outputs, errors = self._compared(table, warm_up)
        draw_run(path, self._summary.columns, record, outputs, errors)

    def save(self, path: PathLike) -> None:
        """Writes one JSON file, which holds no code. It replaces only another model."""
        model_file.write(path, {"kind": self.kind, **self._summary.contents(), **self._contents()})

    def loop(self, cost: Callable[..., Tensor], *, scenarios: Scenarios | None = None, **settings: Any) -> ControlLoop:
        """A `ControlLoop` of this plant, whose actions are the inputs, and whose measurements are the outputs.

        Each scenario starts at a moment of the records. Its plant is drawn from the fit's uncertainty: `p` holds the
        constants of equations, and for a neural model the `x` that your functions get begins with the outputs.

        Args:
            cost, settings: As for `ControlLoop`. By default `noise` is the fit's, and `action_bounds` are the range of
                the recorded inputs.
            scenarios: (count, seed) -> (x0, u0, p), to add entries such as set points to `p`, or to replace some.
                None for `x0` or `u0` keeps the drawn one.
        """
        if not self.inputs:
            raise ValueError("This model has no inputs, so there is nothing to control.")
        defaults: dict[str, Any] = {"noise": self._summary.noise, "action_bounds": tuple(self._summary.input_range)}
        settings = defaults | settings | {"cost": cost}
        for name in ("cost", "constraints", "terminal_cost"):
            if callable(settings.get(name)):
                settings[name] = self._on_visible_state(settings[name])
        bounds = checked_bounds(settings["action_bounds"], len(self.inputs))
        draw = functools.partial(self._merged_scenarios, scenarios, bounds)
        return ControlLoop(dynamics=self._dynamics, measure=self._measure, scenarios=draw, **settings)

    def __repr__(self) -> str:
        lines = [f"A model ({self.kind}) from {', '.join(self.inputs) or 'no inputs'} to {', '.join(self.outputs)}"]
        for name, value in self.parameters.items():
            low, high = map(np.asarray, self.intervals[name])
            for index, entry in np.ndenumerate(value):
                label = f"{name}{list(index) or ''}"
                remark = ", undetermined" if label in self.undetermined else ""
                lines.append(f"  {label} = {entry:.5g}, 95% interval [{low[index]:.5g}, {high[index]:.5g}]{remark}")
        lines += [f"  {self._error_name} of {name}: {error:.4g}" for name, error in self.rmse.items()]
        return "\n".join(lines)

    _error_name = "RMS error"

    @abc.abstractmethod
    def _free_run(self, record: Record, warm_up: int) -> np.ndarray:
        """[rows, outputs]. The record has no outputs after the warm-up."""

    @abc.abstractmethod
    def _contents(self) -> Contents:
        """What its file holds beside the summary."""

    @abc.abstractmethod
    def _scenarios(self, count: int, seed: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Draws moments of the records, and plants."""

    @abc.abstractmethod
    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor, p: dict[str, Tensor]) -> Tensor:
        """A loop's dynamics, in the dtype of `x`."""

    @abc.abstractmethod
    def _measure(self, t: Tensor, x: Tensor, p: dict[str, Tensor]) -> Tensor:
        """A loop's measurements, in the dtype of `x`."""

    def _on_visible_state(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """A user's function of (t, x, u, p) or of (x, p), as one of the loop's own state."""
        return function

    def _merged_scenarios(
        self, own: Scenarios | None, bounds: tuple[np.ndarray, np.ndarray], count: int, seed: Tensor
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        model_seed, own_seed = split(seed, 2)
        x0, u0, p = self._scenarios(count, model_seed)
        u0 = tf.clip_by_value(u0, *bounds)
        if own is None:
            return x0, u0, p
        drawn = own(count, own_seed)
        if not (isinstance(drawn, tuple | list) and len(drawn) == 3 and isinstance(drawn[2], Mapping)):
            raise TypeError("scenarios must return (x0, u0, p), where p is a dict, and x0 and u0 may be None.")
        own_x0, own_u0, own_p = drawn
        return x0 if own_x0 is None else own_x0, u0 if own_u0 is None else own_u0, p | dict(own_p)

    def _run(self, record: Record, warm_up: int) -> np.ndarray:
        if warm_up > record.size:
            raise ValueError(f"warm_up must be at most the table's {record.size:,} rows, not {warm_up:,}.")
        self._require_same_time_unit(record)
        outputs = record.outputs.copy()
        outputs[warm_up:] = np.nan
        if warm_up and np.isnan(outputs).all():
            raise ValueError(f"The first {warm_up} rows have no outputs to estimate the state from. Raise warm_up.")
        return self._free_run(record._replace(outputs=outputs), warm_up)

    def _compared(self, table: TableLike, warm_up: int) -> tuple[Record, np.ndarray, dict[str, float]]:
        warm_up = checked("warm_up", warm_up, Natural)
        record = read_record(table, self._summary.columns)
        outputs = self._run(record, warm_up)
        self._warn_of_gaps(record, stacklevel=4)
        return record, outputs, self._by_output(root_mean_square((outputs - record.outputs)[warm_up:]))

    def _require_same_time_unit(self, record: Record) -> None:
        if record.size < 2:
            return
        points = self._summary.points
        fitted_duration = np.ptp(points.time)
        if fitted_duration / _LIKE_DURATION <= np.ptp(record.time) <= fitted_duration * _LIKE_DURATION:
            return
        # The fit's records may have had several rates, which show in the spacing of its points.
        spacings = np.abs(np.diff(points.time))
        closest, usual, farthest = np.quantile(spacings[spacings > 0], [0.1, 0.5, 0.9])
        interval = usual_interval([record])
        ratio = interval / self._summary.interval
        if closest / farthest / _OTHER_UNIT <= ratio <= farthest / usual * _OTHER_UNIT:
            return
        raise ValueError(
            f"In column {self.time!r}, the rows are about {interval:.4g} apart, and in the fit they were "
            f"{self._summary.interval:.4g} apart. Give the time in the fit's unit, which for dates is seconds. If it "
            "is in that unit, resample the table to about the fit's interval."
        )

    def _warn_of_gaps(self, record: Record, stacklevel: int) -> None:
        if record.size < 2:
            return
        first, *later = split_at_gaps(record, max(self._summary.interval, usual_interval([record])))
        if later:
            others = f", the first of {len(later):,}" if len(later) > 1 else ""
            warnings.warn(
                f"Column {self.time!r} has a gap of {later[0].time[0] - first.time[-1]:g} after its {first.size:,} "
                f"earliest rows{others}. A free run holds the inputs across a gap. If they changed, it is off from "
                "there on, however good the model is. Pass the parts between gaps one by one.",
                RuntimeWarning,
                stacklevel=stacklevel,
            )

    def _by_output(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.outputs, values.tolist(), strict=True))
