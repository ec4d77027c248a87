"""`evaluate` of plain functions and of drawn actions, and its totals."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_trpo
from support.draws import Lottery
from support.tasks import Counter, Sampler

import tfrl


def vector(make, count=3):
    return lambda: gymnasium.vector.SyncVectorEnv([make] * count)


def paid_by_action():
    return Sampler(spaces.Box(0, 1), spaces.Discrete(2), reward=float)


@pytest.mark.parametrize("task", ["Pendulum-v1", tfrl.envs.Pendulum()])
def test_a_function_is_scored_on_the_policys_episodes(task):
    policy = tiny_trpo("Pendulum-v1").policy
    expected = tfrl.evaluate(policy, task, episodes=2, seed=3).returns
    np.testing.assert_allclose(tfrl.evaluate(policy.act, task, episodes=2, seed=3).returns, expected, rtol=1e-4)


def test_the_starts_of_a_batch_do_not_depend_on_how_long_earlier_episodes_took():
    class Quitting(Counter):
        def step(self, action):
            if not self.count:
                self.prize = self.np_random.random()
            observation, _, ended, _, info = super().step(action)
            self.np_random.random()
            return observation, self.prize * (self.count == 1), ended or action == 1, False, info

    quick, slow = (tfrl.evaluate(lambda _, own=own: own, vector(Quitting), episodes=8) for own in (1, 0))
    assert (quick.lengths == 1).all() and (slow.lengths == 4).all()
    assert (quick.returns == slow.returns).all() and len(set(quick.returns)) == 8


@pytest.mark.parametrize("task", [paid_by_action, vector(paid_by_action)])
def test_draws_are_chosen_by_the_policy_or_the_caller_and_follow_the_seed(task):
    policy = tiny_trpo(paid_by_action).policy
    greedy = tfrl.evaluate(policy, task, episodes=6).returns
    drawn = tfrl.evaluate(policy, task, episodes=6, deterministic=False).returns
    assert (drawn != greedy).any() and len(set(drawn)) > 1
    policy.own_way = lambda: False
    assert (tfrl.evaluate(policy, task, episodes=6).returns == drawn).all()
    assert (tfrl.evaluate(policy, task, episodes=6, deterministic=True).returns == greedy).all()


@pytest.mark.parametrize("task", [Lottery, vector(Lottery)])
def test_totals_add_up_each_episodes_steps(task):
    result = tfrl.evaluate(lambda _: 0, task, info_keys=["cost", "is_success"])
    assert set(result.returns) == {0, 1} and (result.info["cost"] == 0).all()
    assert (result.totals["cost"] == 78 * (1 - result.returns)).all()
    assert (result.totals["is_success"] == result.returns).all()


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_stays_within_bounds_and_masks(batched):
    def score(function, *arguments):
        def make():
            return Sampler(spaces.Box(0, 1), *arguments, reward=lambda action: float(np.sum(action)))

        result = tfrl.evaluate(function, vector(make) if batched else make, episodes=2)
        return result.mean / result.lengths.mean()

    mask = np.int8([0, 0, 1])
    assert score(lambda _: 5, spaces.Box(0, 2)) == 2
    assert score(lambda _, action_mask: action_mask.argmax(), spaces.Discrete(3), mask) == 2
    with pytest.raises(ValueError, match="forbids"):
        score(lambda _: 0, spaces.Discrete(3), mask)
    with pytest.raises(ValueError, match="must return one action"):
        score(lambda _: 3, spaces.Discrete(3))


def test_a_mask_method_is_obeyed():
    class Guarded(Sampler):
        def action_masks(self):
            return [False, False, True]

    env, other = (Guarded(spaces.Box(0, 1), spaces.Discrete(3)) for _ in range(2))
    tfrl.evaluate(tiny_trpo(other).policy, env, episodes=3, deterministic=False)
    assert set(map(int, env.actions)) == {2}


@pytest.mark.parametrize("game", ["kuhn_poker", tfrl.games.KuhnPoker])
def test_a_function_plays_a_game(game):
    assert set(tfrl.evaluate(lambda _: 1, game, opponent=lambda _: 0).returns) == {1}


def test_what_cannot_be_done_as_asked_is_refused():
    with pytest.raises(ValueError, match="deterministic="):
        tfrl.evaluate(lambda _: 0, Counter, deterministic=True)
    problem = tfrl.problems.DifferentialDrive()
    with pytest.raises(ValueError, match="draws its actions needs a time step"):
        tfrl.evaluate(tiny_trpo(problem.as_env(0.5)).policy, problem, deterministic=False)
