"""What TRPO does where its settings leave it the choice."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import iterate, tiny_trpo
from support.tasks import Sampler

import tfrl
from tfrl.agents.trpo.recipe import cg_damping, discount, entropy_bonus, gae_lambda, initial_log_std, kl_bound
from tfrl.core.spaces.actions import actions_of

MIXED = spaces.Dict(force=spaces.Box(-1, 1, (4,)), gears=spaces.MultiDiscrete([3, 5]))


def bounds(config, space):
    return [float(kl_bound(config, actions_of(space), tf.constant(steps))) for steps in (0, 200_000, 600_000, 10**9)]


def test_the_bound_follows_the_action_and_falls_to_a_floor():
    assert bounds(tfrl.TRPOConfig(), spaces.Discrete(9)) == pytest.approx([0.024, 0.005, 0.005, 0.005])
    assert bounds(tfrl.TRPOConfig(), spaces.MultiBinary(2)) == pytest.approx([0.032, 0.032 / 3, 0.005, 0.005])
    assert bounds(tfrl.TRPOConfig(), MIXED) == pytest.approx([0.064, 0.032, 0.016, 0.005])
    assert bounds(tfrl.TRPOConfig(), spaces.Box(-1, 1, (17,))) == pytest.approx([0.1, 0.05, 0.025, 0.005])
    assert bounds(tfrl.TRPOConfig(max_kl_half_life=200_000), MIXED) == pytest.approx([0.064, 0.032, 0.008, 0])


def discounts(config, space=MIXED):
    return [float(discount(config, actions_of(space), tf.constant(steps))) for steps in (0, 400_000, 1_000_000, 10**9)]


def test_the_discount_rises_in_a_long_run_unless_it_is_set():
    assert discounts(tfrl.TRPOConfig()) == pytest.approx([0.99, 0.99, 0.996, 0.998])
    assert discounts(tfrl.TRPOConfig(discount=0.0)) == [0] * 4
    assert discounts(tfrl.TRPOConfig.preset("paper")) == [0.99] * 4


def test_a_small_action_looks_farther_ahead_and_many_continuous_entries_less_far():
    config = tfrl.TRPOConfig()
    assert discounts(config, spaces.Box(-1, 1, (3,))) == pytest.approx([0.99, 0.995, 0.996, 0.998])
    assert discounts(config, spaces.Box(-1, 1, (17,))) == pytest.approx([0.98, 0.98, 0.992, 0.998])
    assert discounts(config, spaces.MultiBinary(17)) == pytest.approx([0.99, 0.99, 0.996, 0.998])


def test_only_several_continuous_entries_get_an_entropy_bonus_and_it_falls():
    def bonus(space, steps=0, **settings):
        return entropy_bonus(tfrl.TRPOConfig(**settings), actions_of(space), tf.constant(steps))

    six = spaces.Box(-1, 1, (6,))
    bonuses = [bonus(six), bonus(six, 10**6), bonus(spaces.Box(-1, 1, (30,))), bonus(MIXED, 10**6, entropy_bonus=0.5)]
    assert np.array(bonuses) == pytest.approx([0.005, 0.0025, 0.001, 0.5])
    assert bonus(MIXED) is bonus(spaces.Box(-1, 1, (2,))) is bonus(six, entropy_bonus=0.0) is None


@pytest.mark.parametrize(
    ("features", "settings", "fits"),
    [(4, {}, 1), (5, {}, 4), (129, {}, 1), (5, {"recurrent_size": 2}, 1), (4, {"value_sweeps": 2}, 2)],
)
def test_the_critics_fits_follow_the_observation(features, settings, fits, eager):
    agent = tiny_trpo(Sampler(spaces.Box(-1, 1, (features,)), spaces.Discrete(2)), **settings)
    iterate(agent, 1)
    assert agent._trainer.optimizer.iterations.numpy() == fits


def test_sweeps_come_before_the_advantages(eager):
    def first_explained_variance(sweeps):
        task = Sampler(spaces.Box(-1, 1, (8,)), spaces.Discrete(2), reward=float)
        agent = tiny_trpo(task, hidden_sizes=(32,), discount=0.0, value_sweeps=sweeps, value_epochs=5)
        return iterate(agent, 1)["explained_variance"][0]

    assert first_explained_variance(0) < 0.5 < first_explained_variance(6)


def test_a_risen_discount_trains_as_if_it_had_been_set(eager):
    def trained(**settings):
        agent = tiny_trpo("CartPole-v1", rollout_length=30, num_envs=1, **settings)
        agent._engine.steps.assign(10**9)
        iterate(agent, 1)
        return np.concatenate([each.ravel() for each in agent._actor.get_weights() + agent._critic.get_weights()])

    risen = trained()
    np.testing.assert_allclose(risen, trained(discount=0.998), atol=1e-6)
    assert not np.allclose(risen, trained(discount=0.99), atol=1e-6)


def test_the_first_deviation_follows_the_continuous_entries():
    config = tfrl.TRPOConfig()
    assert initial_log_std(config, actions_of(spaces.Box(-1, 1))) == 0
    log_stds = [initial_log_std(config, actions_of(spaces.Box(-1, 1, (size,)))) for size in (3, 32)]
    assert np.exp(log_stds) == pytest.approx([0.517, 0.29], abs=1e-3)


def test_many_entries_are_damped_more_and_many_choices_less():
    dampings = [cg_damping(tfrl.TRPOConfig(), actions_of(spaces.Box(-1, 1, (size,)))) for size in (1, 3, 17)]
    assert dampings == pytest.approx([0.1, 0.3, 0.4])
    dampings = [cg_damping(tfrl.TRPOConfig(), actions_of(spaces.Discrete(size))) for size in (2, 8, 100)]
    assert dampings == pytest.approx([0.1, 0.05, 0.03])
    assert cg_damping(tfrl.TRPOConfig(cg_damping=0.0), actions_of(MIXED)) == 0


def test_a_larger_action_relies_more_on_the_critic():
    lambdas = [gae_lambda(tfrl.TRPOConfig(), actions_of(spaces.Box(-1, 1, (size,)))) for size in (1, 4, 6, 17)]
    assert lambdas == pytest.approx([0.92, 0.92, 0.85, 0.7])
    assert gae_lambda(tfrl.TRPOConfig(), actions_of(spaces.Discrete(4))) == 0.96
    assert gae_lambda(tfrl.TRPOConfig(gae_lambda=0.0), actions_of(MIXED)) == 0


@pytest.mark.parametrize("smooth_choices", [True, False])
def test_an_amount_raises_its_neighbours_and_no_other_output(smooth_choices):
    space = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(5), spaces.MultiDiscrete([11, 2])])
    actor = tiny_trpo(Sampler(spaces.Box(-1, 1), space), smooth_choices=smooth_choices)._actor
    bias = np.zeros(2 + 5 + 11 + 2)
    bias[[0, 2 + 1, 2 + 5 + 5, -1]] = 1
    actor.set_weights([bias if each.shape == bias.shape else 0 * each for each in actor.get_weights()])
    mean, _, logits = actor(np.ones([1, 1]))

    kinds, amounts, switch = np.split(logits[0], [5, 16])
    np.testing.assert_array_equal([*mean[0], *kinds, *switch], [1, 0, 0, 1, 0, 0, 0, 0, 1])
    assert amounts.argmax() == 5
    assert (amounts[4] > amounts[5] / 2 > 10 * amounts[0]) == smooth_choices


def test_the_papers_rules_have_one_bound_and_no_mean():
    paper = tfrl.TRPOConfig.preset("paper")
    assert bounds(paper, MIXED) == pytest.approx([0.01] * 4)
    assert initial_log_std(paper, actions_of(MIXED)) == 0
    agent = tfrl.TRPO("CartPole-v1", dataclasses.replace(paper, num_envs=1))
    assert agent.policy.model.trainable_weights[0] is agent._actor.trainable_weights[0]


def bandit(**settings):
    task = Sampler(spaces.Discrete(1), spaces.Discrete(3), reward=float)
    return tiny_trpo(task, rollout_length=12, max_kl=0.05, **settings)


@pytest.mark.parametrize("recurrent_size", [None, 2])
def test_the_policy_is_a_mean_of_the_weights_and_leaves_training_as_it_is(recurrent_size, eager):
    averaging = bandit(averaged_updates=4, recurrent_size=recurrent_size)
    plain = bandit(averaged_updates=None, recurrent_size=recurrent_size)
    expected = plain._actor.get_weights()
    for agent in (averaging, plain):
        agent._engine.steps.assign(12 * 1000)  # Far enough into a run for the whole window.
    for _ in range(3):
        iterate(averaging, 1)
        iterate(plain, 1)
        latest = plain._actor.get_weights()
        expected = [0.75 * mean + 0.25 * each for mean, each in zip(expected, latest, strict=True)]

    np.testing.assert_equal(averaging._actor.get_weights(), latest)
    assert not np.allclose(expected[-1], latest[-1])
    for weight, mean in zip(averaging.policy.model.trainable_weights, expected, strict=True):
        np.testing.assert_allclose(weight, mean, atol=1e-6)


def test_training_goes_on_from_the_mean_in_an_export(tmp_path, eager):
    trained = bandit()
    iterate(trained, 2)
    trained.policy.export(tmp_path)
    new = bandit()
    new.start_from(tmp_path)
    np.testing.assert_equal(new._actor.get_weights(), trained._average.model.get_weights())


def test_the_policy_hardly_moves_until_rewards_differ(eager):
    rewards = iter([-1.0] * 6 + [-1.0, 0.0] * 9)
    task = Sampler(spaces.Box(-1, 1), spaces.Discrete(3), reward=lambda _: next(rewards))
    assert iterate(tiny_trpo(task), 2)["max_kl"] == pytest.approx([0.024e-3, 0.024], rel=0.01)
