import gc
import weakref

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st
from scipy import stats

from tfrl.core.errors import NonFiniteError
from tfrl.data.replay import Memory, PrioritizedMemory, Reservoir
from tfrl.math.seeds import make_seed

FIELDS = {"number": tf.TensorSpec([], tf.int32), "vector": tf.TensorSpec([3])}
KINDS = [Memory, PrioritizedMemory, Reservoir]


def rows(numbers):
    numbers = np.asarray(numbers, np.int32)
    return {"number": numbers, "vector": numbers[..., None] * [1.0, 2.0, 3.0]}


def filled(capacity, count):
    memory = Memory(capacity, FIELDS)
    memory.add(rows(range(count)))
    return memory


@pytest.fixture(scope="module")
def wrapped():
    """Holds 3 to 12, starting in the middle of its slots."""
    return filled(10, 13)


def test_indexing_counts_from_the_oldest_row(wrapped):
    assert len(wrapped) == 10
    assert wrapped[0]["number"] == 3
    assert wrapped[-1]["vector"].tolist() == [12, 24, 36]
    assert wrapped[[1, -2]]["number"].tolist() == [4, 11]
    assert wrapped[8:2:-3]["number"].tolist() == [11, 8]
    assert [row["number"] for row in wrapped] == wrapped["number"].tolist() == list(range(3, 13))


@pytest.mark.parametrize("index", [2, -3, [0, 2]])
def test_an_index_past_the_length_is_refused_even_within_the_capacity(index):
    with pytest.raises(IndexError, match="2 rows"):
        filled(5, 2)[index]


def test_a_misspelt_field_gets_the_nearest_name(wrapped):
    with pytest.raises(ValueError, match="Did you mean 'vector'"):
        wrapped["vectr"]
    with pytest.raises(ValueError, match="Did you mean 'vector'"):
        wrapped.minibatches(2, ["vectr"])


@pytest.mark.parametrize("count", [4, -1])
def test_dropping_too_many_rows_is_refused_and_changes_nothing(count):
    memory = filled(5, 3)
    with pytest.raises(ValueError, match="memory of 3"):
        memory.drop(count)
    memory.drop(0)
    assert memory["number"].tolist() == [0, 1, 2]


def test_values_keep_their_types():
    fields = {
        "big": tf.TensorSpec([], tf.int32),
        "image": gymnasium.spaces.Box(0, 255, (2, 3), np.uint8),
        "precise": np.float64(0),
        "done": tf.TensorSpec([], tf.bool),
    }
    memory = Memory(2, fields)
    memory.add({"big": 16_777_217, "image": np.full((2, 3), 255), "precise": 0.1, "done": True})
    row = memory[0]
    assert (row["big"], row["precise"], row["done"]) == (16_777_217, 0.1, True)
    assert [value.dtype.name for value in row.values()] == ["int32", "uint8", "float64", "bool"]
    assert memory.variables["rows/image"].dtype == tf.uint8


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"number": 1, "vector": 1.0}, ValueError, r"'vector' has shape \(3,\)"),
        ({"number": [1, 2, 3], "vector": [1.0, 2.0, 3.0]}, ValueError, "same number of rows"),
        ({"number": 1}, ValueError, "must have the fields"),
        (rows(1) | {"extra": 1}, ValueError, "extra"),
        (rows(1) | {"number": 1.5}, TypeError, "holds int32"),
        (rows(1) | {"number": 2**31}, ValueError, "cannot represent 2147483648"),
        (rows(1) | {"vector": [0, 1e300, 0]}, NonFiniteError, "'vector'"),
        (rows([1, 2]) | {"vector": [[0, 0, 0], [0, np.nan, 0]]}, NonFiniteError, "'vector' is not finite in row 1"),
        ((1, [1.0, 2.0, 3.0]), TypeError, "dict"),
    ],
)
def test_bad_rows_are_refused_and_change_nothing(wrapped, given, error, message):
    with pytest.raises(error, match=message):
        wrapped.add(given)
    assert wrapped["number"].tolist() == list(range(3, 13))


@pytest.mark.parametrize(
    ("capacity", "fields", "error", "message"),
    [
        (0, FIELDS, ValueError, "capacity"),
        (2.5, FIELDS, TypeError, "capacity"),
        (2, {}, TypeError, "fields"),
        (2, {"x": (3,)}, TypeError, "shape and a dtype"),
        (2, {"x": tf.TensorSpec([None])}, ValueError, "full shape"),
        (2, {"x": tf.TensorSpec([], tf.string)}, TypeError, "string"),
        (2, {"../x": tf.TensorSpec([])}, ValueError, "identifier"),
        (10**9, {"x": tf.TensorSpec([1000, 1000], tf.uint8)}, ValueError, "needs 1,000,000.0 GB"),
    ],
)
def test_bad_declarations_are_refused(capacity, fields, error, message):
    with pytest.raises(error, match=message):
        Memory(capacity, fields)


def test_samples_are_whole_rows_drawn_uniformly_from_those_held():
    memory = filled(10, 13)
    memory.drop(4)
    sample = memory.sample(6000, seed=0)
    values, counts = np.unique(sample["number"], return_counts=True)
    assert values.tolist() == list(range(7, 13))
    assert stats.chisquare(counts).pvalue > 0.01
    np.testing.assert_array_equal(sample["vector"], rows(sample["number"])["vector"])


def test_a_seed_fixes_the_sample_and_the_own_stream_moves_on():
    first, twin = filled(50, 50), filled(50, 50)
    other = Memory(50, FIELDS, seed=1)
    other.add(first[:])

    def draw(memory, seed=None):
        return memory.sample(20, seed)["number"].numpy().tolist()

    assert draw(first, 7) == draw(first, make_seed(7)) != draw(first, 8)
    assert draw(first) == draw(twin) != draw(other)
    assert draw(first) != draw(first)


@pytest.mark.parametrize("kind", KINDS)
def test_sampling_an_empty_memory_is_refused(kind):
    with pytest.raises(ValueError, match="empty"):
        kind(3, FIELDS).sample(1)


def test_a_pass_in_minibatches_visits_each_row_once_in_a_new_order(wrapped):
    first, second = (list(wrapped.minibatches(4, ["number"])) for _ in range(2))
    assert [(list(batch), len(batch["number"])) for batch in first] == [(["number"], size) for size in (4, 4, 2)]
    orders = [np.concatenate([batch["number"] for batch in each]).tolist() for each in (first, second)]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(3, 13))
    assert orders[0] != orders[1]
    assert list(Memory(2, FIELDS).minibatches(4)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_compiled_code_adds_masked_rows_and_samples_as_eager_code_does(kind):
    compiled, eager = kind(5, FIELDS), kind(5, FIELDS)

    def step(memory, batch, where):
        memory.add(batch, where=where)
        return memory.sample(8)["number"]

    compiled_step = tf.function(lambda *arguments: step(compiled, *arguments), jit_compile=True, autograph=False)
    for first in (0, 6, 12):
        batch = rows(np.arange(first, first + 6).reshape(2, 3))
        where = batch["number"] % 3 > 0
        batch["vector"][~where] = np.nan
        np.testing.assert_array_equal(compiled_step(batch, where), step(eager, batch, where))
    assert len(compiled) == 5
    for name, variable in compiled.variables.items():
        np.testing.assert_array_equal(variable, eager.variables[name])
        assert np.isfinite(variable).all()


def test_compiled_code_refuses_a_cast_that_could_lose_digits():
    memory = Memory(2, FIELDS)
    with pytest.raises(TypeError, match="int64"):
        tf.function(memory.add, autograph=False)({"number": tf.constant(1, tf.int64), "vector": tf.zeros(3)})


def test_a_memory_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        reference = weakref.ref(filled(5, 2))
        assert reference() is None
    finally:
        gc.enable()


OPERATIONS = st.one_of(
    st.tuples(st.just("one"), st.none()),
    st.tuples(st.just("many"), st.lists(st.booleans(), max_size=24)),
    st.tuples(st.just("drop"), st.integers(0, 8)),
    st.tuples(st.just("slice"), st.slices(20)),
)


@pytest.mark.parametrize(("kind", "capacity"), [(Memory, 1), (Memory, 7), (PrioritizedMemory, 17)])
def test_any_sequence_of_operations_matches_a_plain_list(kind, capacity):
    memory = kind(capacity, FIELDS)

    @settings(max_examples=30, derandomize=True, deadline=None, database=None)
    @given(st.lists(OPERATIONS, min_size=1, max_size=10))
    def check(operations):
        memory.drop(len(memory))
        expected = []
        for step, (operation, argument) in enumerate(operations):
            if operation == "one":
                memory.add(rows(100 * step))
                expected.append(100 * step)
            elif operation == "many":
                numbers = 100 * step + np.arange(len(argument))
                memory.add(rows(numbers), where=argument)
                expected += numbers[np.array(argument, bool)].tolist()
            elif operation == "drop":
                memory.drop(min(argument, len(expected)))
                del expected[:argument]
            else:
                assert memory[argument]["number"].tolist() == expected[argument]
            del expected[:-capacity]
            assert memory["number"].tolist() == expected
        np.testing.assert_array_equal(memory["vector"], rows(expected)["vector"])
        if expected:
            assert set(memory.sample(500, seed=0)["number"].numpy()) == set(expected)

    check()
