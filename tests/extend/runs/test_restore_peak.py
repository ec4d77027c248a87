"""Saving and restoring hold no second copy of a memory."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfrl.core.state import Local
from tfrl.core.storage.bundles import Bundle, write_bundle

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
BYTES = 2**27


def resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def growth(action):
    """How far the process's memory rises during the action, as a share of the data."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    action()
    return (resident("VmHWM") - before) / BYTES


def test_a_memory_of_one_large_column(tmp_path):
    rows = tf.Variable(tf.zeros([BYTES // 4]))
    local = Local(None, {"rows": rows})
    rows.scatter_nd_update([[7]], [1.0])
    assert growth(lambda: write_bundle(tmp_path, "replica-0", local.variables)) < 0.5
    assert growth(local.clear) < 0.5
    rows.scatter_nd_update([[8]], [2.0])
    assert growth(lambda: Bundle.open(tmp_path, "replica-0").assign(local.variables)) < 0.5
    np.testing.assert_array_equal(rows[6:9], [0, 1, 0])


def test_releasing_frees_only_empty_memories():
    local = Local(None, {"empty": tf.Variable(tf.zeros([BYTES // 4])), "filled": tf.Variable([1.0, 2.0])})
    kept = {}

    def set_up_again():
        kept.update(local.release())
        Local(None, tf.Variable(tf.zeros([BYTES // 4])))

    assert growth(set_up_again) < 0.5
    assert {name: variable.numpy().tolist() for name, variable in kept.items()} == {"filled": [1, 2]}
