"""The time in which BDQ's presets reach a return, against SAC, which stops once it has lost by a margin.

Each run has one core, and is kept in --runs, so that none is repeated.
"""

import json
import math
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.bdq.curves import RACES, median_seconds, seconds_to
from benchmarks.store import listed, record

MARGINS = {"stable_baselines3": 5, "sbx": 2}


def curve(flags, name, learner, task, seed, **options):
    """The points and the score of one run, from its file if it has been run before."""
    path = flags.runs / f"{task}-{name}-seed{seed}.json"
    if not path.exists():
        words = [each for key, value in options.items() for each in (f"--{key}", value)]
        words = [learner, task, seed, "--launched", time.time(), *words]
        if learner in MARGINS:
            result = harness.run("benchmarks.bdq.peer_sac", *words, python=flags.peer_python)
        else:
            result = harness.run("benchmarks.bdq.one_run", *words)
        flags.runs.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def race(flags):
    columns = {"stable_baselines3": "Stable-Baselines3's best, and when it stopped", "sbx": "SBX's"}
    for task in flags.tasks or RACES:
        level = RACES[task]
        ours = [curve(flags, "BDQ", task, task, seed, goal=level) for seed in flags.seeds]
        figures = {"BDQ reached it after": listed(seconds_to(each, level) for each in ours) + " s"}
        for peer, margin in MARGINS.items():
            limit = margin * median_seconds(ours, level)
            theirs = curve(flags, peer, peer, task, flags.seeds[0], seconds=limit, goal=level, period=2_500)
            best = max(point["return"] for point in theirs["points"])
            figures[columns[peer]] = f"{best:,.0f} in {theirs['points'][-1]['seconds']:,.0f} s"
            reached_after = seconds_to(theirs, level)
            if math.isfinite(reached_after):
                figures[columns[peer]] += f", and reached it after {reached_after:,.0f} s"
        record("race", {"A return of": f"{level:,} on {task}"}, figures)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("tasks", nargs="*", help="by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--runs", type=Path, default="runs/race")
    race(parser.parse_args())
