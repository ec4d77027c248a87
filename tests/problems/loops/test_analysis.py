import numpy as np
import pytest
import tensorflow as tf
from support.loops import lag

import tfrl


@pytest.fixture(scope="module")
def pid():
    return tfrl.PPG(lag(), tfrl.PPGConfig(controller="pid")).policy


def largest_pole(gains, plant_gain, delay, rate=-1.0):
    """Of 1 + C(z) G(z) / z^delay, for the held plant x' = rate x + gain u."""
    kp, ki, kd, filter_time = (gains[name][0] for name in ("kp", "ki", "kd", "filter_time"))
    z = np.polynomial.Polynomial([0, 1])
    pole = np.exp(0.5 * rate)
    smoothing = (filter_time + 0.5) * z - filter_time
    controller = (kp * (z - 1) + ki * 0.5 * z) * smoothing + kd * (z - 1) ** 2
    characteristic = (z - 1) * smoothing * (z - pole) * z**delay + controller * plant_gain * (pole - 1) / rate
    return np.abs(characteristic.roots()).max()


@pytest.mark.slow
def test_a_stable_loop_has_the_poles_of_its_transfer_function_and_the_cost_that_evaluate_gives(pid, tmp_path):
    loop = lag(noise=0.02, action_bounds=(-5, 1.2), constraints=lambda t, x, u, p: x - 1)
    report = tfrl.analyze(pid, loop, scenarios=12, seed=3)
    gain, load, target = (report.parameters[name][:, 0] for name in ("gain", "load", "target"))
    out_of_reach = np.maximum(target - (1.2 * gain + load), 0)
    free = out_of_reach == 0
    assert 0 < free.sum() < 12 and report.settled.all()
    assert report.offset == pytest.approx(out_of_reach, abs=1e-4)
    assert report.spectral_radius[free] == pytest.approx(
        [largest_pole(pid.gains, each, 1) for each in gain[free]], 1e-3
    )

    evaluation = tfrl.evaluate(pid, loop, episodes=12, seed=3)
    assert report.cost == pytest.approx(-evaluation.returns, rel=1e-4)
    highest = report.responses.measurement.max(axis=0)[:, 0]
    assert (report.violation >= highest - 1 - 1e-5).all() and report.violation == pytest.approx(highest - 1, abs=0.05)
    assert report.worst == report.violation.argmax()
    report.plot(tmp_path / "report.png")
    assert (tmp_path / "report.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_loop_that_swings_between_its_limits_is_linearised_at_its_unstable_point_of_rest(pid):
    report = tfrl.analyze(pid, lag(delay=9, max_move=0.2, action_bounds=(-1, 3)), scenarios=3)
    poles = [largest_pole(pid.gains, gain, 9) for gain in report.parameters["gain"][:, 0]]
    assert min(poles) > 1 and report.spectral_radius == pytest.approx(poles, rel=1e-3)
    assert not report.settled.any() and report.offset.min() > 0.1


@pytest.mark.slow
def test_scenarios_that_blow_up_leave_the_others_whole(pid):
    loop = lag(dynamics=lambda t, x, u, p: p["gain"] * u - x + tf.nn.relu(p["load"]) * 1e3 * x**2)
    with pytest.warns(RuntimeWarning, match="blew up in"):
        report = tfrl.analyze(pid, loop, scenarios=6)
    blown = report.parameters["load"][:, 0] > 0
    assert 0 < blown.sum() < 6
    assert np.isinf([report.cost[blown], report.offset[blown]]).all() and (report.spectral_radius[blown] > 1).all()
    assert report.offset[~blown].max() < 1e-4 and report.spectral_radius[~blown].max() < 1


def test_a_loop_with_other_signals_is_refused(pid):
    with pytest.raises(ValueError, match="The policy observes"):
        tfrl.analyze(pid, lag(set_point=None))
    with pytest.raises(TypeError, match="ControlLoop"):
        tfrl.analyze(pid, tfrl.problems.LQR())


def test_the_first_gains_stabilise_an_unstable_plant_that_answers_the_other_way():
    loop = lag(dynamics=lambda t, x, u, p: 0.3 * x - 40 * u, horizon=20.0)
    assert largest_pole(tfrl.PPG(loop, tfrl.PPGConfig(controller="pid")).policy.gains, -40, 1, rate=0.3) < 1
