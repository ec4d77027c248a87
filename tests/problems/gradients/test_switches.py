"""Switches that nobody declared, against closed forms."""

import numpy as np
import pytest
import tensorflow as tf
from support.problems import gradient_of, number, uncontrolled

import tfrl
from tfrl import SolverError
from tfrl.ppg import Euler, Event, PolicyGradient, Quadrature


def choose(condition, yes, no):
    return tf.where(condition, tf.constant(yes, tf.float64), no)


def test_a_jump_at_a_level_counts_once_with_or_without_an_event_on_it():
    """x' = q / where(x < 1, 1, 4), four times over: with < and <=, and the last two with an event as well."""
    q = [number(1.0) for _ in range(4)]

    def field(t, x):
        below = [x[:, 0] < 1, x[:, 1] <= 1, x[:, 2] < 1, x[:, 3] <= 1]
        return [rate / choose(each, 1, 4) for rate, each in zip(q, below, strict=True)]

    events = [Event(lambda t, x, index=index: 1 - x[:, index], lambda t, x: x) for index in (2, 3)]
    problem = uncontrolled(field, 4, 2.0, events=events, terminal_cost=lambda x: tf.reduce_sum(x, axis=1))
    result = gradient_of(problem, q)(np.zeros([1, 4]))
    np.testing.assert_allclose(result.final_state, 1.25)
    np.testing.assert_allclose(result.gradients, 0.5)


def test_a_short_pulse_is_never_missed_however_it_is_written():
    """Each row has its own start and width, as entries of its state."""

    def field(t, x):
        start, width = x[:, 0], x[:, 1]
        offset = t - start - width / 2
        pulses = [(t > start) & (t < start + width), tf.abs(offset) < width / 2, offset**2 < width**2 / 4]
        return [0, 0, *(tf.cast(each, t.dtype) for each in pulses)]

    problem = uncontrolled(field, 5, 3600.0, dtype="float32", terminal_cost=lambda x: tf.reduce_sum(x[:, 2:], axis=1))
    generator = np.random.default_rng(0)
    starts = np.append(generator.uniform(0, 3400, 90), 360 * np.arange(10) + 144)
    widths = generator.choice([1, 10, 120], 100)
    result = PolicyGradient(problem, lambda t, x: x[:, :1], [])(np.pad(np.stack([starts, widths], 1), [[0, 0], [0, 3]]))
    np.testing.assert_allclose(result.final_state[:, 2:], np.tile(widths[:, None], 3), atol=2e-3)
    np.testing.assert_allclose(100 * result.x0_gradient[1:, :2], np.tile([0, 3], [99, 1]), atol=1e-2)


def test_a_log_that_is_read_by_its_index_is_followed_to_its_last_entry():
    log = tf.Variable(np.zeros(300, np.float32))
    log[101:116].assign(np.full(15, 0.0475))
    problem = uncontrolled(lambda t, x: [tf.gather(log, tf.cast(t / 4, tf.int32))], 1, 1200.0, dtype="float32")
    with tf.GradientTape() as tape:
        _, states = gradient_of(problem, [log], Quadrature()).simulate([[0.0]], np.arange(0, 1201, 4.0))
        last = states[-1, 0, 0]
    np.testing.assert_allclose(states[1:, 0, 0], 4 * np.cumsum(log), atol=1e-4)
    assert float(last) == pytest.approx(2.85, rel=1e-4)
    np.testing.assert_allclose(tape.gradient(last, log), 4, rtol=1e-3)


@pytest.mark.slow
def test_other_ways_to_jump_and_a_branch_that_is_undefined_past_its_end():
    """The first entry rises at 1 from 0, and the others each integrate something that jumps where it passes `level`."""
    level = number(0.7)

    @tf.function
    def decorated(z):
        return choose(z > 0, 1, 0) + 0 * tf.nn.silu(z)

    def force(z):
        with tf.GradientTape() as tape:
            tape.watch(z)
            energy = tf.nn.relu(z)
        return tape.gradient(energy, z)

    def field(t, x):
        z = x[:, 0] - level
        return [
            1,
            decorated(z),
            (z / tf.abs(z) + 1) / 2,
            tf.cast(tf.argmax(tf.stack([-z, z, z - 9]), axis=0), z.dtype),
            (np.pi + 0.3 - tf.atan2(-tf.sin(z), -tf.cos(z))) / (2 * np.pi),
            force(z),
            choose(tf.equal(tf.nn.relu(z), 0), 0, 1),
            tf.where(z < 0, tf.where(z < 0, -z, 1) ** 1.5, 1),
        ]

    problem = uncontrolled(field, 8, 2.0, terminal_cost=lambda x: tf.reduce_sum(x[:, 1:] * 2.0 ** np.arange(7), axis=1))
    result = gradient_of(problem, [level])(np.zeros([1, 8]))
    np.testing.assert_allclose(result.final_state[0], [2, *[1.3] * 6, 1.3 + 0.4 * 0.7**2.5], rtol=1e-4)
    # Each jump of 1 comes later, and the angle and the root also depend on the level between the jumps.
    assert float(result.gradients[0]) == pytest.approx(-127 + 8 / np.pi + 64 * 0.7**1.5, rel=1e-4)


def test_a_policy_that_switches_at_a_variable_and_a_kink_at_the_equilibrium():
    """Full speed up to `near`, and then a decay to 1, with a gain that changes there. Its limits are variables too."""
    near, gain = tf.Variable(0.5), tf.Variable(8.0)

    def policy(t, x):
        error = 1 - x
        return tf.where(x < near, 2.0, gain * error * tf.where(tf.tanh(error) > 0, 1.0, 2.0))

    problem = tfrl.ControlProblem(
        lambda t, x, u: u, lambda t, x, u: 1 - x[:, 0], lambda count, seed: tf.zeros([count, 1]), 20.0, 1
    )
    result = PolicyGradient(problem, policy, [near, gain])([[0.0]])
    assert float(result.loss) == pytest.approx(0.5 / 2 - 0.5**2 / 4 + 0.5 / 8, rel=1e-3)
    np.testing.assert_allclose(result.gradients, [(1 - 0.5) / 2 - 1 / 8, -0.5 / 64], rtol=1e-2)
    assert result.evaluations.f < 1500


def friction(t, x):
    return [0.5 - tf.sign(x[:, 0])]


def test_sliding_is_an_error_that_names_the_line_and_a_smooth_form():
    with pytest.raises(SolverError, match=r"t = 2 of.*slides.*test_switches.py \(return \[0.5 - tf.sign.*tf.tanh"):
        gradient_of(uncontrolled(friction, 1, 3.0, dtype="float32")).solve([[1.0]])


def test_euler_refuses_a_jump_but_not_a_clip():
    with pytest.raises(ValueError, match=r"Euler does not support the switch at .*tf.sign"):
        gradient_of(uncontrolled(friction, 1, 3.0), [], Euler())([[1.0]])
    clip = uncontrolled(lambda t, x: [tf.where(t < 1, t, 1)], 1, 2.0)
    assert float(gradient_of(clip, [], Euler(step=0.5))([[0.0]]).loss) == pytest.approx(1.25)


def test_an_environment_and_an_evaluation_see_a_short_pulse():
    def dynamics(t, x, u):
        return tf.where(tf.abs(t - 1234) < 5, 1.0, 0.0)[:, None] * u

    problem = tfrl.ControlProblem(
        dynamics,
        lambda t, x, u: 0 * t,
        lambda count, seed: tf.zeros([count, 1]),
        3600.0,
        1,
        terminal_cost=lambda x: x[:, 0],
    )
    for task in (problem, problem.as_env(600.0, action_bounds=(0, 3))):
        assert tfrl.evaluate(lambda x: [2.0], task, episodes=2).mean == pytest.approx(-20, rel=1e-4)


def test_an_event_just_before_the_end_of_an_environments_step_acts():
    """Row by row, its time is 0 to 3 roundings before the end of the first step."""
    times = np.float32(1) - np.arange(4, dtype=np.float32) * np.spacing(np.float32(0.5))
    problem = tfrl.ControlProblem(
        lambda t, x, u: 0 * x,
        lambda t, x, u: 0 * t,
        lambda count, seed: tf.stack([np.resize(times, count), tf.zeros([count])], axis=1),
        2.0,
        1,
        events=[Event(lambda t, x: x[:, 0] - t, lambda t, x: tf.add(x, [0, 1]))],
        terminal_cost=lambda x: x[:, 1],
    )
    scores = tfrl.evaluate(lambda x: [0.0], problem.as_env(1.0, action_bounds=(-1, 1)), episodes=4)
    np.testing.assert_array_equal(scores.returns, -1)


@pytest.mark.slow
def test_the_stiff_solver_passes_through_a_jump():
    """x' = 1 + u below 1 and a quarter of that above. At u = 0, x(2) = 1.25 and its derivative by u is 0.5."""
    u = number(0.0)
    problem = uncontrolled(lambda t, x: [(1 + u) / choose(x[:, 0] < 1, 1, 4)], 1, 2.0, terminal_cost=lambda x: x[:, 0])
    result = gradient_of(problem, [u], Quadrature(solver="bdf"))([[0.0]])
    np.testing.assert_allclose([result.loss, *result.gradients], [1.25, 0.5], rtol=1e-3)


@pytest.mark.slow
def test_switches_at_one_instant_keep_their_own_gradients_beside_pieces_that_are_undefined():
    """First two levels coincide, and one has a root on its near side. Then a level has a root on each side."""
    levels = [number(0.7) for _ in range(3)]

    def root(z):
        return tf.where(z > 0, z, 1) ** 1.5

    def field(t, x):
        a, b = (x[:, 0] - level for level in levels[:2])
        return [1, choose(a < 0, 0, 1), tf.where(b < 0, root(-b), 2)]

    problem = uncontrolled(field, 3, 2.0, terminal_cost=lambda x: x[:, 1] + x[:, 2])
    result = gradient_of(problem, levels[:2])(np.zeros([1, 3]))
    np.testing.assert_allclose(result.gradients, [-1, 0.7**1.5 - 2], rtol=1e-4)

    def both_sides(t, x):
        z = x[:, 0] - levels[2]
        return [1, tf.where(z < 0, root(-z), 3 + root(z))]

    problem = uncontrolled(both_sides, 2, 2.0, terminal_cost=lambda x: x[:, 1])
    result = gradient_of(problem, levels[2:])(np.zeros([1, 2]))
    np.testing.assert_allclose(result.gradients, [0.7**1.5 - 3 - 1.3**1.5], rtol=1e-4)
