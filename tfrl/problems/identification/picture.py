"""The picture of a free run."""

from collections.abc import Mapping

import numpy as np

from tfrl.core.figures import new_figure, save_figure
from tfrl.core.storage.files import PathLike
from tfrl.problems.identification.records import Columns, Record


def draw_run(
    path: PathLike, columns: Columns, record: Record, outputs: np.ndarray, errors: Mapping[str, float]
) -> None:
    """A panel for each output, with the model's `outputs` over the measured ones, and one for each input."""
    heights = [2.4] * len(columns.outputs) + [1.2] * len(columns.inputs)
    figure = new_figure(9, 0.5 + sum(heights))
    panels = list(figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0])
    # A column's name is text, even between dollar signs.
    for panel, name in zip(panels, columns.outputs + columns.inputs, strict=True):
        panel.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel(columns.time, parse_math=False)

    for place, name in enumerate(columns.outputs):
        panel = panels[place]
        panel.plot(record.time, record.outputs[:, place], ".", color="0.6", markersize=3, label="measured")
        panel.plot(record.time, outputs[:, place], label=f"free run, RMS error {errors[name]:.3g}")
        panel.legend(loc="upper right")
    for panel, values in zip(panels[len(columns.outputs) :], record.inputs.T, strict=True):
        panel.step(record.time, values, where="post", color="C1")
    save_figure(figure, path)
