import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_bdq
from support.tasks import Sampler

from tfrl.agents.bdq.bins import smoothing
from tfrl.core.spaces.actions import DiscreteActions

MIXED = spaces.Tuple([spaces.Box(0, 8, (1,)), spaces.Discrete(4)])


def test_smoothing_spreads_a_bump_over_the_bins_of_a_box_alone():
    basis = smoothing(DiscreteActions(MIXED, 3), 1.0)
    near, far = np.exp(-0.5), np.exp(-2)
    np.testing.assert_allclose(basis[0, :3, 0], np.array([1, near, far]) / np.sqrt(1 + near**2 + far**2), 1e-6)
    np.testing.assert_array_equal(basis[1], np.eye(4))
    assert not basis[0, :3, 3].any()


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
