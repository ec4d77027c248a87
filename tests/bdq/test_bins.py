import numpy as np
import pytest
from gymnasium import spaces
from support.agents import iterate, tiny_bdq
from support.tasks import Sampler

from tfrl.bdq.bins import hierarchy, smoothing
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


def test_smoothing_spreads_a_bump_over_the_bins_of_a_box_alone():
    levels, basis = smoothing(DiscreteActions(MIXED, 3), 1.0)
    near, far = np.exp(-0.5), np.exp(-2)
    np.testing.assert_allclose(basis[0, :3, 0], np.array([1, near, far]) / np.sqrt(1 + near**2 + far**2), 1e-6)
    np.testing.assert_array_equal(basis[1], np.eye(4))
    assert not levels.any() and not basis[0, :3, 3].any()


def test_a_smoothed_network_raises_a_bins_neighbours_with_it():
    agent = tiny_bdq(
        Sampler(spaces.Box(-1, 1, (2,)), spaces.Box(0, 8, (1,))), bins=9, bin_smoothing=0.25, head_sizes=()
    )
    weights = agent._q.get_weights()
    agent._q.set_weights([np.eye(9)[4] if each.shape == (9,) else 0 * each for each in weights])
    values = np.asarray(agent._q(np.ones([1, 2])))[0]
    assert (values[5] - values[8]) / (values[4] - values[8]) == pytest.approx(np.exp(-0.5), abs=1e-3)


@pytest.mark.parametrize("option", [{"bin_growth_steps": 10}, {"bin_smoothing": 0.3}])
def test_linking_bins_without_a_box_is_refused(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} has no effect"):
        tiny_bdq("CartPole-v1", **option)
