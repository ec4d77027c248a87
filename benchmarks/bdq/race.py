"""The time in which BDQ's defaults reach a return, against SAC, which stops once it has lost by a margin.

Each run has one core.
"""

import math
import time

from benchmarks import harness
from benchmarks.bdq.curves import RACES, median_seconds, seconds_to
from benchmarks.store import kept, listed, record

MARGINS = {"stable_baselines3": 5, "sbx": 3}


def curve(flags, learner, task, seed, **options):
    """The points and the score of one run."""

    def run():
        words = [each for key, value in options.items() for each in (f"--{key}", value)]
        words = [learner, task, seed, "--launched", time.time(), *words]
        if learner in MARGINS:
            return harness.run("benchmarks.bdq.peer_sac", *words, python=flags.peer_python)
        return harness.run("benchmarks.bdq.one_run", *words)

    return kept(f"race-{task}-{options['goal']}-{learner}-{seed}", run)


def race(flags):
    columns = {"stable_baselines3": "Stable-Baselines3's best, and when it stopped", "sbx": "SBX's"}
    for task in flags.tasks or RACES:
        level = flags.goal or RACES[task]
        ours = [curve(flags, "BDQ", task, seed, goal=level) for seed in flags.seeds]
        figures = {"BDQ reached it after": listed(seconds_to(each, level) for each in ours) + " s"}
        for peer, margin in MARGINS.items():
            limit = margin * median_seconds(ours, level)
            theirs = curve(flags, peer, task, flags.seeds[0], seconds=limit, goal=level, period=2_500)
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
    parser.add_argument("--goal", type=int, help="in place of each task's own")
    race(parser.parse_args())
