"""Users' folders: any name, whatever else is in them, and a kill at any point."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies as st
from support.agents import tiny_trpo
from support.tasks import Counter

import tfrl
from tfrl.cli import main

NAMES = st.text(st.sampled_from("[]\\*?{}%$#'\" \n\t:.-=,é世a0"), min_size=1, max_size=12).filter(
    lambda name: name.strip(".")
)


@pytest.fixture(scope="module")
def policy():
    return tiny_trpo(Counter).policy


@settings(max_examples=8)
@given(NAMES, NAMES)
@example("sweep", "hidden=[64, 64]")
@example("[old] run", "back\\slash")
@example("世" * 85, "n" * 255)
@example("latin-1", os.fsdecode(b"caf\xe9"))
def test_whatever_is_saved_under_a_name_opens_again(outer, name):
    with tempfile.TemporaryDirectory() as scratch:
        saved, restored = tiny_trpo("CartPole-v1", seed=1), tiny_trpo("CartPole-v1")
        saved.save(Path(scratch, "checkpoint", outer, name))
        restored.restore(Path(scratch, "checkpoint", outer, name))
        restored.policy.export(Path(scratch, "export", outer, name))
        loaded = tfrl.load_policy(Path(scratch, "export", outer, name))
        assert loaded.probabilities([1, 1, 1, 1]) == pytest.approx(saved.policy.probabilities([1, 1, 1, 1]))


def test_a_run_under_such_a_name_resumes_plots_and_converts(tmp_path, eager):
    run = tmp_path / "hidden=[64, 64]\\*"
    tiny_trpo("CartPole-v1").learn(18, run_dir=run)
    assert tiny_trpo("CartPole-v1").learn(36, run_dir=run)["steps"].tolist() == [36]
    assert main(["export", str(run), str(run / "export")]) == 0
    assert main(["export", str(run / "export"), str(run / "policy.tflite")]) == 0
    assert main(["plot", str(run), "--metric", "kl", "--output", str(run / "curves.png")]) == 0


def test_exporting_again_leaves_all_else_as_it_is(policy, tmp_path):
    policy.export(tmp_path)
    (tmp_path / ".git/refs/tags").mkdir(parents=True)
    tmp_path.chmod(0o700)
    (tmp_path / "saved_model.pb").chmod(0o600)
    names = sorted(tmp_path.rglob("*"))
    with (tmp_path / "variables/serve.log").open("w") as log:
        print("before", file=log, flush=True)
        policy.export(tmp_path)
        print("after", file=log)
    assert (tmp_path / "variables/serve.log").read_text() == "before\nafter\n"
    assert sorted(tmp_path.rglob("*")) == sorted([*names, tmp_path / "variables/serve.log"])
    assert [each.stat().st_mode & 0o777 for each in (tmp_path, tmp_path / "saved_model.pb")] == [0o700, 0o600]


def test_the_current_directory_stays_usable(policy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        policy.export(".")
        assert Path.cwd() == tmp_path and tfrl.load_policy(".").act([0]) == policy.act([0])


def test_a_folder_that_a_kill_left_under_its_hidden_name_is_put_back(policy, tmp_path):
    policy.export(tmp_path / "export")
    (tmp_path / "export/notes.txt").write_text("mine")
    (tmp_path / "export").rename(tmp_path / ".export.tfrl-previous")
    assert tfrl.load_policy(tmp_path / "export").act([0]) == policy.act([0])
    policy.export(tmp_path / "export")
    assert (tmp_path / "export/notes.txt").read_text() == "mine" and os.listdir(tmp_path) == ["export"]  # noqa: PTH208


@pytest.mark.parametrize("exists", [False, True])
def test_a_kill_at_any_point_leaves_a_whole_version_and_the_users_files(tmp_path, monkeypatch, exists):
    """Each state that the folder passes through is copied, as a kill would have left it."""
    agents, folder, numbers = [tiny_trpo(Counter, seed=seed) for seed in range(3)], tmp_path / "live", itertools.count()
    (folder / "saved").mkdir(parents=True)
    if exists:
        agents[0].save(folder / "saved")
        (folder / "saved/notes.txt").write_text("mine")

    def photographed(operation):
        def call(*arguments, **options):
            shutil.copytree(folder, tmp_path / "killed" / str(next(numbers)))
            return operation(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, photographed(getattr(os, name)))
        agents[1].save(folder / "saved")

    reader, found = tiny_trpo(Counter), set()
    chances = [agent.policy.probabilities([1]).tolist() for agent in agents]

    def version(path):
        with pytest.warns(UserWarning, match="new episodes"):
            reader.restore(path)
        return chances.index(reader.policy.probabilities([1]).tolist())

    for killed in tmp_path.glob("killed/*/saved"):
        if exists or not set(os.listdir(killed)) <= {".tfrl-partial"}:  # noqa: PTH208
            found.add(version(killed))
        agents[2].save(killed)
        assert version(killed) == 2 and not list(killed.glob(".*"))
        assert not exists or (killed / "notes.txt").read_text() == "mine"
    assert found == ({0, 1} if exists else {1})


def test_a_file_that_is_replaced_keeps_its_mode_and_its_link(tmp_path):
    memory = tfrl.Memory(2, {"number": Counter.observation_space})
    memory.save(tmp_path / "real.npz")
    (tmp_path / "real.npz").chmod(0o600)
    (tmp_path / "link.npz").symlink_to("real.npz")
    memory.add({"number": [1.0]})
    memory.save(tmp_path / "link.npz")
    assert len(tfrl.Memory.load(tmp_path / "real.npz")) == 1 and (tmp_path / "real.npz").stat().st_mode & 0o777 == 0o600
