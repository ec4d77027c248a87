import numpy as np
import pytest
import tensorflow as tf
from support.loops import lag

import tfrl


@pytest.mark.parametrize(
    "change",
    [
        {"delay": -1},
        {"delay": 0.5},
        {"delay": 10},
        {"sample_time": 0.0},
        {"sample_time": 6.0},
        {"sample_time": 1e-9},
        {"noise": -0.1},
        {"noise": [0.1, 0.1]},
        {"max_move": 0},
        {"move_cost": np.nan},
        {"move_cost": "1"},
        {"action_bounds": (1, 0)},
        {"set_point": 1.0},
        {"set_point": lambda t, p: p["target"][:, 0]},
        {"set_point": lambda t, p: tf.tile(p["target"], [1, 2])},
        {"set_point": lambda t, p: p["target"] * np.nan},
        {"measure": lambda t, x, p: x[:, 0]},
        {"dynamics": lambda t, x, u, p: x[:, 0]},
        {"cost": lambda t, x, u, p: x},
        {"cost": lambda t, x, u, p: tf.reduce_sum((x[:, 0] - p["target"]) ** 2, axis=0)},
        {"measure": lambda t, x, p: x + p["target"][0]},
        {"dynamics": lambda t, x, u: -x},
        {"scenarios": lambda count, seed: (tf.random.uniform([count, 1]), tf.zeros([count, 1]), {})},
        {"constraints": lambda t, x, u, p: x[:, 0]},
        {"scenarios": lambda count, seed: tf.zeros([count, 1])},
        {"scenarios": lambda count, seed: (tf.zeros([count, 1]), tf.zeros([count]), {})},
        {"scenarios": lambda count, seed: (tf.zeros([count, 1]), tf.zeros([count, 1]), {"gain": 1.0})},
    ],
)
def test_a_bad_argument_is_named(change):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(change))} must"):
        lag(**change)


def test_a_first_action_outside_the_bounds_is_refused():
    with pytest.raises(ValueError, match="u0 within action_bounds"):
        lag(action_bounds=(1, 2))


def test_replace_changes_only_what_it_is_given():
    other = lag(max_move=0.3).replace(delay=3)
    assert (other.delay, other.max_move, other.move_cost) == (3, 0.3, 0.2)
    with pytest.raises(TypeError, match=r"'dealy'.*delay"):
        other.replace(dealy=1)


def test_samples_fall_on_the_times_that_a_user_writes_and_the_last_is_cut_short():
    assert lag(sample_time=0.7, horizon=2.5, dtype="float64").times.tolist() == [0, 0.7, 1.4, 2.1, 2.5]


def test_the_environment_and_evaluate_give_the_cost_that_is_worked_out_by_hand(eager):
    loop = tfrl.ControlLoop(
        dynamics=lambda t, x, u, p: u,
        cost=lambda t, x, u, p: x[:, 0],
        scenarios=lambda count, seed: (tf.zeros([count, 1]), tf.ones([count, 1]), {}),
        measure=lambda t, x, p: x,
        horizon=3.0,
        sample_time=1.0,
        delay=1,
        action_bounds=(0, 4),
        max_move=2,
        move_cost=10,
        terminal_cost=lambda x, p: 100 * x[:, 0],
    )
    # It sends 3, 4 and 4, and the plant gets 1, 3 and 4, so x passes through 1, 4 and 8.
    expected = -((0.5 + 2.5 + 6) + 10 * (4 + 1) + 800)
    for task in (loop, loop.as_env()):
        assert tfrl.evaluate(lambda _: [9.0], task, episodes=2).mean == pytest.approx(expected)


def test_the_environment_measures_with_fresh_noise():
    env = lag(noise=0.1, dynamics=lambda t, x, u, p: 0 * x).as_env()
    state = env.reset(2000, tf.constant([1, 2]))
    after = env.step(state, tf.zeros([2000, 1]), tf.constant([3, 4])).state
    noise = [env.observe(each)["measurement"][:, 0] for each in (state, after)]
    assert np.cov(noise) == pytest.approx(0.01 * np.eye(2), abs=1e-3)


@pytest.mark.slow
def test_trpo_trains_on_the_environment_and_is_scored_on_the_loop():
    loop = lag(action_bounds=(-2, 2), noise=0.01)
    agent = tfrl.TRPO(loop.as_env(), tfrl.TRPOConfig(num_envs=4, rollout_length=20, hidden_sizes=(4,)))
    assert agent.learn(80)["episode_length"][-1] == 10
    # A new policy does next to nothing, which leaves an error of about 1 for 5 s.
    assert -9 < tfrl.evaluate(agent.policy, loop, deterministic=True).mean < -3
