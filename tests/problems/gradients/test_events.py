"""Events, alone and together with jump times and saved times, against closed forms and SciPy."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from scipy.integrate import solve_ivp
from support.problems import TIGHT, gradient_of, name, number, uncontrolled

from tfrl import SolverError
from tfrl.ppg import Backsolve, Euler, Event, Interpolating, Quadrature

G = 9.81


def falling(t, x):
    return [x[:, 1], -G]


def height(t, x):
    return x[:, 0]


@functools.cache
def ball():
    e = number(0.8)
    bounce = Event(height, lambda t, x: tf.stack([x[:, 0], -e * x[:, 1]], axis=1))
    return gradient_of(uncontrolled(falling, 2, 1.0, events=[bounce]), [e]), e


def test_a_bouncing_ball_has_its_closed_form():
    gradient, e = ball()
    e.assign(0.8)
    result = gradient([[1.0, 0.0]])
    found = result.loss, result.x0_gradient[0, 0], result.gradients[0]
    np.testing.assert_allclose(found, [0.468004, 1.386502, 2.429447], atol=1e-6)


def test_bounces_far_shorter_than_a_step_are_all_found():
    gradient, e = ball()
    e.assign(0.99)
    speed = 0.99 * np.sqrt(2 * G * 1e-3)
    left = 1 - np.sqrt(2e-3 / G)
    while left > 2 * speed / G:
        left, speed = left - 2 * speed / G, 0.99 * speed
    np.testing.assert_allclose(gradient([[1e-3, 0.0]]).final_state[0, 1], speed - G * left, atol=1e-9)


@pytest.mark.parametrize(("restitution", "rest"), [(0.8, r"0\.40637"), (0.0, r"0\.04515")])
def test_a_ball_that_comes_to_rest_raises_and_never_falls_through(restitution, rest):
    gradient, e = ball()
    e.assign(restitution)
    with pytest.raises(SolverError, match=rf"t = {rest}.*again and again.*events\[0\] \(height\)"):
        gradient([[0.01, 0.0]])


# A body with drag and a thrust that stops at a set time bounces on a moving floor, until it reaches a wall.
PARAMETERS = np.array([0.3, 0.9, 0.75, 0.05, 2.0])  # drag, stop, restitution, the floor's swing, the wall
X0 = np.array([[1.0, 0.0, 0.0], [0.3, -1.0, 0.9], [6.0, 8.0, -1.0]])  # They bounce twice, thrice and end, and never.
TIMES = np.array([1.9, 0.0, 0.4, 1.2, 0.4, 2.0])
WEIGHTS = np.random.default_rng(0).normal(size=(len(TIMES), *X0.shape))


def hybrid(xp, p):
    return (
        lambda t, x, early: [x[1], 3 * early - G - p[0] * x[1] * xp.cos(x[2]), 0.8 + 0.1 * x[0]],
        lambda t, x, early: (1 + early) * x[0] ** 2 + t * x[1],
        lambda t, x: x[0] - p[3] * xp.sin(3 * t),
        lambda t, x: [x[0], -p[2] * x[1] + (1 + p[2]) * 3 * p[3] * xp.cos(3 * t), x[2] + 0.01 * x[1] * t],
        lambda t, x: p[4] - x[2],
        lambda x: p[0] * x[1] ** 2 + x[0],
    )


def by_scipy(p, x0):
    field, cost, floor, bounce, wall, terminal = hybrid(np, p)
    floor.terminal = wall.terminal = True
    floor.direction = wall.direction = -1
    total = 0
    for row, start in enumerate(x0):
        t, y, states = 0.0, np.append(start, 0), np.zeros([len(TIMES), 3])
        while t < 2:
            early = float(t < p[1])
            part = solve_ivp(
                lambda t, y, early=early: [*field(t, y, early), cost(t, y, early)],
                (t, p[1] if early else 2),
                y,
                "DOP853",
                events=[floor, wall],
                dense_output=True,
                rtol=1e-13,
                atol=1e-13,
                max_step=0.1,
            )
            states[t <= TIMES] = part.sol(np.minimum(TIMES[t <= TIMES], part.t[-1]))[:3].T
            t, y = part.t[-1], part.y[:, -1]
            if part.t_events[1].size:
                break
            y = np.append(bounce(t, y), y[3]) if part.t_events[0].size else y
        total += (1 + row) * (y[3] + terminal(y)) + np.sum(WEIGHTS[:, row] * states)
    return total


@functools.cache
def reference():
    def along(step):
        return (
            by_scipy(PARAMETERS + step[:5], X0 + step[5:].reshape(3, 3))
            - by_scipy(PARAMETERS - step[:5], X0 - step[5:].reshape(3, 3))
        ) / 2e-6

    return by_scipy(PARAMETERS, X0), [along(1e-6 * each) for each in np.eye(14)]


@pytest.mark.parametrize("method", [Interpolating(**TIGHT), Quadrature(**TIGHT)], ids=name)
@pytest.mark.slow
def test_events_jumps_and_saved_times_together_match_scipys_finite_differences(method):
    p = list(map(number, PARAMETERS))
    field, cost, floor, bounce, wall, terminal = hybrid(tf, p)
    entries = functools.partial(tf.unstack, axis=1)
    problem = uncontrolled(
        lambda t, x: field(t, entries(x), tf.cast(t < p[1], t.dtype)),
        3,
        2.0,
        cost=lambda t, x, u: cost(t, entries(x), tf.cast(t <= p[1], t.dtype)),
        terminal_cost=lambda x: terminal(entries(x)),
        jump_times=[7.0, p[1]],
        events=[
            Event(lambda t, x: floor(t, entries(x)), lambda t, x: tf.stack(bounce(t, entries(x)), axis=1)),
            Event(lambda t, x: wall(t, entries(x))),
        ],
    )
    x0 = tf.constant(X0)
    with tf.GradientTape() as tape:
        tape.watch(x0)
        costs, states = gradient_of(problem, p, method).simulate(x0, TIMES)
        total = tf.reduce_sum(costs * [1, 2, 3]) + tf.reduce_sum(WEIGHTS * states)
    *by_parameters, by_start = tape.gradient(total, [*p, x0])
    value, derivatives = reference()
    assert states.numpy()[[0, -1], 1, 2] == pytest.approx(2), "The wall ends the second row."
    assert float(total) == pytest.approx(value, rel=1e-8)
    np.testing.assert_allclose([*by_parameters, *np.ravel(by_start)], derivatives, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_events_at_one_instant_a_switch_on_the_surface_and_a_threshold_that_jumps():
    """Two like entries turn back together. A third doubles its speed at 0, and a fourth restarts when told to."""
    told = number(1.25)

    def turn(index):
        return Event(lambda t, x: x[:, index], lambda t, x: x + tf.one_hot(index, 4, dtype=x.dtype))

    events = [
        turn(0),
        turn(1),
        Event(lambda t, x: x[:, 2], lambda t, x: x),
        Event(lambda t, x: tf.where(t < told, 9 - x[:, 3], 1 - x[:, 3]), lambda t, x: x * [1, 1, 1, 0]),
    ]
    problem = uncontrolled(
        lambda t, x: [-1, -1, tf.cast(x[:, 2] >= 0, x.dtype) - 2, 1],
        4,
        1.5,
        terminal_cost=lambda x: tf.reduce_sum(x * [1, 10, 100, 1000], axis=1),
        events=events,
        jump_times=[told],
    )
    result = gradient_of(problem, [told], Quadrature(max_step=1))([[0.8, 0.8, 1.0, 0.0]])
    np.testing.assert_allclose(result.final_state[0], [0.3, 0.3, -1, 0.25], atol=1e-4)
    np.testing.assert_allclose(result.x0_gradient[0], [1, 10, 200, 0], atol=1e-4)
    assert float(result.gradients[0]) == pytest.approx(-1000)


def test_a_touch_between_two_samples_ends_the_trajectory():
    problem = uncontrolled(lambda t, x: [1], 1, 10.0, events=[Event(lambda t, x: (x[:, 0] - 0.53) ** 2 - 1e-6)])
    trajectory, _ = gradient_of(problem).solve([[0.0]])
    assert float(trajectory.end_time[0]) == pytest.approx(0.529)
    assert float(trajectory(10)[0, 0]) == pytest.approx(0.529)


@pytest.mark.parametrize("method", [Backsolve(), Euler()], ids=name)
def test_a_method_that_cannot_do_something_refuses_it_by_name(method):
    with pytest.raises(ValueError, match=f"{name(method)} does not support events"):
        gradient_of(uncontrolled(falling, 2, 1.0, events=[Event(height)]), [], method)
    with pytest.raises(ValueError, match=f"{name(method)} does not support simulate"):
        gradient_of(uncontrolled(falling, 2, 1.0), [], method).simulate([[1.0, 0.0]], [0.5])


def test_a_bad_event_is_named():
    with pytest.raises(TypeError, match="condition must be a function"):
        Event(0.0)
    with pytest.raises(TypeError, match="events must be a list"):
        uncontrolled(falling, 2, 1.0, events=[height])
    with pytest.raises(ValueError, match=r"events\[0\]\.condition must return shape \[batch\]"):
        gradient_of(uncontrolled(falling, 2, 1.0, events=[Event(lambda t, x: x)]), [number(0)])([[1.0, 0.0]])


@pytest.mark.slow
def test_all_events_on_one_surface_fire_in_order_though_the_first_leaves_it():
    """A lift by `rise`, a sum of the heights after it, and a stop at the third. The conditions round differently."""
    rise = number(0.3)
    events = [
        Event(lambda t, x: x[:, 0] - 0.1, lambda t, x: x + rise * np.array([1, 0])),
        Event(lambda t, x: 3 * x[:, 0] - 0.3, lambda t, x: x + x[:, :1] * np.array([0, 1])),
        Event(lambda t, x: tf.where(t > 1.4, x[:, 0] / 7 - 0.1 / 7, 1)),
    ]
    problem = uncontrolled(lambda t, x: [-1, 0], 2, 9.0, events=events, cost=lambda t, x, u: 1 + 0 * t)
    trajectory, pullback = gradient_of(problem, [rise]).solve([[1.0, 0.0]])
    np.testing.assert_allclose([*trajectory.end_time, *trajectory.final_state[0]], [1.5, 0.4, 1.2])
    assert float(pullback([1.0], [[0.0, 10.0]]).gradients[0]) == pytest.approx(2 + 1 + 30)


def test_a_condition_that_rises_for_a_moment_fires_as_it_falls():
    events = [Event(lambda t, x: x[:, 0] - 1)]
    excess = 10 ** np.random.default_rng(0).uniform(-4, -1, 160)
    speeds = np.sqrt(2 * G * (1 + excess))
    trajectory, _ = gradient_of(uncontrolled(falling, 2, 10.0, events=events)).solve(np.stack([0 * speeds, speeds], 1))
    np.testing.assert_allclose(trajectory.end_time, speeds / G + np.sqrt(2 * excess / G), rtol=1e-9)


def test_a_condition_that_swings_faster_than_the_state_fires_every_time():
    """Each row has its own period, as an entry of its state."""
    count = Event(lambda t, x: tf.sin(2 * np.pi * t / x[:, 1]), lambda t, x: x + np.array([1, 0]))
    periods = np.array([5, 4, 10, 20, 40, 100, 7.3, 2.5])
    problem = uncontrolled(lambda t, x: [0, 0], 2, 1000.0, events=[count], dtype="float32")
    trajectory, _ = gradient_of(problem).solve(np.stack([0 * periods, periods], axis=1))
    np.testing.assert_array_equal(trajectory.final_state[:, 0], np.round(1000 / periods))


def test_an_event_on_an_unrelated_jump_time_keeps_its_gradient():
    problem = uncontrolled(lambda t, x: [-1], 1, 2.0, events=[Event(height, lambda t, x: x + 5)], jump_times=[1.0])
    problem.cost = lambda t, x, u: x[:, 0]
    result = gradient_of(problem)([[1.0], [1 + 1e-9], [1 - 1e-9]])
    np.testing.assert_allclose(3 * result.x0_gradient[:, 0], 1 + 2 - 5, rtol=1e-6)
