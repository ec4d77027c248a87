import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tfrl.cli.catalog import COMPILED_TWINS, find_task
from tfrl.math.seeds import make_seed

# Wide enough to reach every wall, speed limit and goal.
RANGES = {
    "Acrobot-v1": ([-3.1, -3.1, -9, -12], [3.1, 3.1, 9, 12]),
    "CartPole-v1": ([-2.6, -3, -0.25, -3], [2.6, 3, 0.25, 3]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "Pendulum-v1": ([-12, -8], [12, 8]),
}

pytestmark = pytest.mark.parametrize("name", COMPILED_TWINS)


def test_each_step_matches_gymnasium(name):
    ours, theirs = find_task(tfrl.TRPOConfig, name, compiled=True), gymnasium.make(name)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.max_episode_steps == theirs.spec.max_episode_steps
    theirs.action_space.seed(0)
    starts = np.random.default_rng(0).uniform(*RANGES[name], size=(400, len(RANGES[name][0])))
    states, actions, results = [], [], []
    for start in starts:
        theirs.reset(seed=0)
        theirs.unwrapped.state = start
        for _ in range(3):
            states.append(np.float32(theirs.unwrapped.state))
            actions.append(theirs.action_space.sample())
            results.append(theirs.step(actions[-1])[:3])
            if results[-1][2]:
                break
    actions = tf.cast(np.array(actions), tf.float32 if theirs.action_space.shape else tf.int32)
    step = ours.step(tf.constant(np.array(states)), actions, make_seed(0))
    observations, rewards, terminated = map(np.array, zip(*results, strict=True))
    np.testing.assert_allclose(ours.observe(step.state), observations, rtol=1e-4, atol=2e-3 if "Acro" in name else 1e-5)
    np.testing.assert_allclose(step.reward, rewards, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(step.terminated, terminated)
    assert terminated.any() != (name == "Pendulum-v1")


def test_start_states_have_the_same_law(name):
    ours, theirs = find_task(tfrl.TRPOConfig, name, compiled=True), gymnasium.make(name)
    expected = np.array([theirs.reset(seed=seed)[0] for seed in range(500)])
    assert stats.ks_2samp(ours.observe(ours.reset(500, make_seed(0))), expected).pvalue.min() > 0.001


def test_passes_the_checker(name):
    env = find_task(tfrl.TRPOConfig, name, compiled=True)
    assert tfrl.envs.check(env, steps=60) is None
