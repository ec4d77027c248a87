"""TRPO against sb3-contrib at equal settings: warm rates, single actions, a whole command, and the time to a score."""

import concurrent.futures
import json
import os
import queue
import statistics
import sys
import tempfile
import time
from pathlib import Path

import tfrl
from benchmarks import harness
from benchmarks.harness import column
from benchmarks.store import listed, record

COMMON = tfrl.TRPOConfig.preset("paper").to_dict() | {"num_envs": 16, "rollout_length": 128}
PENDULUM = COMMON | {"discount": 0.9, "max_kl": 0.01, "cg_iterations": 15, "value_epochs": 15, "scale_returns": False}
# sb3-contrib averages the KL over the six action dimensions, where tfrl sums it. These give the same step as its bound
# of 0.04 and its damping of 0.1.
TRUST_REGION = {"max_kl": 6 * 0.04, "cg_damping": 6 * 0.1}
CHEETAH = COMMON | TRUST_REGION | {"discount": 0.99, "cg_iterations": 25, "value_epochs": 20}
CHEETAH |= {"standardize_rewards": False, "observation_epsilon": 1e-8}  # as VecNormalize has them
OURS = "benchmarks.trpo.rate"
PEER = "benchmarks.trpo.peer_sb3"
GOALS = {"HalfCheetah-v5": 3000, "Hopper-v5": 2000}
SEEDS = (17, 18, 19)
SCORED_STEPS = 100_000  # RL Zoo's budget for Pendulum.
PATIENCE = 4  # The peer stops once it has trained for so many times tfrl's median from launch.


def compare_rates(job, against, ours, theirs):
    harness.compare("trpo_speed", job, against, column(ours, "rate"), column(theirs, "rate"), "steps/s")


def compare_actions(task, ours, theirs):
    def microseconds(runs):
        return [1e6 / calls for calls in column(runs, "calls")]

    against = "Stable-Baselines3's `predict`"
    harness.compare("action_speed", f"One action for {task}", against, microseconds(ours), microseconds(theirs), "µs")


def pendulum(flags):
    ours = []
    theirs = []
    for _ in range(flags.repeats):
        ours.append(harness.run(OURS, "Pendulum", 200_000, json.dumps(PENDULUM), "--calls"))
        theirs.append(harness.run(PEER, "Pendulum-v1", 16_000, python=flags.peer_python))
    compare_rates("TRPO on the compiled Pendulum", "sb3-contrib", ours, theirs)
    compare_actions("Pendulum", ours, theirs)


def defaults(flags):
    """tfrl's defaults against the peer's tuned settings: the warm rates, and the scores after as many steps."""
    ours = []
    theirs = []
    for seed in SEEDS:
        words = [SCORED_STEPS, "{}", "--seed", seed]
        ours.append(harness.run(OURS, "Pendulum", *words) | harness.run(OURS, "Pendulum-v1", *words, "--score"))
        words = [SCORED_STEPS, "--seed", seed, "--score"]
        theirs.append(harness.run(PEER, "Pendulum-v1", *words, python=flags.peer_python))
    compare_rates("TRPO's defaults on the compiled Pendulum", "sb3-contrib, tuned", ours, theirs)
    figures = {
        "Seeds": listed(SEEDS),
        "tfrl's defaults": listed(column(ours, "score")),
        "sb3-contrib, tuned": listed(column(theirs, "score")),
    }
    record("trpo_equal_steps", {"Task": "Pendulum-v1", "Steps": f"{SCORED_STEPS:,}"}, figures)


def cheetah(flags):
    ours = []
    pooled = []
    theirs = []
    for _ in range(flags.repeats):
        ours.append(harness.run(OURS, "HalfCheetah-v5", 30_000, json.dumps(CHEETAH), "--calls", "--bare"))
        theirs.append(harness.run(PEER, "HalfCheetah-v5", 12_000, python=flags.peer_python))
        pooled.append(harness.run(OURS, "envpool:HalfCheetah-v5", 30_000, json.dumps(CHEETAH)))
    job = "TRPO on HalfCheetah-v5"
    compare_rates(job, "sb3-contrib", ours, theirs)
    harness.compare("trpo_speed", job, "the bare simulator", column(ours, "rate"), column(ours, "bare"), "steps/s")
    compare_rates(f"{job} in EnvPool", "tfrl on Gymnasium", pooled, ours)
    compare_actions("HalfCheetah", ours, theirs)


def whole(module, *words, **options):
    """The seconds and the peak mebibytes of a process."""
    started = time.perf_counter()
    process = harness.start(module, *words, **options)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(process.args)} failed:\n{process.stderr.read()}")
    return {"seconds": time.perf_counter() - started, "memory": usage.ru_maxrss / 1024}


def whole_command(flags):
    """100,000 steps of Gymnasium's Pendulum, with import, evaluation and saving."""
    cold = []
    cached = []
    theirs = []
    for _ in range(flags.repeats):
        with tempfile.TemporaryDirectory() as folder:
            settings = Path(folder, "settings.json")
            settings.write_text(json.dumps(PENDULUM))
            command = ["train", "trpo", "Pendulum-v1", "--steps", 100_000, "--preset", "none", "--config", settings]
            cache = {"XDG_CACHE_HOME": folder}
            cold.append(whole("tfrl", *command, "--run-dir", f"{folder}/cold", environment=cache))
            cached.append(whole("tfrl", *command, "--run-dir", f"{folder}/cached", environment=cache))
            peer_command = ["Pendulum-v1", 100_000, "--whole-job", f"{folder}/peer"]
            theirs.append(whole(PEER, *peer_command, python=flags.peer_python))
    for job, ours, key, unit in [
        ("The whole command, with nothing cached", cold, "seconds", "s"),
        ("The whole command, with XLA's cache", cached, "seconds", "s"),
        ("The whole command's peak memory", cold, "memory", "MiB"),
    ]:
        harness.compare("trpo_speed", job, "sb3-contrib", column(ours, key), column(theirs, key), unit)


def race(module, python, words_by_task):
    """For each task, a run of each seed to its goal, with the seconds from its launch. Every core has one at a time."""
    free_cores = queue.Queue()
    for core in range(len(os.sched_getaffinity(0))):
        free_cores.put(core)

    def run(task, seed):
        words = [task, 1_000_000, *words_by_task[task], "--until", GOALS[task], "--seed", seed]
        core = free_cores.get()
        started = time.perf_counter()
        try:
            result = harness.result(harness.start(module, *words, python=python, core=core))
        finally:
            free_cores.put(core)
        return result | {"seconds": time.perf_counter() - started}

    with concurrent.futures.ThreadPoolExecutor(free_cores.qsize()) as pool:
        futures = {task: [pool.submit(run, task, seed) for seed in SEEDS] for task in GOALS}
    return {task: [future.result() for future in futures[task]] for task in GOALS}


def median_seconds(runs):
    return statistics.median(column(runs, "seconds"))


def seconds_to_goal(runs):
    return ", ".join(f"{'' if run['reached'] else 'over '}{run['seconds']:.0f}" for run in runs)


def time_to_score(flags):
    """From launch until the latest 16 training episodes have a mean of the goal. tfrl has its defaults."""
    ours = race(OURS, sys.executable, {task: ["{}"] for task in GOALS})
    limits = {task: ["--patience", PATIENCE * median_seconds(ours[task])] for task in GOALS}
    theirs = race(PEER, flags.peer_python, limits)
    for task, goal in GOALS.items():
        ratio = f"{median_seconds(theirs[task]) / median_seconds(ours[task]):.1f}"
        if not statistics.median(column(theirs[task], "reached")):
            ratio = f"over {ratio}"
        figures = {
            "tfrl, seconds": seconds_to_goal(ours[task]),
            "sb3-contrib": seconds_to_goal(theirs[task]),
            "Ratio of the medians": ratio,
        }
        record("trpo_race", {"A return of": f"{goal:,} on {task}"}, figures)


PARTS = {
    "pendulum": pendulum,
    "defaults": defaults,
    "cheetah": cheetah,
    "command": whole_command,
    "score": time_to_score,
}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    flags = parser.parse_args()
    for name in flags.only:
        PARTS[name](flags)
