"""Draws the curves that `nfsp_learning.py --out FOLDER` left in a folder."""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("picture", type=Path)
flags = parser.parse_args()

runs = [run for path in sorted(flags.folder.glob("*.json")) if (run := json.loads(path.read_text()))["curve"]]
games = sorted({run["game"] for run in runs})
figure = Figure(figsize=(4.5 * len(games), 3.2), layout="constrained")
for axes, game in zip(figure.subplots(1, len(games), squeeze=False)[0], games, strict=True):
    for run in runs:
        if run["game"] == game:
            hands, values = zip(*list(run["curve"].items())[1:], strict=True)
            axes.loglog(list(map(int, hands)), values, linewidth=1, label=f"seed {run['seed']}")
    axes.set(title=game, xlabel="hands", ylabel="exploitability")
    axes.grid(alpha=0.3, which="both")
    axes.legend()
figure.savefig(flags.picture, dpi=90)
