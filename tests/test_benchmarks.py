"""The benchmarks store rows in the form that the manual's tables have. Their measuring processes are faked here."""

import importlib
import json
import runpy
import shutil
import sys

import pytest
from support.processes import ROOT


@pytest.fixture
def store(tmp_path, monkeypatch):
    """The module that stores rows, writing to a copy of the real ones."""
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module("benchmarks.store")
    monkeypatch.setattr(module, "RESULTS", shutil.copytree(module.RESULTS, tmp_path / "results"))
    # The tests may run outside a clone.
    monkeypatch.setattr(module, "_commit", lambda: "1234567")
    return module


def read(store):
    tables = sorted(store.RESULTS.iterdir())
    return [json.loads(line) | {"table": path.stem} for path in tables for line in path.read_text().splitlines()]


def test_a_row_replaces_only_that_of_its_own_case(store):
    store.record("trial", {"Task": "a"}, {"Return": "1"})
    store.record("trial", {"Task": "b"}, {"Return": "2"})
    store.record("trial", {"Task": "a"}, {"Return": "3"})
    rows = [row for row in read(store) if row["table"] == "trial"]
    assert [(row["case"]["Task"], row["figures"]["Return"]) for row in rows] == [("a", "3"), ("b", "2")]
    assert rows[0]["source"]["commit"] == "1234567" and rows[0]["source"]["transcribed"] is False


@pytest.mark.parametrize(
    ("unit", "ratio", "repeats"), [("steps/s", "4", "2.00, 4.00, 5.00"), ("ms", "0.25", "0.50, 0.25, 0.20")]
)
def test_a_ratio_above_one_favours_tfrl(store, unit, ratio, repeats):
    importlib.import_module("benchmarks.harness").compare("trial", "job", "peer", [2, 8, 20], [1, 2, 4], unit)
    [figures] = [row["figures"] for row in read(store) if row["table"] == "trial"]
    assert figures == {"tfrl": f"8 {unit}", "The other": f"2 {unit}", "Ratio": ratio, "In each repeat": repeats}


NUMBERS = "rate calls bare score wall ms mb growth first_s error tolerance steps seconds return"
PACES = {"updates_per_step": 0.05, "average_updates_per_step": 0.05}
POINTS = [{"steps": 25_000, "seconds": 30.0, "return": 6_000.0}]
FAKE_RUN = dict.fromkeys(NUMBERS.split(), 2) | PACES | {"reached": True, "points": POINTS}


@pytest.mark.parametrize(
    "command",
    [
        "trpo.speed --only pendulum cheetah",
        "trpo.two_workers",
        "trpo.two_workers --learn 17",
        "bdq.speed",
        "bdq.race",
        "games.speed",
        "control.speed --uneven",
        "logs.few_steps",
        "logs.few_steps Pendulum-v1 --offline",
        "tasks.recurrent_speed --seeds 17",
    ],
)
def test_a_comparison_replaces_its_published_rows(store, command, monkeypatch):
    harness = importlib.import_module("benchmarks.harness")
    monkeypatch.setattr(harness, "start", lambda *words, **options: None)
    monkeypatch.setattr(harness, "result", lambda process: FAKE_RUN)
    name, *arguments = command.split()
    monkeypatch.setattr(sys, "argv", [name, *arguments])

    def outline(rows):
        return [(row["table"], row["case"], list(row["figures"])) for row in rows]

    before = read(store)
    runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
    assert read(store) != before and outline(read(store)) == outline(before)
