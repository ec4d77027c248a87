"""A picture of a loop's responses."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfrl.core.figures import new_figure, save_figure
from tfrl.core.storage.files import PathLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SCENARIOS = 30
_MOST_COLUMNS = 8


class Responses(NamedTuple):
    """The signals of a loop at its samples, each [samples, scenarios, size]."""

    times: np.ndarray  # [samples + 1], with the horizon last.
    measurement: np.ndarray
    set_point: np.ndarray
    action: np.ndarray
    first_action: np.ndarray  # [scenarios, m], in force before the first sample.


def draw(responses: Responses, worst: int, path: PathLike) -> None:
    """A row of panels each for the measurements, the actions and their moves, with some scenarios and the worst."""
    moves = np.diff(responses.action, axis=0, prepend=responses.first_action[None])
    signals = {"measurement": responses.measurement, "action": responses.action, "move": moves}
    columns = min(max(each.shape[2] for each in signals.values()), _MOST_COLUMNS)
    # One column is laid on its side.
    shape = (len(signals), columns) if columns > 1 else (1, len(signals))
    figure = new_figure(3.7 * shape[1], 2.8 * shape[0])
    times = responses.times[:-1]

    for row, (name, values) in enumerate(signals.items()):
        for entry in range(min(values.shape[2], columns)):
            axes = figure.add_subplot(*shape, 1 + row * columns + entry)
            axes.set(xlabel="time", ylabel=f"{name}[{entry}]")
            _draw_signal(axes, times, values[..., entry], worst, is_held=name != "measurement")
            if name == "measurement" and entry < responses.set_point.shape[2]:
                axes.step(times, responses.set_point[:, worst, entry], "k--", where="post", label="its set point")
    figure.axes[0].legend()
    save_figure(figure, path)


def _draw_signal(axes: "Axes", times: np.ndarray, values: np.ndarray, worst: int, *, is_held: bool) -> None:
    style = "steps-post" if is_held else "default"
    axes.plot(times, values[:, :_MOST_SCENARIOS], color="tab:blue", alpha=0.35, linewidth=0.7, drawstyle=style)
    axes.plot(times, values[:, worst], color="tab:red", drawstyle=style, label=f"the worst of {values.shape[1]:,}")
