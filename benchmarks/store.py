"""Stores what the benchmarks measure, as the rows of the tables in docs/benchmarks.md.

A table is a file results/NAME.jsonl. Each line is one row, with three entries:

case     the cells that say what was measured, by column. A new row replaces the one with the same case.
figures  the measured cells, as text.
source   `script`, `commit`, `machine`, `versions`, and `transcribed`, which is true of a row that was copied from a
         published table. Such a row may have a `note` on how it was measured.
"""

import importlib.metadata
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results"
_CHANGED = " with changes"


def listed(values: Iterable[float], form: str = ",.0f") -> str:
    """A cell with a figure for each seed or repeat."""
    return ", ".join(format(value, form) for value in values)


def rounded(value: float) -> str:
    """Three significant digits, or all of those before the point."""
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def record(table: str, case: Mapping[str, object], figures: Mapping[str, object]) -> None:
    """Prints a row, and stores it in its table. A cell that is not text yet becomes so by `str`."""
    case = {column: str(cell) for column, cell in case.items()}
    figures = {column: str(cell) for column, cell in figures.items()}
    print("; ".join(f"{column}: {cell}" for column, cell in (case | figures).items()), flush=True)
    path = RESULTS / f"{table}.jsonl"
    rows = []
    if path.exists():
        rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]

    row = {"case": case, "figures": figures, "source": _source()}
    cases = [each["case"] for each in rows]
    if case in cases:
        rows[cases.index(case)] = row
    else:
        rows.append(row)

    pending = path.with_suffix(".pending")
    pending.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows), encoding="utf-8")
    pending.replace(path)


def kept(name: str, measure: Callable[[], dict]) -> dict:
    """What `measure` gives. It is called once for a commit, so a benchmark can be stopped, or given more seeds."""
    commit = _commit()
    if commit.endswith(_CHANGED):
        return measure()
    path = ROOT / "runs/kept" / commit / f"{name}.json"
    if not path.exists():
        figures = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(figures))
    return json.loads(path.read_text())


def _source() -> dict[str, str | bool]:
    script = os.path.relpath(sys.argv[0], ROOT)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{name} {importlib.metadata.version(name)}" for name in ("TensorFlow", "Keras", "Gymnasium")]
    return {
        "script": re.sub(r" --peer-python[ =]\S+", "", shlex.join([script, *sys.argv[1:]])),
        "commit": _commit(),
        "machine": f"{processor[1] if processor else platform.machine()}, {os.cpu_count()} cores",
        "versions": ", ".join([f"Python {platform.python_version()}", *versions]),
        "transcribed": False,
    }


def _commit() -> str:
    def git(*words: str) -> str:
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()

    commit = git("rev-parse", "--short", "HEAD")
    if git("status", "--porcelain", "--", "tfrl", "benchmarks/*.py"):
        return commit + _CHANGED
    return commit
