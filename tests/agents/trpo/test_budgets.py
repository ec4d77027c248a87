"""TRPO under `cost_limits`."""

import dataclasses
import math
import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from scipy import optimize
from support.agents import assert_identical, tiny_trpo, whole_state
from support.costs import CompiledThrottle, Throttle, with_cost
from support.tasks import Shop

import tfrl
from tfrl.agents.trpo.bounded_step import bounded_mixture

pytestmark = pytest.mark.filterwarnings("ignore:The limit of")


@pytest.mark.parametrize("allowance", [(2.0, 2.0), (0.1, 2.0), (-0.3, 0.0), (-0.9, -0.9)])
def test_the_step_is_the_projection_that_scipy_finds(allowance):
    generator = np.random.default_rng(0)
    root = generator.normal(size=(5, 5))
    fisher = root @ root.T + np.eye(5)
    gradients = (generator.normal(size=(3, 5)) + 1) * [[1], [100], [0.01]]
    natural = np.linalg.solve(fisher, gradients.T).T
    gram = natural @ gradients.T
    reach = 0.2 * np.sqrt(np.diag(gram))
    free = 0.2**2 * natural[0] / reach[0]
    nearest = optimize.minimize(
        lambda step: (step - free) @ fisher @ (step - free),
        free,
        constraints={"type": "ineq", "fun": lambda step: allowance - gradients[1:] @ step / reach[1:]},
        tol=1e-12,
    ).x
    nearest /= max(1, np.sqrt(nearest @ fisher @ nearest) / 0.2)

    weights, bounds = bounded_mixture(tf.constant(gram, tf.float32), tf.constant(0.02), lambda _: allowance)
    miss = weights.numpy() @ natural - nearest
    assert np.sqrt(miss @ fisher @ miss) < 0.05 * 0.2  # The bounds are a little soft.
    np.testing.assert_allclose(bounds.reach, reach[1:], rtol=1e-5)


@pytest.mark.slow
def test_a_limit_that_needs_draws_is_kept_by_act_and_by_the_export(tmp_path):
    agent = tiny_trpo(CompiledThrottle(), cost_limits={"fuel": 1200.0}, num_envs=64, rollout_length=8)
    agent.learn(100_000)
    agent.policy.export(tmp_path / "export")
    assert agent.broken_limits == {}
    for policy in (agent.policy, tfrl.load_policy(tmp_path / "export")):
        # Four steps at 1,000 each: the best policy opens the throttle in 30% of them.
        assert not policy.deterministic
        assert policy.probabilities(np.zeros(1))[1] == pytest.approx(0.3, abs=0.02)


@pytest.mark.slow
def test_the_policy_keeps_a_tightened_limit_once_training_says_so(tmp_path):
    def agent_under(limit):
        return tiny_trpo(CompiledThrottle(), cost_limits={"fuel": limit}, num_envs=64, rollout_length=32)

    loose = agent_under(3600.0)
    loose.learn(400_000)
    loose.save(tmp_path / "loose")
    agent = agent_under(1200.0)
    with pytest.warns(UserWarning, match="changed settings"):
        agent.restore(tmp_path / "loose")
    assert agent.broken_limits
    agent.learn(800_000, callbacks=[lambda agent, _: not agent.broken_limits and not agent.policy.deterministic])
    assert agent.steps < 800_000
    assert 4000 * agent.policy.probabilities(np.zeros(1))[1] < 1.1 * 1200


def test_a_slack_limit_leaves_the_steps_as_they_are(eager):
    free = tiny_trpo(Throttle)
    limited = tiny_trpo(Throttle, cost_limits={"fuel": 1e9})
    start = free.policy.probabilities(np.ones(1))
    free.learn(36)
    with warnings.catch_warnings(action="error", category=UserWarning):
        history = limited.learn(36)
    assert not history["multiplier/fuel"].any() and not history["broken_limits"].any()
    assert np.abs(free.policy.probabilities(np.ones(1)) - start).max() > 0.02
    np.testing.assert_allclose(*(each.policy.probabilities(np.ones(1)) for each in (free, limited)), atol=1e-4)


def test_a_limit_that_cannot_be_met_is_named_and_stops_no_run(eager, tmp_path):
    agent = tiny_trpo(Throttle, cost_limits={"time": 1.0, "fuel": 1e9})
    with pytest.warns(UserWarning, match="limit of 1 on 'time' is not met: .* total 4 on average"):
        agent.learn(36, run_dir=tmp_path, callbacks=[tfrl.StopAtScore(-1.0, metric="steps")])
    assert agent.steps == 36 and agent.broken_limits == {"time": pytest.approx(4)}

    eased = tiny_trpo(Throttle, cost_limits={"fuel": 1e9, "time": 4.0})
    eased.restore(tmp_path)
    assert eased.broken_limits == {}
    unset = tiny_trpo(Throttle)
    unset.restore(tmp_path)
    assert unset.cost_limits == {"fuel": 1e9, "time": 1.0} and unset.broken_limits == agent.broken_limits
    with pytest.raises(tfrl.CheckpointError, match="cost_limits"):
        tiny_trpo(Throttle, cost_limits={"fuel": 1e9, "wear": 1.0}).restore(tmp_path)


def test_a_limit_is_not_taken_as_met_before_an_episode_ends(eager):
    agent = tiny_trpo(Throttle, cost_limits={"fuel": 1e9}, rollout_length=2)
    with pytest.warns(UserWarning, match="no episode has ended"):
        agent.learn(1)
    assert math.isnan(agent.broken_limits["fuel"])


def test_a_run_without_limits_is_fine_tuned_under_some(eager, tmp_path):
    free = tiny_trpo(Throttle, seed=1)
    free.save(tmp_path / "free")
    limited = tiny_trpo(Throttle, cost_limits={"fuel": 1.0})
    limited.start_from(tmp_path / "free")
    assert limited.cost_limits == {"fuel": 1.0}
    np.testing.assert_array_equal(*(each.policy.probabilities(np.ones(1)) for each in (free, limited)))


@pytest.mark.parametrize(
    ("task", "key"),
    [
        (Throttle, "feul"),
        (lambda: Throttle(math.nan), "fuel"),
        (lambda: Throttle(math.inf), "fuel"),
        (CompiledThrottle(), "feul"),
        (CompiledThrottle(math.inf), "fuel"),
    ],
)
def test_a_cost_that_is_missing_or_not_finite_is_named(eager, task, key):
    agent = tiny_trpo(task, cost_limits={key: 1.0, "time": 9.0})
    with pytest.raises(ValueError, match=repr(key)):
        agent.learn(1)
    assert agent.steps == 0


def test_a_step_that_is_spent_on_a_reset_needs_no_cost(eager):
    agent = tiny_trpo(gymnasium.vector.SyncVectorEnv([Throttle] * 2), cost_limits={"time": 9.0})
    assert agent.learn(1)["total/time"] == 4


@pytest.mark.parametrize("limits", [{"a": math.nan}, {"a": "1"}, {1: 1.0}, 25.0, dict.fromkeys("abcdefghi", 1.0)])
def test_bad_limits_are_refused(limits):
    with pytest.raises((TypeError, ValueError), match="cost_limits"):
        tfrl.TRPOConfig(cost_limits=limits)


def test_limits_are_a_setting_like_any_other():
    config = tfrl.TRPOConfig(cost_limits={"b": 1, "a": np.float32(2)})
    assert config == tfrl.TRPOConfig.from_dict(config.to_dict()) and len({config, config}) == 1
    assert dataclasses.replace(config, cost_limits={}) == tfrl.TRPOConfig()


def test_a_step_of_six_values_is_refused_with_the_wrapper(eager):
    class Safety(Throttle):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward, 0.0, *rest

    agent = tiny_trpo(Safety)
    for use in (lambda: agent.learn(1), lambda: tfrl.evaluate(agent.policy, Safety)):
        with pytest.raises(TypeError, match="SafetyGymnasium2Gymnasium"):
            use()


def test_a_resumed_run_goes_on_exactly(eager, tmp_path):
    whole = tiny_trpo(CompiledThrottle(), cost_limits={"fuel": 500.0})
    whole.learn(18)
    whole.save(tmp_path / "half")
    whole.learn(36)
    resumed = tiny_trpo(CompiledThrottle())
    resumed.restore(tmp_path / "half")
    assert resumed.learn(36)["multiplier/fuel"] > 0
    assert_identical(whole_state(whole), whole_state(resumed))


@pytest.mark.slow
def test_masks_mixed_actions_recurrence_and_two_devices_go_together(mirrored):
    limits = {"cost": -1.0, "time": 1e6}
    agent = tiny_trpo(with_cost(Shop), cost_limits=limits, recurrent_size=2, strategy=mirrored)
    history = agent.learn(72)
    assert history["multiplier/cost"].max() > 0 and not history["multiplier/time"].any()
    assert history["kl"].max() > 0 and list(agent.broken_limits) == ["cost"]


def test_a_policy_that_breaks_a_limit_is_never_the_best_over_one_that_keeps_it(tmp_path):
    agent = tiny_trpo(Throttle, cost_limits={"fuel": 2000.0})
    task = Throttle()

    def best_after(callback, gain, price):
        task.gain = gain
        task.price = price
        callback(agent, {"steps": 1, "new_steps": 1})
        return callback.best_score

    callback = tfrl.PeriodicEvaluation(task, every=1, episodes=4)
    first = best_after(callback, gain=8, price=9000)
    assert best_after(callback, gain=16, price=90_000) == first > 0
    assert best_after(callback, gain=1, price=1) == first / 8
    assert best_after(callback, gain=64, price=9000) == first / 8
    assert best_after(callback, gain=2, price=2) == first / 4
