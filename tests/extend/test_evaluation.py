import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats
from support.agents import assert_identical, shared_state, tiny_trpo
from support.tasks import Counter, Sampler

import tfrl


@pytest.fixture(scope="module")
def policy():
    return tiny_trpo("CartPole-v1").policy


def test_it_equals_playing_by_hand(policy):
    env, lengths = gymnasium.make("CartPole-v1"), []
    for seed in (7, 8, 9, 10):
        observation, over, length = env.reset(seed=seed)[0], False, 0
        while not over:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            over, length = terminated or truncated, length + 1
        lengths.append(length)
    for task in ("CartPole-v1", env, lambda: gymnasium.make("CartPole-v1")):
        result = tfrl.evaluate(policy, task, episodes=4, seed=7)
        assert result.returns.tolist() == result.lengths.tolist() == lengths
    assert (result.mean, result.std) == (np.mean(lengths), np.std(lengths))
    assert result.confidence_interval == pytest.approx(stats.t.interval(0.95, 3, result.mean, stats.sem(lengths)))


@pytest.mark.parametrize("make", [tfrl.envs.CartPole, lambda: gymnasium.make_vec("CartPole-v1", 7)])
def test_batched_tasks_give_the_same_law_and_follow_the_seed(policy, make):
    result = tfrl.evaluate(policy, make(), episodes=300, seed=0)
    assert result.returns.tolist() == result.lengths.tolist() and len(result.returns) == 300
    assert stats.ks_2samp(result.returns, tfrl.evaluate(policy, "CartPole-v1", episodes=40).returns).pvalue > 0.01
    assert tfrl.evaluate(policy, make(), episodes=300, seed=0).returns.tolist() == result.returns.tolist()


@pytest.mark.usefixtures("eager")
def test_evaluating_on_the_training_environment_does_not_disturb_it():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=9)
    disturbed, quiet = tiny_trpo(env), tiny_trpo(gymnasium.make("Pendulum-v1", max_episode_steps=9))
    disturbed.learn(18, callbacks=[tfrl.PeriodicEvaluation(env, every=1, episodes=1)])
    quiet.learn(18)
    assert_identical(shared_state(disturbed), shared_state(quiet))


def test_masks_hold():
    def make(mask):
        return Sampler(spaces.Discrete(2), spaces.Discrete(3), mask, reward=float)

    policy = tiny_trpo(make([1, 1, 1])).policy
    assert [tfrl.evaluate(policy, make(mask), episodes=2).mean for mask in np.eye(3)] == [0, 5, 10]


def test_mistakes_are_named(policy, monkeypatch):
    with pytest.raises(ValueError, match="The policy observes"):
        tfrl.evaluate(policy, "Pendulum-v1")
    with pytest.raises(ValueError, match="opponent"):
        tfrl.evaluate(policy, "CartPole-v1", opponent=policy)
    with pytest.raises(TypeError, match=r"agent\.policy"):
        tfrl.evaluate(tiny_trpo(Counter), Counter)
    monkeypatch.setattr("tfrl.envs.scoring.MAX_EPISODE_STEPS", 3)
    for task in ("CartPole-v1", tfrl.envs.CartPole()):
        with pytest.raises(ValueError, match="time limit"):
            tfrl.evaluate(policy, task)
