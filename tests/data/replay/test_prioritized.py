import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfrl.core.errors import NonFiniteError
from tfrl.data.replay import PrioritizedMemory
from tfrl.data.replay.sum_tree import SumTree

FIELDS = {"number": tf.TensorSpec([], tf.int64)}


def with_priorities(priorities, capacity=5, **options):
    memory = PrioritizedMemory(capacity, FIELDS, **{"priority_exponent": 1.0} | options)
    memory.add({"number": np.arange(len(priorities))})
    memory.update_priorities(np.arange(len(priorities)), priorities)
    return memory


def test_rows_are_drawn_in_proportion_and_empty_or_zero_slots_never():
    drawn = with_priorities([1, 1, 8, 0]).sample(20_000, seed=0)["number"]
    counts = np.bincount(drawn, minlength=5)
    np.testing.assert_allclose(counts[:3] / 20_000, [0.1, 0.1, 0.8], atol=0.01)
    assert counts[3:].tolist() == [0, 0]


def test_draws_through_several_levels_follow_the_powers_of_the_priorities():
    priorities = np.random.default_rng(0).uniform(1, 30, 300)
    expected = priorities**0.5 / np.sum(priorities**0.5)
    memory = with_priorities(priorities, capacity=5000, priority_exponent=0.5)
    np.testing.assert_allclose(memory.probabilities(), expected)
    counts = np.bincount(memory.sample(60_000, seed=0)["number"], minlength=300)
    assert stats.chisquare(counts, 60_000 * expected).pvalue > 0.01


def test_exponent_zero_is_uniform_but_still_skips_zero_priorities():
    np.testing.assert_allclose(with_priorities([1, 0, 8], priority_exponent=0).probabilities(), [0.5, 0, 0.5])


def test_importance_weights_anneal_to_the_full_correction():
    memory = with_priorities([1, 4], importance_exponent=0.25, anneal_updates=3)
    for exponent in (0.5, 0.75, 1.0, 1.0):
        sample = memory.sample(100, seed=0)
        np.testing.assert_allclose(sample["weight"], np.array([1, 4**-exponent])[sample["number"]], rtol=1e-6)
        memory.update_priorities([0], [1.0])
    assert with_priorities([1], importance_exponent=0.25, anneal_updates=None).importance_exponent == 0.25


def test_new_rows_get_the_highest_priority_so_far_and_dropped_rows_none():
    memory = with_priorities([1, 5, 2], capacity=3)
    memory.add({"number": 3})
    np.testing.assert_allclose(memory.probabilities(), np.array([5, 2, 5]) / 12)
    tf.function(lambda: memory.drop(1), jit_compile=True, autograph=False)()
    np.testing.assert_allclose(memory.probabilities(), np.array([2, 5]) / 7)


@pytest.mark.parametrize(
    ("slots", "priorities", "error"),
    [
        ([0, 1], [2.0, np.nan], NonFiniteError),
        ([0, 1], [2.0, -1.0], ValueError),
        ([0, 2], [2.0, 2.0], IndexError),
        ([0, 1], [2.0], ValueError),
        ([0.5, 1.0], [0, 1], TypeError),
    ],
)
def test_bad_updates_are_refused_and_change_nothing(slots, priorities, error):
    memory = with_priorities([1, 3])
    with pytest.raises(error):
        memory.update_priorities(slots, priorities)
    assert memory.probabilities().tolist() == [0.25, 0.75]


def test_compiled_updates_skip_bad_entries():
    memory = with_priorities([1, 1, 2])
    update = tf.function(memory.update_priorities, jit_compile=True, autograph=False)
    update(tf.constant([0, 1, 2, 3, 99, -1]), tf.constant([5.0, np.inf, -1.0, 7.0, 7.0, 7.0]))
    assert memory.probabilities().tolist() == [5 / 8, 1 / 8, 2 / 8]


def test_with_nothing_to_draw_eager_code_raises_and_compiled_code_gets_zero_weights():
    memory = with_priorities([0, 0])
    with pytest.raises(ValueError, match="every priority is zero"):
        memory.sample(2)
    assert tf.function(lambda: memory.sample(2), autograph=False)()["weight"].numpy().tolist() == [0, 0]


def test_the_names_that_samples_use_are_reserved():
    with pytest.raises(ValueError, match="another name"):
        PrioritizedMemory(2, {"weight": tf.TensorSpec([])})


def test_the_total_does_not_drift():
    tree = SumTree(1000)
    tree.set(tf.range(1000, dtype=tf.int64), tf.fill([1000], tf.constant(1e-3, tf.float64)))

    @tf.function(jit_compile=True)
    def swing():
        for _ in tf.range(1000):
            for mass in (1e9, 1e-3):
                tree.set(tf.constant([7], tf.int64), tf.constant([mass], tf.float64))

    swing()
    assert tree.total().numpy() == pytest.approx(1.0, rel=1e-14)
    tree.set(tf.constant([7, 7, 7], tf.int64), tf.constant([1.0, 2.0, 3.0], tf.float64))
    assert tree.total().numpy() == pytest.approx(np.sum(tree.levels[0]), rel=1e-14)


def test_the_extreme_draws_land_on_slots_with_mass():
    tree = SumTree(200)
    tree.set(tf.constant([35, 37, 150], tf.int64), tf.constant([0.1, 0.2, 0.3], tf.float64))
    slots, masses = tree.draw(tf.constant([[0, 1 - 2**-53]] * 2, tf.float64))
    assert (slots.numpy().tolist(), masses.numpy().tolist()) == ([35, 150], [0.1, 0.3])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("laps", [0, 2])
def test_a_priority_never_lands_on_the_row_that_replaced_the_sampled_one(compiled, laps):
    memory = PrioritizedMemory(4, FIELDS)
    memory.add({"number": np.arange(-4 * laps, 4)})
    stale = memory.sample(64)
    memory.add({"number": 4})
    fresh = memory.sample(64)
    update = tf.function(memory.update_priorities, jit_compile=True) if compiled else memory.update_priorities
    update(stale["slot"][stale["number"] == 0][:1], tf.constant([1e-6]))
    assert memory.probabilities().tolist() == [0.25] * 4
    update(fresh["slot"][fresh["number"] == 4][:1], tf.constant([0.0]))
    assert memory.probabilities().tolist() == [1 / 3, 1 / 3, 1 / 3, 0]
