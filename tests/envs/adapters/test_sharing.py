"""An environment object that an agent trains on, in other hands."""

import threading

import gymnasium
import numpy as np
import pytest
from support.agents import assert_identical, iterate, shared_state, tiny_trpo
from support.tasks import Counter

import tfrl

pytestmark = pytest.mark.usefixtures("eager")


def on_the_moon():
    env = gymnasium.make("InvertedPendulum-v5")
    env.unwrapped.model.opt.gravity[2] = -1.62
    return env


def test_the_users_changes_are_played_and_training_is_undisturbed():
    env = on_the_moon()
    # A policy that hardly pushes leaves it to gravity when the pole falls.
    agent, quiet = (tiny_trpo(each, max_kl=1e-6) for each in (env, on_the_moon()))
    agent.learn(6)
    lengths = tfrl.evaluate(agent.policy, env, episodes=2).lengths.tolist()
    assert lengths == tfrl.evaluate(agent.policy, on_the_moon(), episodes=2).lengths.tolist()
    assert lengths != tfrl.evaluate(agent.policy, "InvertedPendulum-v5", episodes=2).lengths.tolist()
    agent.learn(18)
    quiet.learn(18)
    assert_identical(shared_state(agent), shared_state(quiet))


@pytest.mark.parametrize("reach", [lambda env: env, lambda env: lambda: env, gymnasium.wrappers.OrderEnforcing])
def test_one_that_cannot_be_saved_is_played_itself_and_no_transition_crosses_that(reach):
    env = Counter()
    env.lock = threading.Lock()
    agent = tiny_trpo(env)
    agent.learn(6)
    with pytest.warns(UserWarning, match="very Counter.*another environment"):
        assert tfrl.evaluate(agent.policy, reach(env), episodes=3).mean == 4
    assert env.taken == 6 + 12 and not env.closed
    np.testing.assert_array_equal(iterate(agent, 2)["episode_length"], [4, 4])


def test_two_agents_on_one_object_begin_their_own_episodes():
    env = Counter()
    first, second = tiny_trpo(env, rollout_length=5), tiny_trpo(env, rollout_length=7)
    assert [iterate(agent, 1)["episode_length"].item() for agent in (first, second, first, second)] == [4] * 4
