"""Bringing what earlier releases stored up to date."""

import json

import numpy as np
import pytest
from support.processes import TESTS

import tfrl
from tfrl.core.storage.bundles import Bundle, write_bundle
from tfrl.extend.migration import ABSENT_SETTINGS, VERSION, migrate
from tfrl.extend.runs.checkpoints import read_checkpoint

MANIFESTS = sorted((TESTS / "fixtures").glob("**/step-*/tfrl.json"))


@pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.parents[2].name)
def test_no_stored_run_leaves_a_setting_to_a_default(path):
    """If this fails, a new setting needs its line in `ABSENT_SETTINGS`."""
    manifest = json.loads(path.read_text())
    config_class = getattr(tfrl, f"{manifest['agent']}Config")
    listed = {name for base in config_class.__mro__ for name in ABSENT_SETTINGS.get(base.__name__, {})}
    assert config_class().to_dict().keys() - manifest["config"].keys() - listed == set()


def test_the_oldest_manifest_gains_all_that_a_new_one_has(tmp_path):
    tfrl.TRPO("CartPole-v1", tfrl.TRPOConfig(num_envs=1, hidden_sizes=())).save(tmp_path)
    new = read_checkpoint(tmp_path).manifest
    old = read_checkpoint(next((TESTS / "fixtures/run_v1/trpo/checkpoints").iterdir())).manifest
    assert old.keys() == new.keys()
    assert old["version"] == new["version"] == VERSION
    assert old["default_sizes"] == {"default_num_envs": 16, "default_rollout_steps": 2048}
    assert migrate(new, {}) == new


def test_a_bundle_is_changed_in_memory_only(tmp_path):
    write_bundle(tmp_path, "shared", {"a": np.arange(2), "b": np.ones(3), "c": np.array(True)})
    bundle = Bundle.open(tmp_path, "shared")
    bundle.rename("a", "d")
    bundle.put("b", 2 * bundle.read("b"))
    bundle.drop("c")
    assert {name: bundle.read(name).tolist() for name in bundle.names} == {"b": [2, 2, 2], "d": [0, 1]}
    assert Bundle.open(tmp_path, "shared").names == ["a", "b", "c"]
