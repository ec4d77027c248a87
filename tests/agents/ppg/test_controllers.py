import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, whole_state
from support.loops import lag, lag_scenarios, seen

import tfrl
from tfrl.cli import main

PID = tfrl.PPGConfig(controller="pid", batch_size=4)


def two_inputs(**changes):
    def scenarios(count, seed):
        x0, u0, p = lag_scenarios(count, seed)
        return x0, tf.tile(u0, [1, 2]), p

    return lag(scenarios=scenarios, dynamics=lambda t, x, u, p: u[:, :1] - 2 * u[:, 1:] - x, **changes)


def scrambled(loop):
    """A network controller whose weights are anything at all."""
    policy = tfrl.PPG(loop).policy
    generator = np.random.default_rng(0)
    for weight in policy.model.trainable_weights:
        weight.assign_add(generator.normal(0, 0.05 if weight.name == "log_factors" else 0.5, weight.shape))
    return policy


def last_of(policy, observations):
    state = policy.initial_state(*np.shape(observations[0]["measurement"])[:-1])
    for observation in observations:
        action, state = policy.step(observation, state)
    return action


def test_the_gains_typed_into_a_textbook_pid_give_the_same_actions(tmp_path):
    policy = tfrl.PPG(lag(dynamics=lambda t, x, u, p: 30 * u - x), PID).policy
    policy.export(tmp_path / "pid")
    kp, ki, kd, filter_time = tfrl.load_policy(tmp_path / "pid").gains.values()

    measurements, set_points = np.random.default_rng(0).normal(size=(2, 20))
    bias = 0.7 - kp * (set_points[0] - measurements[0])
    action = 0.7
    state = policy.initial_state()
    integral = slope = 0
    for y, earlier, r in zip(measurements, [measurements[0], *measurements], set_points, strict=False):
        action, state = policy.step(seen(y, r, action), state)
        integral += 0.5 * (r - y)
        slope = (filter_time * slope + y - earlier) / (filter_time + 0.5)
        assert action == pytest.approx(bias + kp * (r - y) + ki * integral - kd * slope, abs=1e-5)


def test_whatever_its_weights_the_network_rests_only_at_zero_error():
    policy = scrambled(lag(delay=3))
    levels, actions = np.random.default_rng(1).normal(size=(2, 201, 1))
    errors = np.linspace(-2, 2, 201)[:, None].round(2)
    at_rest = seen(levels, levels + errors, actions)
    moves = last_of(policy, [at_rest] * 3) - at_rest["last_action"]
    assert np.array_equal(np.sign(moves), np.sign(errors) * np.sign(moves[-1]))


def test_near_the_set_point_the_network_is_linear():
    policy = scrambled(lag())
    errors = np.random.default_rng(1).uniform(-0.05, 0.05, 5)
    single, double = (last_of(policy, [seen(1 - factor * each, 1, 0) for each in errors]) for factor in (1, 2))
    assert single != 0 and double == pytest.approx(2 * single, rel=1e-3)


def test_taking_over_at_the_set_point_moves_nothing_also_with_a_spare_action():
    assert last_of(scrambled(two_inputs()), [seen(3, 3, [0.5, -4])]).tolist() == [0.5, -4]


@pytest.mark.parametrize("controller", ["network", "pid"])
def test_a_long_time_at_a_bound_winds_nothing_up_and_moves_keep_their_limit(controller):
    loop = lag(action_bounds=(0, 1), max_move=0.1)
    policy = tfrl.PPG(loop, tfrl.PPGConfig(controller=controller)).policy
    short, long = (last_of(policy, [seen(0, 5, 1)] * count + [seen(0, -5, 1)]) for count in (1, 200))
    assert short == long == pytest.approx(0.9, abs=1e-3) and long >= 0.9 - 1e-7


def test_the_first_controller_does_not_depend_on_units():
    kilo = lag(
        dynamics=lambda t, x, u, p: (p["gain"] * u / 1e3 + p["load"] - x) / 60,
        measure=lambda t, x, p: 273 + 10 * x,
        set_point=lambda t, p: 273 + 10 * p["target"],
        horizon=300.0,
        sample_time=30.0,
    )
    plain, other = (tfrl.PPG(loop, PID).policy.gains for loop in (lag(), kilo))
    factors = {"kp": 100, "ki": 100 / 60, "kd": 100 * 60, "filter_time": 60}
    assert [other[name] / plain[name] for name in factors] == pytest.approx(list(factors.values()), rel=1e-3)


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (lambda: lag(set_point=None), {"controller": "pid"}, "set_point must have a column"),
        (two_inputs, {"controller": "pid"}, "pairs action i"),
        (lag, {"controller": "pid", "hidden_sizes": (8,)}, "hidden_sizes has no effect"),
        (lag, {"window": 1.0}, "window has no effect"),
        (lag, {"method": tfrl.ppg.Euler()}, "Euler does not support"),
        (tfrl.problems.LQR, {"controller": "pid"}, "controller has no effect"),
    ],
)
def test_settings_that_do_not_fit_the_task_are_refused(task, settings, message):
    with pytest.raises(ValueError, match=message):
        tfrl.PPG(task(), tfrl.PPGConfig(**settings))


@pytest.mark.slow
def test_the_network_exports_as_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    policy = scrambled(two_inputs(delay=2, max_move=[0.5, np.inf], action_bounds=(-3, np.inf)))
    policy.export(tmp_path / "controller.onnx")
    observation = seen([[0.2]], [[1]], [[0.5, -1]])
    state = np.full_like(policy.initial_state(1), 0.1)
    inputs = {f"observation_{name}": value for name, value in observation.items()} | {"state": state}
    outputs = onnxruntime.InferenceSession(tmp_path / "controller.onnx").run(["action", "next_state"], inputs)
    assert np.hstack(outputs) == pytest.approx(np.hstack(policy.step(observation, state)), abs=1e-5)


@pytest.mark.slow
def test_a_network_without_set_points_learns_under_a_constraint_and_resumes_exactly(tmp_path):
    loop = lag(set_point=None, noise=0.01, constraints=lambda t, x, u, p: x - 2)
    agent = tfrl.PPG(loop, tfrl.PPGConfig(hidden_sizes=(4,), batch_size=8, optimizer="adam", learning_rate=0.02))
    agent.learn(20)
    agent.save(tmp_path / "saved")
    history = agent.learn(100)
    unbroken = whole_state(agent)
    agent.restore(tmp_path / "saved")
    agent.learn(100)
    assert_identical(whole_state(agent), unbroken)
    # Doing nothing costs 5.5, and the best constant action 1.6.
    assert history["cost"][-20:].mean() < 2 and history["violation"][-20:].max() < 0


@pytest.mark.slow
def test_two_replicas_tune_a_pid(mirrored):
    agent = tfrl.PPG(lag(), PID, strategy=mirrored)
    before = agent.policy.gains["ki"]
    assert agent.learn(3)["steps"].tolist() == [1, 2, 3] and agent.policy.gains["ki"] != before


@pytest.mark.slow
def test_the_command_line_trains_scores_and_exports_a_loop(tmp_path, capsys):
    run = str(tmp_path / "run")
    assert not main(["train", "ppg", "support.loops:lag", "--controller", "pid", "--steps", "2", "--run-dir", run])
    assert not main(["export", run, str(tmp_path / "export"), "--task", "support.loops:lag"])
    assert not main(["evaluate", str(tmp_path / "export"), "support.loops:lag"])
    assert tfrl.load_policy(tmp_path / "export").gains["kp"] > 0
