"""Runs tfrl and its peers in fresh processes, each on one core, and stores how they compare."""

import argparse
import json
import os
import statistics
import subprocess
import sys

from benchmarks.store import ROOT, listed, record, rounded

QUIET_AND_SINGLE_THREADED = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_NUM_INTRAOP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def parser(description):
    """The flags of every comparison with a peer."""
    flags = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--peer-python", default=sys.executable, help="an interpreter that has the peers installed")
    flags.add_argument("--repeats", type=int, default=3)
    return flags


def start(module, *arguments, python=sys.executable, core=-1, environment=None):
    """Starts a module on one core. `result` waits for it."""

    def pin():
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})

    return subprocess.Popen(
        [python, "-m", module, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | QUIET_AND_SINGLE_THREADED | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=pin,
    )


def result(process):
    """The JSON on the last line that a started module prints."""
    output, errors = process.communicate()
    if process.returncode:
        sys.exit(f"{' '.join(process.args)} failed:\n{errors[-3000:]}")
    return json.loads(output.splitlines()[-1])


def run(module, *arguments, python=sys.executable):
    """Runs a module on one core, and returns the JSON on its last line."""
    return result(start(module, *arguments, python=python))


def column(runs, key):
    """One figure of each run."""
    return [each[key] for each in runs]


def compare(table, job, against, ours, theirs, unit):
    """Stores the medians of two lists with a figure for each repeat, and their ratio, which above 1 favours tfrl.

    More is better if the unit is a rate, such as "steps/s". Of any other unit, less is.
    """

    def advantage(our_figure, their_figure):
        if unit.endswith("/s"):
            return our_figure / their_figure
        return their_figure / our_figure

    our_median = statistics.median(ours)
    their_median = statistics.median(theirs)
    figures = {
        "tfrl": f"{rounded(our_median)} {unit}",
        "The other": f"{rounded(their_median)} {unit}",
        "Ratio": rounded(advantage(our_median, their_median)),
        "In each repeat": listed((advantage(*pair) for pair in zip(ours, theirs, strict=True)), ".2f"),
    }
    record(table, {"Job": job, "Against": against}, figures)
