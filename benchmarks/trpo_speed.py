"""TRPO against sb3-contrib at equal settings: warm rates, single actions, a whole command, and the time to a score."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import harness

COMMON = {"num_envs": 16, "rollout_length": 128, "value_batch_size": 128, "gae_lambda": 0.95, "cg_damping": 0.1}
PENDULUM = COMMON | {"discount": 0.9, "max_kl": 0.01, "cg_iterations": 15, "value_epochs": 15, "scale_returns": False}
# sb3-contrib averages the KL over the six action dimensions, where tfrl sums it. These give the same step as its bound
# of 0.04 and its damping of 0.1.
TRUST_REGION = {"max_kl": 6 * 0.04, "cg_damping": 6 * 0.1}
CHEETAH = COMMON | TRUST_REGION | {"discount": 0.99, "cg_iterations": 25, "value_epochs": 20}
CHEETAH |= {"standardize_rewards": False, "observation_epsilon": 1e-8}  # as VecNormalize has them
PEER = "peers/trpo_sb3.py"
CHEETAH_SCORE = 1000


def warm(title, task, peer_task, settings, steps, peer_steps):
    ours, theirs = [], []

    def keep(results, *command, **options):
        results.append(harness.run(*command, **options))
        return results[-1]["rate"]

    harness.compare(
        title,
        lambda: keep(ours, "trpo_rate.py", task, steps, json.dumps(settings)),
        lambda: keep(theirs, PEER, peer_task, peer_steps, python=arguments.peer_python),
        arguments.repeats,
    )
    (calls, megabytes), (peer_calls, peer_megabytes) = (
        [statistics.median(each[key] for each in results) for key in ("calls", "megabytes")]
        for results in (ours, theirs)
    )
    print(f"  one action: {1e6 / calls:.0f} against {1e6 / peer_calls:.0f} microseconds")
    print(f"  peak memory: {megabytes:.0f} against {peer_megabytes:.0f} MB", flush=True)


def seconds(script, *words, **options):
    started = time.perf_counter()
    process = harness.start(script, *words, **options)
    if process.communicate() and process.returncode:
        sys.exit(f"{' '.join(process.args)} failed")
    return time.perf_counter() - started


def whole_command():
    """100,000 steps of Gymnasium's Pendulum, with import, evaluation and saving."""
    for _ in range(arguments.repeats):
        with tempfile.TemporaryDirectory() as folder:
            command = ["../tfrl/__main__.py", "train", "trpo", "Pendulum-v1", "--steps", 100_000, "--preset", "none"]
            settings, cache = Path(folder, "settings.json"), {"XDG_CACHE_HOME": folder, "PYTHONSAFEPATH": "1"}
            settings.write_text(json.dumps(PENDULUM))
            cold, cached = (
                seconds(*command, "--config", settings, "--run-dir", f"{folder}/{run}", environment=cache)
                for run in "ab"
            )
            peer = seconds(PEER, "Pendulum-v1", 100_000, "--whole-job", f"{folder}/c", python=arguments.peer_python)
        print(
            f"Whole command: {cold:.1f} s with nothing cached, {cached:.1f} s cached, against {peer:.1f} s", flush=True
        )


def time_to_score():
    """From the start of the process until the latest 16 training episodes of HalfCheetah have a mean of the score."""
    job = "HalfCheetah-v5", 1_000_000
    for seed in range(arguments.repeats):
        goal, outcomes = ("--until", CHEETAH_SCORE, "--seed", seed), []
        for script, *words, python in [
            ("trpo_rate.py", json.dumps(CHEETAH), sys.executable),
            (PEER, arguments.peer_python),
        ]:
            started = time.perf_counter()
            steps = harness.run(script, *job, *words, *goal, python=python)["steps"]
            outcomes.append(f"{time.perf_counter() - started:.0f} s and {steps:,} steps")
        print(f"A return of {CHEETAH_SCORE:,}, seed {seed}: {' against '.join(outcomes)}", flush=True)


JOBS = {
    "pendulum": lambda: warm("Compiled Pendulum", "Pendulum", "Pendulum-v1", PENDULUM, 200_000, 20_000),
    "cheetah": lambda: warm("HalfCheetah-v5", "HalfCheetah-v5", "HalfCheetah-v5", CHEETAH, 40_000, 16_000),
    "command": whole_command,
    "score": time_to_score,
}

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=JOBS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else JOBS:
        JOBS[name]()
