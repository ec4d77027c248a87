"""Kills a run with SIGKILL at random moments, resumes it each time, and compares the result with an unbroken run.

The run saves after every iteration, so most kills land in the middle of a save. TensorFlow is imported once, and each
life of the run is a fork made before its runtime starts.
"""

import argparse
import multiprocessing
import os
import random
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.store import record

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=50)
arguments = parser.parse_args()

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_XLA_FLAGS=f"--tf_xla_persistent_cache_directory={folder}")

import tfrl  # noqa: E402 - XLA reads its flags on import
from tfrl.extend.runs.events import read_curves  # noqa: E402


def train(name, total_steps, started=None):
    config = tfrl.TRPOConfig(num_envs=2, rollout_length=16, hidden_sizes=(8,))
    agent = tfrl.TRPO(tfrl.envs.CartPole(), config)
    callbacks = [lambda *_: started.set()] if started else []
    agent.learn(total_steps, run_dir=folder / name, callbacks=callbacks, progress=False, checkpoint_seconds=0)
    curve = read_curves(folder / name)["entropy"]
    np.savez(folder / f"{name}.npz", *agent.policy.model.get_weights(), list(curve), list(curve.values()))


def live(*train_arguments):
    process = multiprocessing.get_context("fork").Process(target=train, args=train_arguments)
    process.start()
    return process


moments = random.Random(0)
mid_save = 0
for _ in range(arguments.kills):
    started = multiprocessing.Event()
    process = live("broken", 10**9, started)
    assert started.wait(300), "the run did not resume"
    time.sleep(moments.uniform(0, 0.15))
    process.kill()
    process.join()
    mid_save += any((folder / "broken/checkpoints").glob(".step-*"))

total = int(max((folder / "broken/checkpoints").glob("step-*")).name.removeprefix("step-")) + 100
for name in ("broken", "unbroken"):
    live(name, total).join()
broken, unbroken = (np.load(folder / f"{name}.npz") for name in ("broken", "unbroken"))
identical = all(np.array_equal(broken[key], unbroken[key]) for key in unbroken)
damaged = len(list((folder / "broken/checkpoints").glob("damaged-*")))
print(f"{damaged} damaged checkpoints in {total:,} steps.")
figures = {"In mid-save": str(mid_save), "Weights and curve": "identical" if identical else "different"}
record("kills", {"Kills": str(arguments.kills)}, figures)
raise SystemExit(not identical)
