"""`tfrl plot`."""

import argparse
import importlib.util

from tfrl.errors import missing_extra


def run(arguments: argparse.Namespace) -> None:
    """Draws the learning curves of some runs."""
    if importlib.util.find_spec("matplotlib") is None:
        raise missing_extra("Plotting", "plot")
    from tfrl.cli.curves import plot_runs

    plot_runs(arguments.runs, arguments.metric, arguments.output)
    print(f"Plot: {arguments.output}")
