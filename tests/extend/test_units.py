"""Actions, rewards and observations in any units."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import iterate, shared_state, tiny_bdq, tiny_trpo

import tfrl
from tfrl.core.devices.replicas import Replicas
from tfrl.extend import RewardNormalizer, Transition

FIXTURES = Path(__file__).parents[1] / "fixtures"


class Thermostat(tfrl.envs.CompiledEnv):
    """One choice an episode, which should match the observation. Each part has an offset and a unit."""

    def __init__(self, action=(0, 1), reward=(0, 1), observation=(0, 1)):
        self.units = {"action": action, "reward": reward, "observation": observation}
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Box(action[0] - action[1], action[0] + action[1], (1,))

    def measured(self, name, value):
        return self.units[name][0] + self.units[name][1] * value

    def reset(self, count, seed):
        return tfrl.math.Gaussian(tf.zeros([count, 1]), -1.0).sample(seed)

    def observe(self, state):
        return self.measured("observation", state)

    def step(self, state, action, seed):
        error = (action - self.units["action"][0]) / self.units["action"][1] - state
        return tfrl.envs.Step(state, self.measured("reward", -tf.abs(error[:, 0])), state[:, 0] == state[:, 0])


@pytest.mark.parametrize("make", [tiny_trpo, tiny_bdq])
def test_learning_is_the_same_in_any_units(make, eager):
    def trained(**units):
        task = Thermostat(**units)
        agent = make(task, num_envs=128, rollout_length=1, **({"max_kl": 0.1} if make is tiny_trpo else {}))
        agent._encoder.normalizer.update(task.observe(tf.constant([[-0.4], [0.4]])))  # The first rollout has none yet.
        iterate(agent, 2)
        return np.concatenate([each.numpy().ravel() for each in agent.policy.model.trainable_variables])

    plain = trained()
    for units in [
        {"action": (20, 5), "reward": (100, 1), "observation": (3e30, 1e30)},
        {"action": (0, 1e-20), "reward": (-1e-19, 1e-20), "observation": (0, 1e-9)},
        {"action": (3e9, 2e9), "reward": (0, 1e25), "observation": (20, 0.1)},
    ]:
        np.testing.assert_allclose(trained(**units), plain, atol=2e-4, err_msg=str(units))


@pytest.mark.parametrize("discount", [0.9, 1.0])
@pytest.mark.parametrize("ends", [False, True])
def test_standardised_rewards_shift_every_value_alike(discount, ends):
    reward, terminated = np.float32([1001, 1003, 999, 1000]), np.array([False, False, False, ends])
    steps = Transition((), (), (), tf.constant(reward), (), (), tf.constant(terminated), (), tf.ones(4, tf.bool), ())
    normalizer = RewardNormalizer(discount)
    standard = normalizer.standardized(Replicas(None).distribute([steps])).values[0].reward.numpy()
    assert standard.mean() == pytest.approx(0, abs=1e-5) and 0.99 < standard.std() < 2
    joined = normalizer.standardize(tf.constant(reward[2] + discount * reward[3]), tf.constant(ends), 2)
    assert float(joined) == pytest.approx(standard[2] + discount * standard[3], abs=1e-3)
    if ends or discount < 1:  # The four states form a ring, unless the last ends the episode.
        bellman = np.eye(4) - discount * np.roll(np.eye(4), 1, axis=1) * ~terminated[:, None]
        values = normalizer(np.float32(np.linalg.solve(bellman, standard)))
        np.testing.assert_allclose(values, np.linalg.solve(bellman, reward), rtol=1e-5)


def test_a_normaliser_without_epsilon_reads_huge_tiny_and_constant_entries():
    values = np.float32([[2e30, 1999.99, 1e-20, 7, 0], [4e30, 2000.01, 3e-20, 7, 0]])
    normalizer = tfrl.RunningNormalizer([5], epsilon=0)
    normalizer.update(values)
    np.testing.assert_allclose(normalizer(values), [[-1, -1, -1, 0, 0], [1, 1, 1, 0, 0]], atol=1e-5)


def test_a_run_from_before_actions_were_normalised_acts_and_goes_on_as_it_did(tmp_path, eager):
    expected = json.loads((FIXTURES / "expected_box_v1.json").read_text())
    run_dir = shutil.copytree(FIXTURES / "box_run_v1", tmp_path / "run")
    for steps, action in expected.items():
        agent = tiny_trpo("Pendulum-v1")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Restored")
            agent.learn(int(steps), run_dir=run_dir)
        np.testing.assert_allclose(agent.policy.act(np.ones(3)), action, rtol=1e-3)
    assert "reward_normalizer/0" not in shared_state(agent)
