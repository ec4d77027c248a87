import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial.transform import Rotation

from tfrl.math.seeds import make_seed
from tfrl.problems import CartPoleSwingUp, DifferentialDrive, Pendulum, Quadrotor
from tfrl.problems.functions import draw_states, rates


def at(kind, x, u):
    t, x, u = (tf.constant([each], tf.float64) for each in (0.0, list(x), list(u)))
    return [each[0].numpy() for each in rates(kind(dtype="float64"), t, x, u)]


@pytest.mark.parametrize("turns", [-2, 0, 3])
def test_the_pendulum_measures_its_cost_from_upright_in_any_turn(turns):
    slope, cost = at(Pendulum, [np.pi / 2 + 2 * np.pi * turns, 2], [10])
    np.testing.assert_allclose(slope, [2, 0.2])
    assert cost == pytest.approx(np.pi**2 / 4 + 0.4 + 0.1)


def test_the_drive_moves_along_its_heading_and_turns_towards_the_slower_wheel():
    slope, cost = at(DifferentialDrive, [3, 4, np.pi / 2, 1, 3], [-1, 2])
    np.testing.assert_allclose(slope, [0, 1, 1, -1, 2], atol=1e-15)
    assert cost == pytest.approx(26.5)


def test_the_cart_pole_obeys_its_equations_of_motion_under_a_clipped_force():
    angle, rate = 2.0, -1.5
    (velocity, turning, x2, angle2), cost = at(CartPoleSwingUp, [3, angle, 0.7, rate], [4])
    assert (velocity, turning) == (0.7, rate)
    assert 1.1 * x2 + 0.05 * np.cos(angle) * angle2 == pytest.approx(10 + 0.05 * rate**2 * np.sin(angle))
    assert 0.05 * np.cos(angle) * x2 + 0.03442 * angle2 == pytest.approx(0.4905 * np.sin(angle))
    assert cost == pytest.approx(0.09 - np.cos(angle))


def test_the_quadrotor_rotates_and_thrusts_as_scipy_says():
    rng = np.random.default_rng(0)
    x, u = 0.5 * rng.normal(size=12), rng.normal(size=4)
    slope, cost = at(Quadrotor, x, u)
    attitude = Rotation.from_euler("ZYX", x[5:2:-1])
    later = (attitude * Rotation.from_rotvec(1e-7 * x[9:])).as_euler("ZYX")[::-1]
    expected = [x[6:9], (later - x[3:6]) / 1e-7, attitude.apply([0, 0, u[0]]) - [0, 0, 9.8], u[1:]]
    np.testing.assert_allclose(slope, np.concatenate(expected), atol=1e-6)
    assert cost == pytest.approx(x[:3] @ x[:3] + x[6:9] @ x[6:9] + 0.01 * u @ u)


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [
        (Pendulum, [np.pi, 0], np.array([np.pi, 1]) / 3**0.5),
        (DifferentialDrive, [0, 0, np.pi, 0, 0], np.array([5, 5, np.pi, 0, 0]) / 3**0.5),
        (CartPoleSwingUp, [0, np.pi, 0, 0], np.array([0.1, 0.1, 0, 0]) / 3**0.5),
        (Quadrotor, [0] * 12, np.array([2.5 / 3**0.5] * 3 + [0.1] * 9)),
    ],
)
def test_start_states_have_their_stated_spread(kind, mean, deviation):
    states = draw_states(kind(dtype="float64"), 10_000, make_seed(0)).numpy()
    assert np.all(np.abs(states.mean(axis=0) - mean) <= 0.05 * deviation)
    np.testing.assert_allclose(states.std(axis=0), deviation, rtol=0.03)
