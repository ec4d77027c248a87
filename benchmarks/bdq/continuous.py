"""BDQ on continuous tasks, beside SAC. Each run has one core, and is kept in --runs, so that none is repeated.

scores    each task's preset, or else `continuous`, until its goal or a million steps
race      the time to a lesser return, against SAC, which stops once it has lost by the margin
untuned   the preset `continuous` on tasks that it was not tuned on, and SAC for the same time
ablation  that preset with one setting changed
picture   the curves of the first two
"""

import json
import math
import statistics
import time
from pathlib import Path

import tfrl
from benchmarks import harness
from benchmarks.bdq.curves import GOALS, RACES, UNTUNED, median_seconds, seconds_to
from benchmarks.store import ROOT, listed, record
from tfrl.extend.config import presets

MARGINS = {"stable_baselines3": 5, "sbx": 2}
NAMES = {"stable_baselines3": "Stable-Baselines3's SAC", "sbx": "SBX's SAC"}
UNTUNED_STEPS = 100_000
ABLATION_STEPS = 150_000
ABLATION_TASKS = ["HalfCheetah-v5", "Hopper-v5"]
ABLATIONS = {
    "unchanged": {},
    "own-errors": {"shared_error": False},
    "plain-trunk": {"residual_trunk": False},
    "unclipped": {"clipped_q": False},
    "unsmoothed": {"bin_smoothing": None},
}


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


def preset_curves(flags, task):
    preset = task if task in presets(tfrl.BDQConfig) else "continuous"
    return [curve(flags, "BDQ", preset, task, seed, goal=GOALS[task]) for seed in flags.seeds]


def scores(flags):
    for task in flags.tasks or GOALS:
        figures = {"Goal": f"{GOALS[task]:,}"}
        for seed, run in zip(flags.seeds, preset_curves(flags, task), strict=True):
            end = run["points"][-1]
            figures[f"Seed {seed}"] = f"{run['score']:,.0f} at {end['steps']:,} steps, {end['seconds']:,.0f} s"
        record("locomotion", {"Task": task}, figures)


def race(flags):
    columns = {"stable_baselines3": "Stable-Baselines3's best, and when it stopped", "sbx": "SBX's"}
    for task in flags.tasks or RACES:
        level = RACES[task]
        ours = preset_curves(flags, task)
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


def untuned(flags):
    columns = {"stable_baselines3": "Stable-Baselines3", "sbx": "SBX"}
    for task in flags.tasks or UNTUNED:
        ours = [curve(flags, "continuous", "continuous", task, seed, steps=UNTUNED_STEPS) for seed in flags.seeds]
        limit = max(each["points"][-1]["seconds"] for each in ours)
        figures = {"BDQ": listed(each["score"] for each in ours)}
        for peer in MARGINS:
            theirs = curve(flags, peer, peer, task, flags.seeds[0], seconds=limit, period=500)
            figures[columns[peer]] = f"{theirs['score']:,.0f}"
        record("untuned", {"Task": task}, figures)


def late_return(run):
    return statistics.mean(point["return"] for point in run["points"][-3:])


def ablation(flags):
    for name, change in ABLATIONS.items():
        options = {"steps": ABLATION_STEPS, "settings": json.dumps(change)}
        figures = {}
        for task in flags.tasks or ABLATION_TASKS:
            runs = [curve(flags, name, "continuous", task, seed, **options) for seed in flags.seeds]
            figures[task] = listed(map(late_return, runs))
        label = ", ".join(f"`{setting}={value}`" for setting, value in change.items())
        record("ablation", {"Change": label or "none"}, figures)


def picture(flags):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tasks = flags.tasks or list(GOALS)
    figure = Figure((3.2 * len(tasks), 5.5), layout="constrained")
    for task, column in zip(tasks, figure.subplots(2, len(tasks), squeeze=False).T, strict=True):
        for axes, unit in zip(column, ["steps", "seconds"], strict=True):
            for color, name in enumerate(["BDQ", *MARGINS]):
                for number, path in enumerate(sorted(flags.runs.glob(f"{task}-{name}-seed*.json"))):
                    line = [(each[unit], each["return"]) for each in json.loads(path.read_text())["points"]]
                    label = None if number else NAMES.get(name, name)
                    axes.plot(*zip(*line, strict=True), f"C{color}", linewidth=1, label=label)
            axes.set(xlabel=unit, ylabel="return")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(alpha=0.3)
        column[0].set_title(task)
    figure.axes[0].legend(fontsize="small")
    figure.savefig(ROOT / "docs/images/bdq_continuous.png", dpi=90)


PARTS = {"scores": scores, "race": race, "untuned": untuned, "ablation": ablation, "picture": picture}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("tasks", nargs="*", help="by default all of the part's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
    parser.add_argument("--runs", type=Path, default="runs/continuous")
    flags = parser.parse_args()
    PARTS[flags.part](flags)
