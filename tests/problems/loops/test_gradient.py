import numpy as np
import pytest
import tensorflow as tf
from scipy.integrate import solve_ivp
from support.loops import lag

import tfrl
from tfrl.problems.loops.definition import draw_scenarios
from tfrl.problems.loops.gradient import SampledLoop
from tfrl.problems.loops.plant import Hold, Plant
from tfrl.problems.loops.scales import loop_scales

TIGHT = tfrl.ppg.Interpolating(rtol=1e-8, atol=1e-8)


def plant_of(loop, method=TIGHT):
    return Plant(loop, loop_scales(loop).plant, method)


def control(gains, error, last_action, memory):
    return last_action + gains[0] * error + gains[1] * memory, 0.5 * memory + error


def scipy_cost(gains, p, noise, drain, onset):
    """One scenario of the loop below, with nothing of tfrl."""
    state = np.zeros(2)
    sent = [0.0, 0.0]
    memory = moves = 0.0
    for sample, start in enumerate(np.arange(0, 2.8, 0.5)):
        action, memory = control(gains, p["target"] - state[0] - noise[sample], sent[-1], memory)
        sent.append(np.clip(np.clip(action, sent[-1] - 0.45, sent[-1] + 0.45), -1, 2))
        moves += 0.2 * (sent[-1] - sent[-2]) ** 2

        def rates(t, state):
            x = state[0]
            return [p["gain"] * sent[-3] + p["load"] * (t > onset) - x - drain * (x > 0.3), (x - p["target"]) ** 2]

        state = solve_ivp(rates, [start, min(start + 0.5, 2.8)], state, rtol=1e-12, atol=1e-13).y[:, -1]
    return state[1] + moves + 3 * state[0] ** 2


@pytest.mark.parametrize(("drain", "onset"), [(0, 1.0), pytest.param(0.1, 1.2, marks=pytest.mark.slow)])
def test_cost_and_gradient_match_scipy_with_delay_limits_noise_and_switches(drain, onset):
    def dynamics(t, x, u, p):
        slope = p["gain"] * u + p["load"] * tf.cast(t[:, None] > onset, x.dtype) - x
        return slope - drain * tf.cast(x > 0.3, x.dtype) if drain else slope

    loop = lag(
        dynamics=dynamics,
        horizon=2.8,
        delay=2,
        max_move=0.45,
        action_bounds=(-1, 2),
        terminal_cost=lambda x, p: 3 * x[:, 0] ** 2,
        dtype="float64",
    )
    gains = tf.Variable([0.4, 0.1], dtype=tf.float64)

    def controller(observation, memory):
        error = observation["set_point"] - observation["measurement"]
        action, memory = control(gains, error, observation["last_action"], tf.cast(memory, tf.float64))
        return action, tf.cast(memory, tf.float32)

    scenarios = draw_scenarios(loop, 3, tf.constant([0, 1]))
    noise = np.random.default_rng(0).normal(0, 0.05, [6, 3, 1])
    sampled = SampledLoop(plant_of(loop), controller, 1, [gains], capacity=64)
    result = tf.function(sampled.gradient, autograph=False)(scenarios, tf.constant(noise))

    def costs(gains):
        rows = [{name: float(each[row, 0]) for name, each in scenarios.p.items()} for row in range(3)]
        return np.array([scipy_cost(gains, p, noise[:, row, 0], drain, onset) for row, p in enumerate(rows)])

    slopes = [(costs(gains.numpy() + step) - costs(gains.numpy() - step)).mean() / 2e-4 for step in 1e-4 * np.eye(2)]
    assert result.diagnostics.ok
    assert result.cost.numpy() == pytest.approx(costs(gains.numpy()), rel=1e-6)
    assert result.gradients[0].numpy() == pytest.approx(slopes, rel=1e-4)


def test_a_short_pulse_between_two_samples_is_found():
    def pulse(t, x, u, p):
        return 1000 * tf.cast((t > 1.111) & (t < 1.112), x.dtype)[:, None]

    loop = lag(dynamics=pulse, dtype="float64")
    x, u, p = loop.examples
    start = tf.ones(len(x), x.dtype)
    assert plant_of(loop).solve(x, u, Hold(start, start + 0.5, p)).x.numpy() == pytest.approx(1)


def test_the_adjoint_passes_over_the_instants_at_which_a_tank_runs_dry_or_begins_to_fill():
    levels = np.linspace(0.005, 0.05, 64, dtype=np.float32)[:, None]
    loop = lag(
        dynamics=lambda t, x, u, p: u - tf.sqrt(tf.maximum(x, 0)),
        cost=lambda t, x, u, p: x[:, 0],
        scenarios=lambda count, seed: (levels, 0 * levels, {}),
        set_point=None,
        action_bounds=(0, 0.2),
        horizon=500.0,
    )
    plant = plant_of(loop, tfrl.PPGConfig().method)
    start = tf.fill([64], 400.0)
    hold = Hold(start, start + 0.5, {})
    pull = tf.function(lambda x, u: plant.pull(x, u, hold, 128, tf.ones(64), 0 * x)[1], autograph=False)

    draining = pull(levels, 0 * levels)
    filling = pull(-1e-5 * levels, levels)
    assert draining.diagnostics.ok and filling.diagnostics.ok
    # The level is (sqrt(x) - t / 2)^2, whose integral is 2/3 x^1.5.
    assert draining.by_state.numpy() == pytest.approx(np.sqrt(levels), abs=0.03)


@pytest.mark.parametrize(("rate", "solver"), [(200, "dormand_prince"), (1e5, "bdf")])
def test_a_fast_plant_at_rest_has_its_gain_though_one_step_solves_it(rate, solver):
    loop = lag(dynamics=lambda t, x, u, p: rate * (3 * u - x))
    x, u, p = loop.examples
    plant = plant_of(loop, tfrl.ppg.Quadrature(solver=solver))
    start = tf.ones(len(x))
    pull = tf.function(lambda: plant.pull(x, u, Hold(start, start + 0.5, p), 64, 0 * start, x + 1)[1], autograph=False)
    pulled = pull()
    assert pulled.diagnostics.ok and pulled.by_action.numpy() == pytest.approx(3, rel=1e-3)


def test_a_function_that_draws_its_own_noise_is_refused():
    with pytest.raises(ValueError, match="drawn anew"):
        plant_of(lag(measure=lambda t, x, p: x + tf.random.normal(x.shape)))
