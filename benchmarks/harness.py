"""Runs tfrl and a peer back to back, each in a fresh process on one core, and prints their rates and the ratio."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
QUIET_AND_SINGLE_THREADED = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_NUM_INTRAOP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def parser(description):
    """The flags that every speed benchmark has."""
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers installed")
    flags.add_argument("--repeats", type=int, default=3)
    return flags


def start(script, *arguments, python=sys.executable, core=-1, environment=None):
    """Starts a script on one core; `result` waits for it. `script` is relative to this folder."""

    def pin():
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})

    return subprocess.Popen(
        [python, str(HERE / script), *map(str, arguments)],
        env=os.environ | QUIET_AND_SINGLE_THREADED | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=pin if hasattr(os, "sched_setaffinity") else None,
    )


def result(process):
    """The JSON on the last line that a started script prints."""
    output, errors = process.communicate()
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed:\n{errors[-3000:]}")
    return json.loads(output.splitlines()[-1])


def run(script, *arguments, python=sys.executable):
    """Runs a script on one core, and returns the JSON on its last line."""
    return result(start(script, *arguments, python=python))


def compare(title, ours, peer, repeats, unit="steps/s"):
    """Calls `ours()` and `peer()` in turn. Each returns a rate, where more is better. Prints and returns the ratio."""
    return report(title, [(ours(), peer()) for _ in range(repeats)], unit)


def report(title, pairs, unit="steps/s"):
    """Prints and returns the ratio of the medians of pairs of rates."""
    medians = [statistics.median(each) for each in zip(*pairs, strict=True)]
    ratios = ", ".join(f"{first / second:.2f}" for first, second in pairs)
    ratio = medians[0] / medians[1]
    print(f"{title}: {medians[0]:,.0f} against {medians[1]:,.0f} {unit}, ratio {ratio:.2f} (each repeat: {ratios})")
    sys.stdout.flush()
    return ratio
