import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tfrl.core.errors import CheckpointError
from tfrl.core.storage import memory_file
from tfrl.data.replay import Memory, PrioritizedMemory, Reservoir

FIXTURE = Path(__file__).parents[2] / "fixtures" / "memory_v1.npz"
FIELDS = {"number": tf.TensorSpec([], tf.int32), "file": tf.TensorSpec([2], tf.uint8)}


def filled(kind=Memory, count=7, **options):
    memory = kind(5, FIELDS, **options)
    memory.add({"number": np.arange(count), "file": np.arange(2 * count).reshape(count, 2)})
    return memory


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "memory.npz"
    filled().save(path)
    return path


def rewritten(source, target, header=None, **entries):
    """A copy with valid checksums, but with header values changed and entries replaced by arrays or raw bytes."""
    arrays = dict(np.load(source))
    arrays["tfrl.header"] = np.array([json.dumps(json.loads(arrays["tfrl.header"][0]) | (header or {})).encode()])
    with zipfile.ZipFile(target, "w") as file:
        for name, value in (arrays | entries).items():
            with file.open(f"{name}.npy", "w") as entry:
                entry.write(value) if isinstance(value, bytes) else np.save(entry, value)
    return target


def test_numpy_reads_the_filled_rows_oldest_first(saved):
    with np.load(saved, allow_pickle=False) as file:
        assert file["number"].tolist() == [2, 3, 4, 5, 6]
        assert json.loads(file["tfrl.header"][0])["version"] == 1


@pytest.mark.parametrize("count", [0, 3, 7])
@pytest.mark.parametrize("kind", [Memory, PrioritizedMemory, Reservoir])
def test_a_saved_memory_loads_with_its_rows_types_and_capacity(kind, count, tmp_path):
    memory = filled(kind, count)
    memory.save(str(tmp_path / "rows"))
    loaded = kind.load(str(tmp_path / "rows"))
    assert (loaded.capacity, loaded.fields) == (5, FIELDS)
    np.testing.assert_equal(loaded[:], memory[:])


def test_the_first_rows_load_into_another_capacity_and_kind(saved):
    loaded = PrioritizedMemory.load(saved, rows=2, capacity=3)
    assert (loaded["number"].tolist(), loaded.capacity, loaded.probabilities().tolist()) == ([2, 3], 3, [0.5, 0.5])
    with pytest.raises(ValueError, match="which has 5"):
        Memory.load(saved, rows=6)
    with pytest.raises(ValueError, match="Pass rows="):
        Memory.load(saved, capacity=4)


def test_a_loaded_reservoir_goes_on_as_the_original_does(tmp_path):
    reservoir = filled(Reservoir, 100, seed=3)
    reservoir.save(tmp_path / "rows.npz")
    loaded = Reservoir.load(tmp_path / "rows.npz")
    for each in (reservoir, loaded):
        each.add({"number": np.arange(100, 200), "file": np.zeros((100, 2), np.uint8)})
    np.testing.assert_equal(loaded[:], reservoir[:])
    assert Reservoir.load(tmp_path / "rows.npz", capacity=9).seen == 5


def test_priorities_and_their_schedule_survive(tmp_path):
    memory = filled(PrioritizedMemory, priority_exponent=0.5, importance_exponent=0.2, anneal_updates=4)
    memory.update_priorities([0, 3], [9.0, 4.0])
    memory.save(tmp_path / "rows.npz")
    loaded = PrioritizedMemory.load(tmp_path / "rows.npz")
    loaded.add({"number": 7, "file": [0, 0]})
    np.testing.assert_allclose(loaded.probabilities(), np.array([2, 1, 3, 1, 3]) / 10)
    assert loaded.importance_exponent.numpy() == pytest.approx(0.4)


def test_a_file_of_format_version_1_opens():
    memory = PrioritizedMemory.load(FIXTURE)
    assert memory["action"].tolist() == [16_777_217, -2, 3]
    assert memory["observation"].tolist() == [[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]]
    assert memory["terminated"].tolist() == [False, False, True]
    np.testing.assert_allclose(memory.probabilities(), [0.1, 0.1, 0.8])


def test_every_truncation_is_detected(saved, tmp_path):
    data = saved.read_bytes()
    for length in range(0, len(data), 7):
        (tmp_path / "cut.npz").write_bytes(data[:length])
        with pytest.raises(CheckpointError, match=r"cut\.npz"):
            Memory.load(tmp_path / "cut.npz")


def first_rows(path):
    with memory_file.reading(path, 2) as file:
        return file.header, list(file.chunks()), file.masses


def test_a_file_is_read_a_chunk_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_file, "_CHUNK_BYTES", 12)
    for kind in (Memory, PrioritizedMemory, Reservoir):
        memory = filled(kind)
        memory.save(tmp_path / "rows.npz")
        np.testing.assert_equal(kind.load(tmp_path / "rows.npz")[:], memory[:])
    with memory_file.reading(tmp_path / "rows.npz", None) as file:
        assert [len(each["number"]) for each in file.chunks()] == [2, 2, 1]


def test_no_flipped_bit_changes_what_is_read(saved, tmp_path):
    data, original, refused = saved.read_bytes(), first_rows(saved), 0
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        (tmp_path / "flipped.npz").write_bytes(damaged)
        try:  # Some bytes of a zip file, such as its dates, mean nothing.
            np.testing.assert_equal(first_rows(tmp_path / "flipped.npz"), original)
        except CheckpointError:
            refused += 1
    assert refused > len(data) / 2


def test_damage_beyond_the_rows_taken_is_detected(tmp_path):
    memory = Memory(10**5, {"x": tf.TensorSpec([])})
    memory.add({"x": np.ones(10**5)})
    memory.save(tmp_path / "rows.npz")
    data = bytearray((tmp_path / "rows.npz").read_bytes())
    data[-1000] ^= 1
    (tmp_path / "rows.npz").write_bytes(data)
    with pytest.raises(CheckpointError, match="CRC"):
        Memory.load(tmp_path / "rows.npz", rows=1)


def declaring(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<i4", "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(20)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"header": {"version": 2}}, "version 2"),
        ({"header": {"capacity": 10**13}}, "needs 100,000.0 GB"),
        ({"header": {"capacity": 2}}, "contradicts"),
        ({"header": {"rows": 10**12, "capacity": 10**12}, "number": declaring((10**12,))}, "declares shape"),
        ({"number": declaring((5, 10**12))}, "declares shape"),
        ({"number": np.arange(4)}, "declares shape"),
        ({"number": np.array([{}] * 5)}, "not a plain array"),
        ({"number": np.array(["a"] * 5)}, "string"),
        ({"number": np.full(5, np.nan)}, "not finite"),
    ],
)
def test_wrong_contents_are_refused(saved, tmp_path, changes, message):
    with pytest.raises(CheckpointError, match=message):
        Memory.load(rewritten(saved, tmp_path / "wrong.npz", **changes))


def test_other_files_are_refused(tmp_path):
    np.savez(tmp_path / "plain.npz", x=np.zeros(3))
    np.savez_compressed(tmp_path / "bomb.npz", x=np.zeros(10**6))
    for name, message in [("plain", "not written by"), ("bomb", "more data than it holds"), ("absent", "no memory")]:
        with pytest.raises(CheckpointError, match=message):
            Memory.load(tmp_path / f"{name}.npz")


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    filled(count=2).save(tmp_path / "rows.npz")

    def fail(*arguments, **options):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", fail)
    with pytest.raises(OSError, match="No space"):
        filled().save(tmp_path / "rows.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npz"]
    assert len(Memory.load(tmp_path / "rows.npz")) == 2


def test_saving_holds_only_a_small_part_of_the_rows_at_a_time(tmp_path):
    memory = Memory(400, {"frame": tf.TensorSpec([100_000], tf.uint8)})
    memory.add({"frame": np.arange(400).astype(np.uint8)[:, None].repeat(100_000, axis=1)})
    tracemalloc.start()
    try:
        memory.save(tmp_path / "memory.npz")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 400 * 100_000 / 3
    np.testing.assert_array_equal(np.load(tmp_path / "memory.npz")["frame"], memory["frame"])
