"""What the one replay puts together from its single steps."""

import json

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import tiny_bdq
from support.processes import TESTS
from support.stored_agents import agent_for
from support.tasks import Sampler

from tfrl.extend import Transition
from tfrl.math.seeds import make_seed

pytestmark = pytest.mark.usefixtures("eager")


def replay_for(**settings):
    def task():
        return Sampler(spaces.Box(0, 99, (1,)), spaces.Discrete(2))

    return tiny_bdq(task, num_envs=2, rollout_length=4, discount=0.5, **settings).local_states[0].experience


def rollout(rewards, first=(), state_size=None):
    """Steps with these rewards, [time, batch], which they also observe. Episodes start at those in `first`."""
    reward = np.float32(rewards)
    observation = (reward[..., None],)
    if state_size:
        observation += (np.zeros([*reward.shape, state_size], np.float32),)
    no_mask = np.zeros([*reward.shape, 0], bool)
    never = np.zeros(reward.shape, bool)
    action = np.zeros([*reward.shape, 1], np.int32)
    steps = Transition(
        observation, no_mask, action, reward, observation, no_mask, never, never, ~never, np.isin(reward, first)
    )
    return tf.nest.map_structure(tf.constant, steps)


def test_a_return_follows_its_own_environment_in_a_memory_that_has_wrapped():
    replay = replay_for(return_steps=2, memory_capacity=7)
    replay.add_rollout(rollout([[0, 40], [2, 42]]))
    replay.add_rollout(rollout([[4, 44], [6, 46], [8, 48]], first=[46]))
    sample = replay.sample(200, make_seed(0))
    returns = dict(zip(sample.observation[0][:, 0].numpy(), sample.reward.numpy(), strict=True))
    assert returns == {42: 42, 4: 4 + 6 / 2, 44: 44, 6: 6 + 8 / 2, 46: 46 + 48 / 2, 8: 8, 48: 48}


@pytest.mark.parametrize(("by_age", "root"), [(True, 4), (False, 1)])
def test_recency_favours_new_rows_and_forgets_none_that_are_held(by_age, root):
    replay = replay_for(recency=3, return_steps=1, memory_capacity=8)
    replay.add_rollout(rollout(np.arange(12).reshape(6, 2)))
    rewards = replay.sample(20_000, make_seed(0), by_age=by_age).reward.numpy()
    shares_by_age = np.bincount(np.int64(11 - rewards)) / len(rewards)
    np.testing.assert_allclose(shares_by_age, np.diff(np.linspace(0, 1, 9) ** (1 / root)), atol=0.01)


def test_a_sequence_runs_across_rollouts_and_tells_a_new_episode_from_a_state_of_zeros():
    replay = replay_for(recurrent_size=3, burn_in=1, sequence_length=2, return_steps=1)
    replay.add_rollout(rollout([[0, 40], [1, 41]], first=[0, 40], state_size=3))
    # The second environment was reset between the two, as after a restore that could not resume it.
    replay.add_rollout(rollout([[2, 42]], first=[42], state_size=3))
    steps = replay.sample_sequences(100, make_seed(0)).steps

    def sequence_from(reward):
        index = np.argmax(steps.reward[0] == reward)
        return tf.nest.map_structure(lambda column: column[:, index].numpy().tolist(), steps)

    assert sequence_from(0).reward == [0, 1, 2]
    assert sequence_from(0).first == [False, False, False]
    assert sequence_from(40).reward == [40, 41, 42]
    assert sequence_from(40).first == [False, False, True]
    assert sequence_from(40).truncated == [False, True, True]
    assert sequence_from(1).valid == [True, True, False]


def test_the_sequences_of_a_version_1_run_are_those_that_it_stored():
    run_dir = TESTS / "fixtures/more_runs_v1/recurrent_bdq"
    agent = agent_for("recurrent_bdq", json.loads((run_dir / "settings.json").read_text())["config"])
    agent.restore(run_dir)
    replay = agent.local_states[0].experience
    rows = replay.memory[:]
    num_envs = agent.config.num_envs
    sequences = replay.sample_sequences(300, make_seed(0))
    steps = tf.nest.map_structure(np.asarray, sequences.steps)

    # It held the steps of its environments in turn, with a state of zeros where an episode starts.
    size = len(replay.memory)
    first_indices = sequences.number.numpy() - (int(replay.memory.added) - size)
    indices = first_indices + num_envs * np.arange(len(steps.reward))[:, None]
    is_taken = indices < size
    indices = np.minimum(indices, size - 1)
    np.testing.assert_array_equal(steps.valid, is_taken & rows["valid"][indices])
    np.testing.assert_array_equal(steps.observation[0][is_taken], rows["observation"][indices[is_taken]])
    starts = ~rows["state"].any(axis=1)[indices[1:]][is_taken[1:]]
    assert starts.any() and not starts.all()
    np.testing.assert_array_equal(steps.first[1:][is_taken[1:]], starts)
