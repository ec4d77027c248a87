"""Rows by their lasting numbers."""

import numpy as np
import pytest
import tensorflow as tf

from tfrl import Memory, PrioritizedMemory


@pytest.fixture(params=[Memory, PrioritizedMemory])
def memory(request):
    """Holds the rows numbered 3 to 7, whose values are ten times that."""
    memory = request.param(5, {"value": tf.TensorSpec([]), "seen": tf.TensorSpec([], tf.bool)})
    memory.add({"value": 10.0 * np.arange(8), "seen": np.zeros(8, bool)})
    return memory


def test_a_draw_gives_the_numbers_of_the_rows_that_a_sample_holds(memory):
    drawn = memory.draw(40, seed=1)
    assert memory.added == 8
    assert set(drawn.number.numpy()) == {3, 4, 5, 6, 7}
    np.testing.assert_array_equal(10 * drawn.number, memory.sample(40, seed=1)["value"])
    np.testing.assert_array_equal(drawn.weight, 1)


def test_rows_are_read_by_number_and_one_that_has_gone_is_refused(memory):
    rows = memory.read([[7, 3, 5], [4, 4, 6]], ["value"])
    assert list(rows) == ["value"]
    assert rows["value"].numpy().tolist() == [[70, 30, 50], [40, 40, 60]]
    for number in (2, 8):
        with pytest.raises(IndexError, match=f"no row {number}"):
            memory.read([4, number])


def test_amending_changes_only_the_given_fields_of_chosen_rows_that_are_held(memory):
    memory.amend([2, 4, 5, 8], {"seen": [True] * 4}, where=[True, True, False, True])
    assert memory["seen"].tolist() == [False, True, False, False, False]
    assert memory["value"].tolist() == [30, 40, 50, 60, 70]
