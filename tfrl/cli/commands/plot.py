"""`tfrl plot`."""

import argparse

from tfrl.core.figures import require_plotting


def run(arguments: argparse.Namespace) -> None:
    """Draws the learning curves of some runs."""
    require_plotting()
    from tfrl.cli.results.curves import plot_runs

    plot_runs(arguments.runs, arguments.metric, arguments.output, arguments.csv)
    print(f"Plot: {arguments.output}")
    if arguments.csv:
        print(f"CSV:  {arguments.csv}")
