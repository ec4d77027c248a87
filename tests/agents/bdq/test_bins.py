import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_bdq
from support.tasks import Sampler

from tfrl.core.spaces.actions import DiscreteActions
from tfrl.policies.smoothing import smoothing

MIXED = spaces.Tuple([spaces.Box(0, 8, (1,)), spaces.Discrete(4)])


def test_smoothing_spreads_a_bump_over_the_bins_of_a_box_alone():
    basis = smoothing(DiscreteActions(MIXED, 3), bin_width=1.0, choices=True)
    near, far = np.exp(-0.5), np.exp(-2)
    np.testing.assert_allclose(basis[0, :3, 0], np.array([1, near, far]) / np.sqrt(1 + near**2 + far**2), 1e-6)
    np.testing.assert_array_equal(basis[1], np.eye(3))


def test_a_smoothed_network_raises_a_bins_neighbours_with_it():
    agent = tiny_bdq(
        Sampler(spaces.Box(-1, 1, (2,)), spaces.Box(0, 8, (1,))), bins=9, bin_smoothing=0.25, head_sizes=()
    )
    weights = agent._q.get_weights()
    agent._q.set_weights([np.eye(9)[4] if each.shape == (9,) else 0 * each for each in weights])
    values = np.asarray(agent._q(np.ones([1, 2])))[0]
    assert (values[5] - values[8]) / (values[4] - values[8]) == pytest.approx(np.exp(-0.5), abs=1e-3)


def test_smoothing_without_a_box_is_refused():
    with pytest.raises(ValueError, match="bin_smoothing has no effect"):
        tiny_bdq("CartPole-v1", bin_smoothing=0.3)


def test_choices_beyond_the_bins_are_left_as_they_are():
    agent = tiny_bdq(Sampler(spaces.Box(-1, 1, (2,)), spaces.Tuple([MIXED[0], spaces.Discrete(300)])), bins=3)
    outputs = np.arange(600.0)
    agent._q.set_weights([outputs if each.shape == (600,) else 0 * each for each in agent._q.get_weights()])
    np.testing.assert_allclose(np.diff(agent._q(np.ones([1, 2]))[0, 3:]), 1, 1e-4)


def test_the_choices_of_a_multidiscrete_help_their_neighbours_but_can_take_any_values():
    actions = DiscreteActions(spaces.MultiDiscrete([11, 3, 100]))
    amounts, few, many = smoothing(actions, bin_width=0.35, choices=True)
    assert amounts[5, 5] > amounts[4, 5] > 0.5 * amounts[5, 5] > 10 * amounts[0, 5]
    np.testing.assert_array_equal(few, np.eye(100))
    assert np.linalg.cond(amounts) < 20 and np.linalg.cond(many) < 20
    assert smoothing(actions, bin_width=0.35, choices=False) is None


@pytest.mark.parametrize(("dimensions", "bins"), [(2, 17), (3, 7), (9, 7)])
def test_the_automatic_bins_follow_the_number_of_dimensions(dimensions, bins):
    agent = tiny_bdq(Sampler(spaces.Box(-1, 1, (2,)), spaces.Box(0, 8, (dimensions,))))
    assert agent.policy.interface.actions.bins == (bins,) * dimensions
