import dataclasses
import re

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import assert_identical, collect_once, halves, shared_state, update_once, whole_state
from support.compiled_tasks import CompiledShop
from support.tasks import ORDER_MASK

import tfrl
from tfrl.bdq import EpsilonGreedy
from tfrl.data.replay.ring import Draw

TINY = tfrl.BDQConfig(trunk_sizes=(8,), head_sizes=(), batch_size=16, learning_starts=100, memory_capacity=1000)


def memory_of(agent):
    return agent._engine.local.values[0].state.experience.memory


class Menus(tfrl.envs.CompiledEnv):
    """Two states that alternate for ever, but for a time limit. The reward is the mean price of a dish from each menu.

    In state 1, the best dish of the second menu is off.
    """

    PRICES = np.array([[0, 2, 1, 3, 0, 2, 4, 1, 1], [3, 1, 2, 0, 9, 4, 0, 0, 3]], np.float32)
    LEGAL = PRICES != 9
    observation_space = spaces.Discrete(2, start=5)
    action_space = spaces.MultiDiscrete([2, 4, 3], start=[-1, 0, 10])
    max_episode_steps = 3

    def reset(self, count, seed):
        return tf.zeros([count], tf.int32)

    def observe(self, state):
        return state + 5

    def action_mask(self, state):
        return tf.gather(self.LEGAL, state)

    def step(self, state, action, seed):
        prices = tf.gather(tf.gather(self.PRICES, state), action - [-1, 0, 10] + [0, 2, 6], batch_dims=1)
        return tfrl.envs.Step(1 - state, tf.reduce_mean(prices, axis=1), state < 0)


def dine(exploration, **settings):
    sizes = {"trunk_sizes": (32,), "head_sizes": (16,), "batch_size": 128, "memory_capacity": 16_000}
    rates = {"learning_rate": 5e-4, "updates_per_step": 0.25, "learning_starts": 200, "target_period": 50}
    inputs = {"normalize_observations": True, "standardize_rewards": True}
    config = dataclasses.replace(
        tfrl.BDQConfig.preset("paper"), **sizes | rates | inputs, discount=0.5, prioritized=False
    )
    agent = tfrl.BDQ(Menus(), dataclasses.replace(config, exploration=exploration, **settings))
    return agent, agent.learn(16_000)


@pytest.fixture(scope="module")
def diner():
    return dine(EpsilonGreedy(end=0, steps=6400), memory_capacity=4000)


def test_it_finds_the_optimal_q_and_policy_of_a_task_with_uneven_masked_branches(diner):
    policy, best_rewards = diner[0].policy, [(2 + 3 + 4) / 3, (3 + 4 + 3) / 3]
    optimal = np.linalg.solve([[1, -0.5], [-0.5, 1]], best_rewards)
    learned = np.where(Menus.LEGAL, policy.model(np.array([5, 6])), -np.inf)
    for branch in np.split(learned, [2, 6], axis=1):
        np.testing.assert_allclose(branch.max(axis=1), optimal, atol=0.01)
    assert policy.act([5, 6], action_mask=Menus.LEGAL).tolist() == [[0, 1, 10], [-1, 3, 12]]
    assert tfrl.evaluate(policy, Menus(), episodes=2).mean == pytest.approx(3 + 10 / 3 + 3)


@pytest.mark.optimized_xla
@pytest.mark.slow
def test_from_random_play_it_finds_the_q_of_every_choice():
    # A branch's Q is its own share of the reward, what the other branches earn on average, and the discounted future.
    menus = np.split(np.where(Menus.LEGAL, Menus.PRICES / 3, np.nan), [2, 6], axis=1)
    best, average = (np.stack([each(menu, axis=1) for menu in menus], axis=1) for each in (np.nanmax, np.nanmean))
    others = average.sum(axis=1, keepdims=True) - average
    value = np.linalg.solve([[1, -0.5], [-0.5, 1]], (best + others).mean(axis=1))
    expected = np.hstack([menu + others[:, [branch]] + 0.5 * value[::-1, None] for branch, menu in enumerate(menus)])

    agent, _ = dine(EpsilonGreedy(end=1), batch_size=256)
    learned = agent.policy.model(np.array([5, 6])).numpy()
    np.testing.assert_allclose(learned[Menus.LEGAL], expected[Menus.LEGAL], atol=0.1)
    rows = memory_of(agent)[:]
    assert set(rows["action"][rows["observation"] == 6, 1]) == {0, 1, 3}


def test_the_memory_holds_real_successors_with_their_masks(diner):
    rows = memory_of(diner[0])[:]
    assert (rows["observation"] + rows["next_observation"] == 11).all() and not rows["terminated"].any()
    np.testing.assert_array_equal(rows["next_action_mask"], Menus.LEGAL[rows["next_observation"] - 5])


def test_the_metrics_follow_the_schedule(diner):
    metrics = diner[1]
    assert metrics["steps"][:3].tolist() == metrics["memory_size"][:3].tolist() == [128, 256, 384]
    assert metrics["updates"][:3].tolist() == [0, 14, 32]
    np.testing.assert_allclose(metrics["epsilon"][[0, 1, 24, -1]], [1, 0.96, 0.5, 0], 1e-6)
    assert np.isnan(metrics["loss"][0]) and metrics["loss"][-1] < metrics["loss"][1] / 5
    assert metrics["q_value"][-1] == pytest.approx(2 / 3 * 56 / 9 + 1 / 3 * 58 / 9, abs=0.02)


def test_probabilities_are_one_hot_within_the_mask(diner):
    mask = [1, 0, 1, 0, 1, 1, 0, 1, 0]
    assert diner[0].policy.probabilities(5, action_mask=mask).tolist() == [1, 0, 0, 0, 0, 1, 0, 1, 0]


class Panel(gymnasium.Env):
    """Nested observations with an image, a Box of actions, masks in the info, and a constant reward."""

    observation_space = spaces.Dict(
        screen=spaces.Box(0, 255, (8, 8), np.uint8),
        state=spaces.Tuple([spaces.Box(0, 9, (2,), np.float64), spaces.Discrete(3)]),
    )
    action_space = spaces.Box(np.array([-1.0, 0.0]), np.array([1.0, 0.1]), dtype=np.float64)
    mask = np.array([1, 0, 1, 1, 1, 1, 1, 1], bool)

    def __init__(self):
        self.actions, self.reward = [], 50.0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation(), {"action_mask": self.mask}

    def step(self, action):
        self.actions.append(action)
        self.time += 1
        return self.observation(), self.reward, self.time == 4, False, {"action_mask": self.mask}

    def observation(self):
        return {"screen": np.full((8, 8), 255, np.uint8), "state": (np.array([self.time, 7.0]), self.time % 3)}


@pytest.fixture(scope="module")
def panel():
    env = Panel()
    config = dataclasses.replace(TINY, bins=(3, 5), rollout_length=8, updates_per_step=0.3, normalize_rewards=True)
    agent = tfrl.BDQ(env, config)
    return agent, env, agent.learn(250)


def test_the_environment_gets_every_legal_bin_as_a_valid_action(panel):
    _, env, _ = panel
    assert all(map(env.action_space.contains, env.actions))
    first, second = (np.unique(each) for each in np.transpose(env.actions))
    assert first.tolist() == [-1, 1]
    np.testing.assert_allclose(second, np.linspace(0, 0.1, 5), atol=1e-7)


def test_short_rollouts_share_an_iteration_and_fractions_of_updates_add_up(panel):
    metrics = panel[2]
    assert metrics["steps"].tolist() == [128, 256]
    assert metrics["updates"].cumsum().tolist() == [int(0.3 * 28), int(0.3 * 156)]


def test_the_memory_holds_raw_values_and_images_as_bytes(panel):
    memory = memory_of(panel[0])
    assert memory["observation_screen"].dtype == np.uint8
    assert (memory["reward"] == 50).all() and (memory["observation_state_0"][:, 1] == 7).all()


def test_normalising_scales_a_constant_reward_to_one_and_centres_observations(panel):
    agent, _, _ = panel
    batch = agent._engine.local.values[0].state.experience.sample(4, 0)._replace(terminated=tf.ones(4, tf.bool))
    discounted_ones = (1 - 0.99**batch.steps) / (1 - 0.99)
    np.testing.assert_allclose(agent._losses.targets(batch), discounted_ones, 1e-4)
    np.testing.assert_allclose(agent._encoder.normalizer.mean, [1.5, 7])


def test_clipping_changes_the_rewards_that_are_learned_from_but_not_those_reported(eager):
    agent = tfrl.BDQ(Panel(), dataclasses.replace(TINY, bins=(3, 5), rollout_length=4, reward_clip=2, return_steps=2))
    agent._engine.rounds = 1
    assert agent.learn(4)["episode_return"].tolist() == [4 * 50]
    sample = agent.local_states[0].experience.sample(100, 0)
    returns = np.array([2 + 2 * TINY.discount] * 3 + [2])
    np.testing.assert_allclose(sample.reward, returns[sample.number], rtol=1e-6)


def test_the_export_returns_actions_not_bins(panel, tmp_path):
    agent, env, _ = panel
    agent.policy.export(tmp_path / "export")
    saved, observation = tf.saved_model.load(tmp_path / "export"), env.observation()
    served = saved.signatures["serving_default"](
        observation_screen=observation["screen"][None],
        observation_state_0=tf.constant([[1.0, 7.0]]),
        observation_state_1=tf.constant([1]),
        action_mask=tf.constant([[True, False, False, False, False, False, True, False]]),
    )
    np.testing.assert_allclose(served["action"], [[-1, 0.075]], 1e-6)
    loaded = tfrl.load_policy(tmp_path / "export")
    expected = agent.policy.act(observation, action_mask=env.mask)
    np.testing.assert_array_equal(loaded.act(observation, action_mask=env.mask), expected)


@pytest.mark.parametrize("reward", [np.nan, np.inf])
def test_a_bad_reward_reaches_neither_weights_nor_memory(panel, monkeypatch, reward):
    agent, env, _ = panel
    weights, size = agent.policy.model.get_weights(), len(memory_of(agent))
    monkeypatch.setattr(env, "reward", reward)
    with pytest.raises(tfrl.NonFiniteError, match="reward of environment 0"):
        agent.learn(agent.steps + 1)
    np.testing.assert_equal(agent.policy.model.get_weights(), weights)
    assert len(memory_of(agent)) == size


class Switches(tfrl.envs.CompiledEnv):
    """Pays for each switch that is on, and whatever `bonus` holds."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.MultiBinary(5)

    def __init__(self):
        self.bonus = tf.Variable(0.0)

    def reset(self, count, seed):
        return tf.zeros([count, 1])

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        return tfrl.envs.Step(state, tf.reduce_sum(tf.cast(action, tf.float32), 1) + self.bonus, state[:, 0] == 0)


def test_a_custom_network_learns_bits_and_compiled_faults_leave_it_whole():
    env, config = Switches(), dataclasses.replace(TINY, learning_rate=0.01, target_period=None, prioritized=True)
    config = dataclasses.replace(config, standardize_rewards=False)
    agent = tfrl.BDQ(env, config, network=lambda: keras.layers.Dense(3, bias_initializer="ones"))
    agent.learn(2000)
    assert agent.policy.act([0.0]).tolist() == [1] * 5
    weights, chances = agent.policy.model.get_weights(), memory_of(agent).probabilities()
    env.bonus.assign(np.nan)
    with pytest.raises(tfrl.NonFiniteError, match="reward"):
        agent.learn(3000)
    np.testing.assert_array_equal(memory_of(agent).probabilities(), chances)
    env.bonus.assign(1e30)
    with pytest.raises(tfrl.NonFiniteError, match="loss"):
        agent.learn(3000)
    np.testing.assert_equal(agent.policy.model.get_weights(), weights)


@pytest.mark.slow
def test_no_compiled_operation_passes_over_the_whole_memory():
    config = dataclasses.replace(TINY, rollout_length=2, prioritized=True, memory_capacity=16 * 7777 - 1)
    agent = tfrl.BDQ(Switches(), config)
    program = agent._engine.program.experimental_get_compiler_ir()(stage="optimized_hlo")
    # Rows are [16 * 7777, ...] and priorities [7777, 16]. Scatters work in place; a copy or a selection would not.
    operations = set(re.findall(rf"= \w+\[(?:{16 * 7777}|7777)\b\S* ([\w-]+)\(", program))
    assert "parameter" in operations
    assert operations <= {"parameter", "get-tuple-element", "bitcast", "fusion", "scatter", "dynamic-update-slice"}


@pytest.mark.slow
def test_updates_on_two_devices_equal_those_on_one(mirrored, monkeypatch):
    def all_rows(memory, count, seed):
        return Draw(tf.range(count, dtype=tf.int64), tf.ones(count))

    monkeypatch.setattr(tfrl.Memory, "draw", all_rows)
    options = {"rollout_length": 8, "learning_starts": 0, "target_period": 2, "max_gradient_norm": 0.1}
    options |= {"learning_rate": 0.02, "learning_rate_half_life": 32, "updates_per_step": 1 / 4}
    config = dataclasses.replace(TINY, head_sizes=(4,), **options)
    one = tfrl.BDQ(tfrl.envs.Pendulum(), dataclasses.replace(config, num_envs=4, batch_size=32, updates_per_step=1 / 8))
    two = tfrl.BDQ(tfrl.envs.Pendulum(), dataclasses.replace(config, num_envs=2), strategy=mirrored)
    steps, report = collect_once(one)
    expected, actual = update_once(one, [steps], report, xla=True), update_once(two, halves(steps), report)
    assert two._trainer.optimizer.learning_rate.value.numpy() == pytest.approx(0.01)
    assert expected["updates"] == 4 and expected.pop("memory_size") == 2 * actual["memory_size"]
    for name, value in (shared_state(one) | expected).items():
        np.testing.assert_allclose((shared_state(two) | actual)[name], value, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_the_defaults_learn_masked_mixed_actions_on_two_devices_and_resume_and_export(mirrored, tmp_path):
    small = {"trunk_sizes": (16, 16), "batch_size": 16, "learning_starts": 500, "memory_capacity": 2000}
    config = tfrl.BDQConfig(**small, discount=0.5, prioritized=True)
    agent = tfrl.BDQ(CompiledShop(), config, strategy=mirrored)
    agent.learn(1000, run_dir=tmp_path / "run")
    agent.learn(4000)
    unbroken = whole_state(agent)
    agent.restore(tmp_path / "run")
    assert agent.steps < 2000
    agent.learn(4000)
    assert_identical(whole_state(agent), unbroken)
    agent.policy.export(tmp_path / "export")
    order = tfrl.load_policy(tmp_path / "export").act([0, 0], action_mask=ORDER_MASK)
    assert (order["mode"], order["amount"][0]) == (3, 25)


def acting_in(action_space, closed):
    env = Panel()
    env.action_space, env.close = action_space, lambda: closed.append(env)
    env.reset = lambda seed: (Panel().reset()[0], {})
    return env


@pytest.mark.parametrize(
    ("action_space", "settings", "message"),
    [
        (spaces.Box(-np.inf, np.inf, (2,)), {}, "Bins need bounds"),
        (spaces.Box(-1, 1, (2,)), {"bins": (3, 3, 3)}, "each of the 2 dimensions"),
        (spaces.Box(-1, 1, (2,)), {"memory_capacity": 10**12}, r"needs [\d,.]+ GB"),
        (spaces.Box(-1, 1, (2,)), {"bins": 10**5, "batch_size": 10**4}, "Lower batch_size"),
        (spaces.Box(-1, 1, (2,)), {"bins": 300}, "set bin_smoothing=None"),
        (spaces.MultiBinary(10**5), {"batch_size": 1, "memory_capacity": 9, "head_sizes": (64,)}, "Lower head_sizes"),
    ],
)
def test_what_cannot_work_is_refused_at_once_and_the_environment_closed(action_space, settings, message):
    closed = []
    with pytest.raises(ValueError, match=message):
        tfrl.BDQ(lambda: acting_in(action_space, closed), tfrl.BDQConfig(num_envs=1, **settings))
    assert closed


def test_bins_for_a_discrete_space_are_not_silently_ignored():
    with pytest.warns(UserWarning, match="bins=5 has no effect"):
        agent = tfrl.BDQ("CartPole-v1", dataclasses.replace(TINY, bins=5))
    assert agent.policy.probabilities(np.zeros(4)).shape == (2,)


def test_returns_longer_than_the_rollouts_are_not_silently_cut():
    with pytest.warns(UserWarning, match="return_steps=4 is cut short by rollouts of 2"):
        tfrl.BDQ("CartPole-v1", dataclasses.replace(TINY, return_steps=4, rollout_length=2))


@pytest.mark.parametrize("name", ["double_q", "clipped_q"])
def test_a_rule_for_two_networks_is_not_silently_ignored_with_one(name):
    with pytest.warns(UserWarning, match=f"{name} has no effect without a target network"):
        tfrl.BDQ("CartPole-v1", dataclasses.replace(TINY, target_period=None, **{name: True}))


def test_an_automatic_memory_shrinks_for_large_observations(monkeypatch):
    monkeypatch.setattr("tfrl.agents.bdq.recipe._MOST_BYTES", 2**20)
    memory = memory_of(tfrl.BDQ("CartPole-v1", dataclasses.replace(TINY, memory_capacity="auto")))
    # Two observations, a choice, a reward, a link, and six flags.
    assert memory.capacity == 2**20 // (2 * 16 + 1 + 4 + 8 + 6)
