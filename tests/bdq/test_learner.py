"""Updates run eagerly here, on a memory of a few known rows."""

import dataclasses
import types

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tfrl.bdq.config import BDQConfig
from tfrl.bdq.experience import Experience
from tfrl.bdq.learner import Learner
from tfrl.math.seeds import make_seed
from tfrl.policies.encoder import Encoder
from tfrl.policies.networks import seeded_initializers
from tfrl.spaces.actions import DiscreteActions
from tfrl.spaces.observations import Observations
from tfrl.training.replicas import Replicas, Shards
from tfrl.training.rollout import Transition

OBSERVATIONS = Observations(spaces.Box(-1, 1, (4,)))
ACTIONS = DiscreteActions(spaces.MultiDiscrete([3, 2]))
SMALL = BDQConfig(trunk_sizes=(6,), head_sizes=(7,), batch_size=8, discount=0.5, memory_capacity=9)
# No layers but the outputs, so that `fix_values` can set Q.
BARE = dataclasses.replace(SMALL, trunk_sizes=(), head_sizes=())


pytestmark = pytest.mark.usefixtures("eager")


def make(config, rewards=(1.0,), terminated=False, next_mask=(1, 1, 1, 1, 1), **changes):
    """A learner, and a memory of steps that met the time limit with choice (0, 1) and the given rewards."""
    config, count = dataclasses.replace(config, **changes), len(rewards)
    with seeded_initializers(0):
        learner = Learner(Encoder(OBSERVATIONS, normalize=False), ACTIONS, None, config)
    envs = types.SimpleNamespace(observations=OBSERVATIONS, actions=ACTIONS)
    experience = Experience(types.SimpleNamespace(envs=envs, masked=True), config)
    observation, mask, true = (np.ones((count, 4)),), np.array([next_mask] * count, bool), np.ones(count, bool)
    action, ended = [[0, 1]] * count, true & terminated
    steps = Transition(observation, mask, np.array(action), np.float32(rewards), observation, mask, ended, ~ended, true)
    if count:
        experience.add(tf.nest.map_structure(lambda each: tf.constant(each[None]), steps))
    return learner, experience


def fix_values(model, first, second):
    """Makes Q the same in every state. The two branches must have the same mean, which is the state's value."""
    biases = {(1,): [np.mean(first)], (6,): [*first, *second, 99]}
    model.set_weights([np.array(biases.get(each.shape, 0 * each)) for each in model.get_weights()])


def fit(learner, experience, updates=1):
    return learner.fit(Replicas(None), Shards([experience]), tf.constant(updates, tf.int64), make_seed(0))


def flat(model):
    return np.concatenate([each.ravel() for each in model.get_weights()])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"double_q": False}, 1 + 0.5 * (50 + 20) / 2),
        ({"double_q": True}, 1 + 0.5 * (1 + 16) / 2),
        ({"double_q": False, "next_mask": (1, 0, 1, 1, 0)}, 1 + 0.5 * (3 + 16) / 2),
        ({"double_q": True, "next_mask": (0, 1, 1, 0, 1)}, 1 + 0.5 * (3 + 20) / 2),
        ({"double_q": False, "next_mask": (0, 0, 0, 0, 0)}, 1 + 0.5 * (50 + 20) / 2),
        ({"target_period": None}, 1 + 0.5 * (6 + 5) / 2),
        ({"terminated": True}, 1),
        ({"return_steps": 3}, 1 + 0.5 * (1 + 16) / 2),
    ],
)
def test_the_target(options, expected):
    learner, experience = make(BARE, **options)
    fix_values(learner.model, [6, 0, 3], [5, 1])
    if learner.target:
        fix_values(learner.target, [1, 50, 3], [16, 20])
    np.testing.assert_allclose(learner.targets(experience.sample(2, 0)), [expected] * 2, 1e-6)


def test_priorities_are_the_summed_absolute_errors_and_weights_scale_the_loss():
    learner, experience = make(
        BARE, [3.0, 11.0], True, prioritized=True, priority_exponent=1, importance_exponent=1, batch_size=400
    )
    fix_values(learner.model, [5, 1, 0], [3, 1])
    learner.optimizer.learning_rate = 0.0
    fit(learner, experience)  # The errors are (-2, 2) and (6, 10).
    np.testing.assert_allclose(experience.memory.probabilities(), [4 / 20, 16 / 20], 1e-5)
    assert fit(learner, experience).loss.numpy() == pytest.approx(0.2 * 4 + 0.8 * 68 / 4, rel=0.05)
    np.testing.assert_allclose(experience.memory.probabilities(), [4 / 20, 16 / 20], 1e-5)


def test_the_target_network_is_copied_once_in_a_period():
    learner, experience = make(SMALL, target_period=3)
    start = flat(learner.model)
    fit(learner, experience, 2)
    np.testing.assert_array_equal(flat(learner.target), start)
    fit(learner, experience)
    assert (flat(learner.target) == flat(learner.model)).all() and (flat(learner.target) != start).any()


def test_a_soft_target_moves_by_its_rate_and_the_weights_by_theirs():
    learner, experience = make(SMALL, target_period=1, target_rate=0.25, learning_rate=0.1)
    start = flat(learner.model)
    fit(learner, experience)
    assert np.abs(flat(learner.model) - start).max() == pytest.approx(0.1, rel=1e-3)
    np.testing.assert_allclose(flat(learner.target), 0.75 * start + 0.25 * flat(learner.model), atol=1e-6)


def test_only_the_trunk_has_its_gradient_divided_by_the_number_of_heads():
    scaled, plain = (
        learner._gradients(experience, make_seed(0))[0]
        for learner, experience in (make(SMALL), make(SMALL, scale_trunk_gradient=False))
    )
    ratios = [np.linalg.norm(first) / np.linalg.norm(second) for first, second in zip(scaled, plain, strict=True)]
    np.testing.assert_allclose(ratios, [1 / 3] * 2 + [1] * 8, 1e-5)


@pytest.mark.parametrize("limit", [2.0, None])
def test_the_optimiser_gets_a_clipped_gradient_and_the_metric_the_whole(limit):
    learner, experience = make(SMALL, [1000.0], max_gradient_norm=limit)
    norm = fit(learner, experience).gradient_norm.numpy()
    momentum = tf.linalg.global_norm([each.value for each in learner.optimizer._momentums])
    assert norm > 1000
    assert momentum.numpy() == pytest.approx(0.1 * (limit or norm), rel=1e-4)


@pytest.mark.parametrize("head_sizes", [(), (7,), (7, 5)])
def test_each_branch_has_a_head_of_its_own_whose_mean_is_the_value(head_sizes):
    learner, _ = make(SMALL, head_sizes=head_sizes, activation="tanh")
    with tf.GradientTape(persistent=True) as tape:
        q = learner.model(tf.ones([1, 4]))[0]
        gaps = q[0] - q[1], q[3] - q[4]
    assert np.mean(q[:3]) == pytest.approx(np.mean(q[3:]), abs=1e-6)
    heads = [each.value for each in learner.model.trainable_variables[2:]]
    first, second = (np.concatenate([np.ravel(each) for each in tape.gradient(gap, heads)]) != 0 for gap in gaps)
    assert first.any() and second.any() and not (first & second).any()


@pytest.mark.parametrize(("half_life", "expected"), [(None, 0.08), (100, 0.01)])
def test_the_learning_rate_halves_in_each_half_life(half_life, expected):
    learner, experience = make(SMALL, learning_rate=0.08, learning_rate_half_life=half_life)
    before = flat(learner.model)
    learner.anneal(tf.constant(300, tf.int64))
    fit(learner, experience)
    # Adam's first step is as long as its rate.
    assert np.abs(flat(learner.model) - before).max() == pytest.approx(expected, rel=1e-3)


def test_a_return_of_several_steps_stops_at_the_end_of_an_episode_or_rollout():
    learner, experience = make(BARE, rewards=(), return_steps=3, double_q=False)
    fix_values(learner.target, [16, 16, 16], [16, 16])
    times, mask = np.arange(9)[:, None], np.ones((9, 1, 5), bool)
    now, then = ((np.float32(times + delay)[..., None] * np.ones(4, np.float32),) for delay in (0, 1))
    action, reward = np.zeros((9, 1, 2), np.int32), np.float32(4 * times)
    steps = Transition(now, mask, action, reward, then, mask, times == 3, times == 5, times >= 0)
    experience.add(tf.nest.map_structure(tf.constant, steps))
    batch = experience.sample(200, make_seed(0))
    found = zip(batch.observation[0][:, 0], batch.next_observation[0][:, 0], learner.targets(batch), strict=True)
    assert sorted({tuple(map(float, each)) for each in found}) == [
        (0, 3, 0 + 4 / 2 + 8 / 4 + 16 / 8),
        (1, 4, 4 + 8 / 2 + 12 / 4),
        (2, 4, 8 + 12 / 2),
        (3, 4, 12),
        (4, 6, 16 + 20 / 2 + 16 / 4),
        (5, 6, 20 + 16 / 2),
        (6, 9, 24 + 28 / 2 + 32 / 4 + 16 / 8),
        (7, 9, 28 + 32 / 2 + 16 / 4),
        (8, 9, 32 + 16 / 2),
    ]
