"""What `learn` shows and keeps of its metrics."""

import array
import math
from collections.abc import Mapping

import numpy as np
from tqdm.auto import tqdm

#: The bar shows the first of these that the agent reports.
HEADLINES = ("exploitability", "episode_return", "cost", "loss")


class Progress:
    """A progress bar, and the history of the metrics. `show=None` shows the bar on a terminal and in notebooks."""

    def __init__(self, name: str, steps: int, total_steps: int, show: bool | None) -> None:
        self._name = name
        self._rows = 0
        self._columns: dict[str, array.array[float]] = {"steps": array.array("d")}
        hidden = None  # tqdm then looks whether it writes to a terminal.
        if show is not None:
            hidden = not show
        if steps >= total_steps:
            hidden = True
        self._bar = tqdm(
            desc=f"{name} (compiling)", initial=steps, total=total_steps, unit="step", unit_scale=True, disable=hidden
        )

    def record(self, metrics: Mapping[str, float]) -> None:
        """Adds an iteration."""
        for name in metrics:
            if name not in self._columns:
                self._columns[name] = array.array("d", [math.nan] * self._rows)
        for name, column in self._columns.items():
            column.append(metrics.get(name, math.nan))
        self._rows += 1
        if not self._bar.disable:
            self._show(metrics)

    def history(self) -> dict[str, np.ndarray]:
        """Each metric over the iterations, with NaN where it had no value."""
        history = {name: np.array(column) for name, column in self._columns.items()}
        history["steps"] = history["steps"].astype(np.int64)
        return history

    def close(self) -> None:
        self._bar.close()

    def _show(self, metrics: Mapping[str, float]) -> None:
        headline = next((name for name in HEADLINES if name in self._columns), None)
        if headline and not math.isnan(metrics.get(headline, math.nan)):
            self._bar.set_postfix_str(f"{headline}={metrics[headline]:.4g}", refresh=False)
        self._bar.set_description(self._name, refresh=False)
        # The last iteration may overshoot the total.
        steps = min(int(metrics["steps"]), self._bar.total)
        self._bar.update(steps - self._bar.n)
