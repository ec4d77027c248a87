"""BDQ on continuous tasks, beside SAC. Each run has one core, and is kept in --runs, so that none is repeated.

scores    each task's preset, or else `continuous`, until its goal or a million steps
race      the time to a lesser return, against SAC, which stops once it has lost by the margin
untuned   the preset `continuous` on tasks that it was not tuned on, and SAC for the same time
ablation  that preset with one setting changed
picture   the curves of the first two
"""

import json
import statistics
import time
from pathlib import Path

import harness
from continuous_tasks import GOALS, RACES, UNTUNED, median_seconds, seconds_to

import tfrl
from tfrl.extend.config import presets

MARGINS = {"stable_baselines3": 5, "sbx": 2}
NAMES = {"stable_baselines3": "Stable-Baselines3's SAC", "sbx": "SBX's SAC"}
UNTUNED_STEPS, ABLATION_STEPS = 100_000, 150_000
ABLATION_TASKS = ["HalfCheetah-v5", "Hopper-v5"]
ABLATIONS = {
    "unchanged": {},
    "own-errors": {"shared_error": False},
    "plain-trunk": {"residual_trunk": False},
    "unclipped": {"clipped_q": False},
    "unsmoothed": {"bin_smoothing": None},
}


def curve(name, learner, task, seed, **options):
    path = flags.runs / f"{task}-{name}-seed{seed}.json"
    if not path.exists():
        words = [each for key, value in options.items() for each in (f"--{key}", value)]
        words = [learner, task, seed, "--launched", time.time(), *words]
        if learner in MARGINS:
            result = harness.run("peers/sac_curve.py", *words, python=flags.peer_python)
        else:
            result = harness.run("bdq_curve.py", *words)
        flags.runs.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    result = json.loads(path.read_text())
    end = result["points"][-1]
    print(f"{task}, {name}, seed {seed}: {result['score']:,.1f} at {end['steps']:,} steps and {end['seconds']:.0f} s")
    return result


def scores(task):
    preset = task if task in presets(tfrl.BDQConfig) else "continuous"
    return [curve("BDQ", preset, task, seed, goal=GOALS[task]) for seed in flags.seeds]


def race(task):
    level = RACES[task]
    ours = scores(task)
    print(f"BDQ reached {level:,} after {[round(seconds_to(each, level), 0) for each in ours]} s")
    for peer, margin in MARGINS.items():
        limit = margin * median_seconds(ours, level)
        theirs = curve(peer, peer, task, flags.seeds[0], seconds=limit, goal=level, period=2_500)
        best = max(point["return"] for point in theirs["points"])
        print(f"{NAMES[peer]} reached it after {seconds_to(theirs, level):.0f} s; its best was {best:,.0f}")


def untuned(task):
    ours = [curve("continuous", "continuous", task, seed, steps=UNTUNED_STEPS) for seed in flags.seeds]
    limit = max(each["points"][-1]["seconds"] for each in ours)
    for peer in MARGINS:
        curve(peer, peer, task, flags.seeds[0], seconds=limit, period=500)


def ablation(task):
    for name, change in ABLATIONS.items():
        options = {"steps": ABLATION_STEPS, "settings": json.dumps(change)}
        runs = [curve(name, "continuous", task, seed, **options) for seed in flags.seeds]
        late = [statistics.mean(point["return"] for point in each["points"][-3:]) for each in runs]
        print(f"{task}, {name}: {[round(each) for each in late]} over the last three points")


def picture(tasks):
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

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
    figure.savefig(harness.HERE.parent / "docs/images/bdq_continuous.png", dpi=90)


PARTS = {"scores": GOALS, "race": RACES, "untuned": UNTUNED, "ablation": ABLATION_TASKS, "picture": GOALS}
parser = harness.parser(__doc__)
parser.add_argument("part", choices=PARTS)
parser.add_argument("tasks", nargs="*", help="by default all of the part's")
parser.add_argument("--seeds", type=int, nargs="+", default=[17, 18, 19])
parser.add_argument("--runs", type=Path, default="runs/continuous")
flags = parser.parse_args()
chosen = flags.tasks or list(PARTS[flags.part])
if flags.part == "picture":
    picture(chosen)
else:
    for each in chosen:
        {"scores": scores, "race": race, "untuned": untuned, "ablation": ablation}[flags.part](each)
