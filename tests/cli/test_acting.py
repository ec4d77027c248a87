"""How a stored policy acts, and what its score reports."""

import sys

import pytest
from support.agents import tiny_trpo
from support.tasks import Lever

import tfrl
from tfrl.cli import main

pytestmark = pytest.mark.usefixtures("eager")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_an_export_acts_as_a_flag_says(capsys):
    tiny_trpo(Lever).learn(1, run_dir="run")
    assert main(["export", "run", "drawn", "--stochastic"]) == 0
    assert main(["export", "drawn", "greedy", "--deterministic"]) == 0
    assert [tfrl.load_policy(each).deterministic for each in ("drawn", "greedy")] == [False, True]
    assert main(["export", "run", "policy.pt"]) == 1 and "not a .pt file" in capsys.readouterr().err
