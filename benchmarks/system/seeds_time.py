"""The time of `tfrl train --seeds` for four seeds, against four commands one after another, on all cores.

Each way starts with an empty compilation cache. It also checks that each seed's weights are the same, bit for bit.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.store import record

SEEDS = ["0", "1", "2", "3"]
COMMAND = [sys.executable, "-m", "tfrl", "train", *(sys.argv[1:] or ["trpo", "Pendulum-v1"])]


def seconds(commands, cache):
    started = time.perf_counter()
    for flags in commands:
        subprocess.run([*COMMAND, *flags], env=os.environ | {"XDG_CACHE_HOME": cache}, check=True, capture_output=True)
    return time.perf_counter() - started


def digests(run):
    files = json.loads((max(Path(run).glob("checkpoints/step-*")) / "tfrl.json").read_text())["files"]
    return {name: digest for name, digest in files.items() if name.startswith("shared")}


with tempfile.TemporaryDirectory() as folder:
    alone = seconds([["--seed", seed, "--run-dir", f"{folder}/{seed}"] for seed in SEEDS], f"{folder}/first")
    together = seconds([["--seeds", *SEEDS, "--run-dir", f"{folder}/all"]], f"{folder}/second")
    same = [digests(f"{folder}/{seed}") == digests(f"{folder}/all/seed{seed}") != {} for seed in SEEDS]
figures = {
    "With `--seeds`": f"{together:.0f} s",
    "One after another": f"{alone:.0f} s",
    "Weights": "identical" if all(same) else "different",
}
record("seeds_time", {"Command": f"`{' '.join(COMMAND[2:])}`"}, figures)
