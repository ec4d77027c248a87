import numpy as np
import pytest
from gymnasium import spaces
from support.agents import iterate, tiny_bdq
from support.tasks import Sampler

from tfrl.bdq.bins import hierarchy
from tfrl.spaces.actions import DiscreteActions

MIXED = spaces.Tuple([spaces.Box(0, 8, (1,)), spaces.Discrete(4)])


def test_levels_halve_the_gaps_and_a_correction_fades_to_its_neighbours():
    levels, basis = hierarchy(DiscreteActions(MIXED, 9))
    assert levels.tolist() == [[0, 2, 1, 2, 0, 2, 1, 2, 0], [0] * 9]
    assert basis[0, 4].tolist() == [0, 0.25, 0.5, 0.75, 1, 0.75, 0.5, 0.25, 0]
    assert basis[0, 2].tolist() == [0, 0.25, 0.5, 0.25, 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(basis[1], np.eye(9))


@pytest.mark.parametrize("bins", [2, 4, 6, 11, 33])
def test_any_number_of_bins_can_take_any_values(bins):
    assert np.linalg.matrix_rank(hierarchy(DiscreteActions(spaces.Box(0, 1, (1,)), bins)).basis[0]) == bins


@pytest.mark.parametrize("head_sizes", [(), (3,)])
def test_finer_bins_are_tried_in_turn_and_until_then_lie_between_their_neighbours(head_sizes, eager):
    task = Sampler(spaces.Box(-1, 1, (2,)), MIXED)
    agent = tiny_bdq(task, bins=9, bin_growth_steps=128, head_sizes=head_sizes, learning_rate=0.1)
    memory = agent._engine.local.values[0].state.experience.memory
    for tried in (3, 5, 9):
        iterate(agent, 1)
        rows = memory[:]["action"][-128:]
        known = np.linspace(0, 8, tried).astype(int)
        assert set(rows[:, 0]) == set(known) and set(rows[:, 1]) == {0, 1, 2, 3}
        values = np.asarray(agent.policy.model(np.ones([1, 2])))[0, :9]
        np.testing.assert_allclose(values, np.interp(range(9), known, values[known]), atol=1e-5)
        assert np.abs(np.diff(values[known], 2)).max() > 1e-4


def test_growth_without_bins_to_grow_is_refused():
    with pytest.raises(ValueError, match="bin_growth_steps has no effect"):
        tiny_bdq("CartPole-v1", bin_growth_steps=10)
