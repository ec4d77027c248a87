"""Updates run eagerly here, on a memory of a few known rows."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import as_number, update_once
from support.tasks import Sampler

from tfrl import BDQ, BDQConfig
from tfrl.core.reports import Report
from tfrl.extend import Transition
from tfrl.math.seeds import make_seed

SMALL = dataclasses.replace(
    BDQConfig.preset("paper"),
    trunk_sizes=(6,),
    head_sizes=(7,),
    batch_size=8,
    updates_per_step=0.25,
    discount=0.5,
    memory_capacity=9,
    prioritized=False,
)
# No layers but the outputs, so that `fix_values` can set Q.
BARE = dataclasses.replace(SMALL, trunk_sizes=(), head_sizes=())


pytestmark = pytest.mark.usefixtures("eager")


def make(config, rewards=(1.0,), terminated=False, next_mask=(1, 1, 1, 1, 1), **changes):
    """An agent, and a memory of steps that met the time limit with choice (0, 1) and the given rewards."""
    config, count = dataclasses.replace(config, **changes), len(rewards)
    agent = BDQ(Sampler(spaces.Box(-1, 1, (4,)), spaces.MultiDiscrete([3, 2]), mask=[1] * 5), config)
    replay = agent._engine.local.values[0].state.experience
    observation, mask, true = (np.ones((count, 4)),), np.array([next_mask] * count, bool), np.ones(count, bool)
    action, ended = [[0, 1]] * count, true & terminated
    steps = Transition(
        observation, mask, np.array(action), np.float32(rewards), observation, mask, ended, ~ended, true, true
    )
    if count:
        replay.add_log(tf.nest.map_structure(lambda each: tf.constant(each[None]), steps), demonstrated=False)
    return agent, replay


def fix_values(model, first, second):
    """Makes Q the same in every state. The two branches must have the same mean, which is the state's value."""
    biases = {(1,): [np.mean(first)], (6,): [*first, *second, 99]}
    model.set_weights([np.array(biases.get(each.shape, 0 * each)) for each in model.get_weights()])


def fit(agent, updates=1):
    local = agent._engine.replicas.distribute([agent._engine.local.values[0].state])
    metrics = agent._trainer.fit(agent._loss, local, updates=updates, seed=make_seed(0))
    return {name: as_number(each) for name, each in metrics.items()}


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
    agent, replay = make(BARE, **options)
    fix_values(agent._q, [6, 0, 3], [5, 1])
    if agent._target:
        fix_values(agent._target.model, [1, 50, 3], [16, 20])
    np.testing.assert_allclose(agent._losses.targets(replay.sample(2, 0)), [expected] * 2, 1e-6)


@pytest.mark.parametrize(
    ("online", "double_q", "next_value"),
    [([[6, 0, 3], [5, 1]], True, 5.5), ([[60, 0, 30], [50, 10]], True, 8.5), ([[60, 0, 30], [50, 10]], False, 35)],
)
def test_a_clipped_target_takes_the_lower_networks_value(online, double_q, next_value):
    agent, replay = make(BARE, clipped_q=True, double_q=double_q)
    fix_values(agent._q, *online)
    fix_values(agent._target.model, [1, 50, 3], [16, 20])
    np.testing.assert_allclose(agent._losses.targets(replay.sample(1, 0)), [1 + 0.5 * next_value], 1e-6)


@pytest.mark.parametrize(("ends", "next_value", "steps"), [(False, 8.5, {1}), (True, 5.5, {1, 2, 3})])
def test_by_default_targets_are_clipped_and_long_once_an_episode_has_terminated(ends, next_value, steps):
    agent, replay = make(BARE, rewards=(), clipped_q="auto", return_steps="auto", standardize_rewards=True)
    true = np.ones([4, 1], bool)
    seen = (np.ones([4, 1, 4], np.float32),)
    mask = np.ones([4, 1, 5], bool)
    terminated = np.array([[False], [False], [False], [ends]])
    episode = Transition(
        seen, mask, np.zeros([4, 1, 2], int), np.float32(true), seen, mask, terminated, ~true, true, ~true
    )
    episode = tf.nest.map_structure(tf.constant, episode)
    replay.add_log(episode, demonstrated=False)
    agent._rewards.update(agent._engine.replicas.distribute([episode]))
    fix_values(agent._q, [6, 0, 3], [5, 1])
    fix_values(agent._target.model, [1, 50, 3], [16, 20])

    sample = replay.sample(50, make_seed(0))
    assert set(sample.steps.numpy()) == steps
    features = agent._encoder(sample.next_observation)
    np.testing.assert_allclose(agent._losses._next_value(features, features, None), next_value, 1e-6)


def test_clipping_without_a_target_network_warns():
    with pytest.warns(UserWarning, match="clipped_q has no effect"):
        make(BARE, clipped_q=True, target_period=None)


def test_priorities_are_the_summed_absolute_errors_and_weights_scale_the_loss():
    agent, replay = make(
        BARE, [3.0, 11.0], True, prioritized=True, priority_exponent=1, importance_exponent=1, batch_size=400
    )
    fix_values(agent._q, [5, 1, 0], [3, 1])
    agent._trainer.optimizer.learning_rate = 0.0
    fit(agent)  # The errors are (-2, 2) and (6, 10).
    np.testing.assert_allclose(replay.memory.probabilities(), [4 / 20, 16 / 20], 1e-5)
    assert fit(agent)["loss"] == pytest.approx(0.2 * 4 + 0.8 * 68 / 4, rel=0.05)
    np.testing.assert_allclose(replay.memory.probabilities(), [4 / 20, 16 / 20], 1e-5)


def test_the_target_network_is_copied_once_in_a_period():
    agent, _replay = make(SMALL, target_period=3)
    start = flat(agent._q)
    fit(agent, 2)
    np.testing.assert_array_equal(flat(agent._target.model), start)
    fit(agent)
    assert (flat(agent._target.model) == flat(agent._q)).all() and (flat(agent._target.model) != start).any()


def test_a_soft_target_moves_by_its_rate_and_the_weights_by_theirs():
    agent, _replay = make(SMALL, target_period=1, target_rate=0.25, learning_rate=0.1)
    start = flat(agent._q)
    fit(agent)
    assert np.abs(flat(agent._q) - start).max() == pytest.approx(0.1, rel=1e-3)
    np.testing.assert_allclose(flat(agent._target.model), 0.75 * start + 0.25 * flat(agent._q), atol=1e-6)


def test_only_the_trunk_has_its_gradient_divided_by_the_number_of_heads():
    def gradients(agent, _):
        with tf.GradientTape() as tape:
            loss, _ = agent._loss(agent._engine.local.values[0].state, make_seed(0))
        return tape.gradient(loss, agent._q.trainable_variables)

    scaled, plain = gradients(*make(SMALL)), gradients(*make(SMALL, scale_trunk_gradient=False))
    ratios = [np.linalg.norm(first) / np.linalg.norm(second) for first, second in zip(scaled, plain, strict=True)]
    np.testing.assert_allclose(ratios, [1 / 3] * 2 + [1] * 8, 1e-5)


@pytest.mark.parametrize("limit", [2.0, None])
def test_the_optimiser_gets_a_clipped_gradient_and_the_metric_the_whole(limit):
    agent, _replay = make(SMALL, [1000.0], max_gradient_norm=limit)
    norm = fit(agent)["gradient_norm"]
    momentum = tf.linalg.global_norm([each.value for each in agent._trainer.optimizer._momentums])
    assert norm > 1000
    assert momentum.numpy() == pytest.approx(0.1 * (limit or norm), rel=1e-4)


@pytest.mark.parametrize("head_sizes", [(), (7,), (7, 5)])
def test_each_branch_has_a_head_of_its_own_whose_mean_is_the_value(head_sizes):
    agent, _ = make(SMALL, head_sizes=head_sizes, activation="tanh")
    with tf.GradientTape(persistent=True) as tape:
        q = agent._q(tf.ones([1, 4]))[0]
        gaps = q[0] - q[1], q[3] - q[4]
    assert np.mean(q[:3]) == pytest.approx(np.mean(q[3:]), abs=1e-6)
    heads = [each.value for each in agent._q.trainable_variables[2:]]
    first, second = (np.concatenate([np.ravel(each) for each in tape.gradient(gap, heads)]) != 0 for gap in gaps)
    assert first.any() and second.any() and not (first & second).any()


@pytest.mark.parametrize(("half_life", "expected"), [(None, 0.08), (100, 0.01), ("auto", 0.08 / 1.003)])
def test_the_learning_rate_halves_in_each_half_life(half_life, expected):
    agent, _replay = make(SMALL, learning_rate=0.08, learning_rate_half_life=half_life, learning_starts=296)
    before = flat(agent._q)
    steps, _ = agent._engine.collect(agent._engine.local.values[0], lambda: make_seed(0))()
    assert update_once(agent, [steps], Report.of(300))["updates"] == 1
    # Adam's first step is as long as its rate.
    assert np.abs(flat(agent._q) - before).max() == pytest.approx(expected, rel=1e-3)


def test_a_return_of_several_steps_stops_at_the_end_of_an_episode_or_rollout():
    agent, replay = make(BARE, rewards=(), return_steps=3, double_q=False)
    fix_values(agent._target.model, [16, 16, 16], [16, 16])
    times, mask = np.arange(9)[:, None], np.ones((9, 1, 5), bool)
    now, then = ((np.float32(times + delay)[..., None] * np.ones(4, np.float32),) for delay in (0, 1))
    action, reward = np.zeros((9, 1, 2), np.int32), np.float32(4 * times)
    first = np.isin(times, [0, 4, 6])
    steps = Transition(now, mask, action, reward, then, mask, times == 3, times == 5, times >= 0, first)
    replay.add_log(tf.nest.map_structure(tf.constant, steps), demonstrated=False)
    batch = replay.sample(200, make_seed(0))
    found = zip(batch.observation[0][:, 0], batch.next_observation[0][:, 0], agent._losses.targets(batch), strict=True)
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


@pytest.mark.parametrize(("shared", "expected"), [(False, (5**2 + 9**2) / 2), (True, 7**2)])
def test_a_shared_error_is_that_of_the_branches_mean(shared, expected):
    agent, _replay = make(BARE, [10.0], True, shared_error=shared)
    fix_values(agent._q, [5, 1, 0], [3, 1])
    assert fit(agent)["loss"] == pytest.approx(expected)


def test_a_residual_trunk_normalises_each_layer_and_adds_those_of_equal_size():
    agent, _ = make(BARE, trunk_sizes=(4, 4), residual_trunk=True)
    first, _, second, _, *heads = agent._q.get_weights()
    features = np.float32([[1, -2, 3, 0.5]])

    def layer(values):
        return np.maximum(values / np.sqrt(np.mean(values**2)), 0)

    trunk = layer(features @ first) + layer(layer(features @ first) @ second)
    [value] = (each for each in heads if each.shape == (4, 1))
    assert np.mean(agent._q(features)[0, :3]) == pytest.approx((trunk @ value).item(), rel=1e-3)


def test_the_policy_has_the_mean_of_the_weights_and_exploring_the_latest():
    agent, _replay = make(BARE, averaged_updates=2, learning_rate=0.1)
    agent._trainer.optimizer.iterations.assign(100)
    start = flat(agent._q)
    fit(agent)
    np.testing.assert_allclose(flat(agent.policy.model), (start + flat(agent._q)) / 2, atol=1e-6)
    assert (flat(agent._q) != start).any()
    assert id(agent._advantages.trainable_variables[0]) in map(id, agent._q.trainable_variables)


@pytest.mark.parametrize("origin", ["checkpoint", "export"])
def test_fine_tuning_goes_on_from_the_averaged_policy(origin, tmp_path):
    trained, _ = make(BARE, averaged_updates=2)
    fix_values(trained._average.model, [5, 1, 0], [3, 1])
    trained.save(tmp_path / "checkpoint")
    trained.policy.export(tmp_path / "export")
    agent, _ = make(BARE, averaged_updates=2)
    agent.start_from(tmp_path / origin)
    for model in (agent._q, agent._target.model, agent.policy.model):
        np.testing.assert_array_equal(flat(model), flat(trained.policy.model))
