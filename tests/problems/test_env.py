import numpy as np
import pytest
import tensorflow as tf
from support.loops import lag
from support.problems import uncontrolled

import tfrl
from tfrl.envs import check
from tfrl.math.seeds import make_seed
from tfrl.ppg import Event
from tfrl.problems import CartPoleSwingUp, ControlProblem, Pendulum

SEED = make_seed(0)


def leaky(terminal_cost=None):
    """With u = 1 from 0, x = 1 - exp(-t)."""
    parts = lambda t, x, u: u - x, lambda t, x, u: t + x[:, 0], lambda count, seed: tf.zeros([count, 1])
    return ControlProblem(*parts, 1.0, 1, terminal_cost=terminal_cost, dtype="float64")


def episode(env):
    state, steps = env.reset(2, SEED), []
    for _ in range(env.max_episode_steps):
        steps.append(env.step(state, tf.ones([2, 1]), SEED))
        state = steps[-1].state
    return env.observe(state)[0].numpy(), sum(each.reward[0] for each in steps), [each.terminated[0] for each in steps]


def test_an_episode_ends_at_the_horizon_and_returns_minus_the_cost():
    observation, total, terminated = episode(leaky().as_env(0.3, substeps=4, observe_time=True))
    np.testing.assert_allclose(observation, [1 - np.exp(-1), 1], rtol=1e-6)
    assert float(total) == pytest.approx(-0.5 - np.exp(-1))
    assert terminated == [False] * 4


def test_a_terminal_cost_is_paid_once_and_terminates():
    _, total, terminated = episode(leaky(lambda x: 10 * x[:, 0]).as_env(0.25))
    assert float(total) == pytest.approx(-0.5 - np.exp(-1) - 10 * (1 - np.exp(-1)), rel=1e-4)
    assert terminated == [False, False, False, True]


def test_the_integration_has_fourth_order():
    errors = [abs(episode(leaky().as_env(1.0, substeps=count))[0][0] - 1 + np.exp(-1)) for count in (4, 8)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.3)


def test_the_action_space_has_the_narrower_of_the_bounds():
    assert not Pendulum().as_env(0.1).action_space.is_bounded()
    space = CartPoleSwingUp().as_env(0.1, action_bounds=(-0.5, 3)).action_space
    assert (space.low, space.high) == (-0.5, 1)


@pytest.mark.parametrize("step", [0, 1e-9, "0.1"])
def test_a_bad_step_is_refused(step):
    with pytest.raises((TypeError, ValueError), match="step"):
        Pendulum().as_env(step)


def test_it_keeps_the_protocol_of_compiled_environments():
    check(CartPoleSwingUp().as_env(0.05, substeps=2, observe_time=True), steps=70)


def test_it_steps_through_a_jump_and_a_bounce_and_ends_at_a_terminal_event():
    events = [Event(lambda t, x: x[:, 0], lambda t, x: x * [1, -1, 1]), Event(lambda t, x: 0.9 - t)]
    problem = uncontrolled(
        lambda t, x: [-4 * x[:, 1], 0, 1000 * tf.cast((t > 0.3) & (t < 0.301), t.dtype)],
        3,
        2.0,
        events=events,
        jump_times=[0.3, 0.301],
    )
    env = problem.as_env(0.6)
    step = tf.function(lambda state: env.step(state, tf.ones([1, 1]), SEED), autograph=False)
    first = step(env.reset(1, SEED))
    second = step(first.state)
    np.testing.assert_allclose(first.state.x[0], [1.4, -1, 2])
    assert [first.terminated, second.terminated] == [False, True]
    assert float(second.reward[0]) == pytest.approx(-2.6)


def test_an_environment_that_blows_up_names_substeps():
    problem = ControlProblem(lambda t, x, u: u - 1e4 * x, lambda t, x, u: t, Pendulum().initial_states, 5.0, 2)
    env = problem.as_env(0.1)
    agent = tfrl.TRPO(env, tfrl.TRPOConfig(hidden_sizes=(), num_envs=1, rollout_length=8))
    for use in [lambda: tfrl.evaluate(agent.policy, env, episodes=1), lambda: check(env), lambda: agent.learn(1)]:
        with pytest.raises(tfrl.NonFiniteError, match="substeps=1"):
            use()


def test_constraints_are_costs_and_are_not_dropped_in_silence():
    # x = 1 + t is over 1.5 for half a second, by 0.25 on average. The action is always 2 over its limit.
    problem = uncontrolled(lambda t, x: [1.0], 1, 1.0, constraints=lambda t, x, u: tf.concat([x - 1.5, u - 1], 1))
    env = problem.as_env(0.25)
    totals = tfrl.evaluate(lambda _: np.array([3.0]), env, episodes=1, info_keys=["cost", "cost_0", "cost_1"]).totals
    np.testing.assert_allclose([totals["cost_0"], totals["cost_1"], totals["cost"]], [[0.125], [2], [2.125]], rtol=1e-6)
    with pytest.warns(UserWarning, match="Nothing enforces"):
        tfrl.TRPO(env)


def test_the_constraints_of_a_loop_are_costs_of_the_action_in_force(eager):
    env = lag(constraints=lambda t, x, u, p: u - 1, horizon=1.5).as_env()
    totals = tfrl.evaluate(lambda _: np.array([3.0]), env, episodes=1, info_keys=["cost"]).totals
    np.testing.assert_allclose(totals["cost"], 2 * 1.0)  # The first action takes effect after half a second.
