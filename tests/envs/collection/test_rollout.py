import os
import time

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support.rollouts import collect, rollout_of
from support.tasks import Counter, Sampler, at_step

import tfrl
from tfrl.core.graph.functions import graph_function
from tfrl.envs import CompiledEnv, Step
from tfrl.math.seeds import make_seed

pytestmark = pytest.mark.usefixtures("eager")


class CompiledCounter(CompiledEnv):
    observation_space, action_space = Counter.observation_space, Counter.action_space

    def __init__(self, truncates=False):
        self.max_episode_steps = 4 if truncates else None

    def reset(self, count, seed):
        return tf.zeros([count, 1])

    def observe(self, state):
        return state

    def step(self, state, action, seed):
        return Step(state + 1, tf.ones([len(state)]), (state[:, 0] == 3) & (self.max_episode_steps is None))


KINDS = {
    "function": lambda make, _: rollout_of(make),
    "one env": lambda make, _: rollout_of(make()),
    "workers": lambda make, _: rollout_of(make, num_workers=2),
    "compiled": lambda _, truncates: rollout_of(CompiledCounter(truncates)),
    **{
        mode.name: lambda make, _, mode=mode: rollout_of(SyncVectorEnv([make] * 3, autoreset_mode=mode))
        for mode in AutoresetMode
    },
}


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_no_transition_crosses_a_reset(kind, truncates):
    rollout = KINDS[kind](lambda: Counter(truncates=truncates), truncates)
    for _ in range(2):
        steps, report = collect(rollout)
        before, after = steps.observation[0][steps.valid, 0], steps.next_observation[0][steps.valid, 0]
        assert set(zip(before, after, strict=True)) == {(0, 1), (1, 2), (2, 3), (3, 4)}
        np.testing.assert_array_equal(steps.truncated[steps.valid], (after == 4) & truncates)
        np.testing.assert_array_equal(steps.terminated[steps.valid], (after == 4) & (not truncates))
        assert report.total_length == report.total_return == 4 * report.episodes > 0
    rollout.close()


@pytest.mark.parametrize("task", [lambda: Counter, lambda: SyncVectorEnv([Counter] * 3)], ids=["function", "vector"])
def test_rollouts_of_one_step_add_up_to_a_long_one(task):
    whole, single = collect(rollout_of(task(), length=6))[0], rollout_of(task(), length=1)
    arguments = lambda *each: each[-1], lambda: tf.zeros([1, 3, 1], tf.int32), lambda: make_seed(1)
    step = graph_function(lambda: single.collect(*arguments)(), xla=False)
    parts = [step()[0] for _ in range(6)]
    assert whole.terminated.any()
    for expected, *actual in zip(*map(tf.nest.flatten, [whole, *parts]), strict=True):
        np.testing.assert_array_equal(np.concatenate(actual), expected)


def test_a_native_vector_environment_inserts_no_false_transition():
    steps, report = collect(rollout_of(gymnasium.make_vec("CartPole-v1", 4), length=30))
    moved = steps.next_observation[0][..., 0] - steps.observation[0][..., 0]
    np.testing.assert_allclose(moved[steps.valid], 0.02 * steps.observation[0][steps.valid, 1], atol=1e-6)
    assert report.episodes >= 8 and (~steps.valid).sum() >= 8


def test_environments_differ_repeat_and_are_the_same_in_workers():
    np.random.seed(1)
    first = collect(rollout_of("Pendulum-v1", num_envs=4))[0].observation[0]
    np.random.seed(2)
    second = collect(rollout_of("Pendulum-v1", num_envs=4, num_workers=2))[0].observation[0]
    np.testing.assert_array_equal(first, second)
    assert len({first[:, env].tobytes() for env in range(4)}) == 4


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_masks_come_from_the_info_also_as_tuples(mode):
    def make():
        return Sampler(spaces.Discrete(2), spaces.MultiDiscrete([3]), mask=(np.int8([0, 1, 1]),))

    steps, _ = collect(rollout_of(SyncVectorEnv([make] * 2, autoreset_mode=mode) if mode else make))
    assert (steps.action_mask[steps.valid] == [0, 1, 1]).all() and (steps.next_action_mask == [0, 1, 1]).all()


def test_a_final_state_needs_no_legal_action():
    class Masked(Counter):
        def reset(self, **options):
            return super().reset(**options)[0], {"action_mask": [0, 1]}

    def twist(_, result):
        result[4] = {"action_mask": [0, int(not result[2])]}

    steps, _ = collect(rollout_of(lambda: Masked(twist)))
    assert steps.terminated.any() and not steps.next_action_mask[steps.terminated].any() and (steps.action == 1).all()


def second_env_with(twist):
    twists = iter([None, twist, None])
    return lambda: Counter(next(twists))


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("twist", "error", "message"),
    [
        (at_step(6, 1, np.nan), tfrl.NonFiniteError, "reward of environment 1 at step 6"),
        (at_step(4, 0, np.float32([np.inf])), tfrl.NonFiniteError, "observation of environment 1 at step 4"),
        (at_step(2, 0, np.zeros(2)), ValueError, r"observation has shape \(2,\)(.|\n)*environment 1"),
        (at_step(2, 1, None), TypeError, "reward must be one number"),
        (at_step(2, 4, {"action_mask": [1, 1]}), ValueError, r"reset\(\) gave none"),
        (lambda _, result: result[:4], TypeError, "old Gym"),
        (lambda *_: 1 / 0, ZeroDivisionError, r"step\(\) of environment 1"),
    ],
)
def test_a_misbehaving_environment_is_named(twist, error, message, graph):
    tf.config.run_functions_eagerly(not graph)
    with pytest.raises(error, match=message):
        collect(rollout_of(second_env_with(twist)))


@pytest.mark.parametrize(
    ("twist", "error", "message"),
    [
        (lambda *_: os._exit(7), RuntimeError, "Worker process 0 .* died with exit code 7"),
        (lambda *_: time.sleep(60), TimeoutError, "stuck.*worker_timeout"),
        (lambda *_: {}["wheel"], KeyError, "wheel"),
    ],
)
def test_a_failing_worker_is_named_and_ended(twist, error, message):
    rollout = rollout_of(lambda: Counter(twist), num_workers=1, worker_timeout=1.0)
    process = rollout.envs._group._workers[0][0]
    with pytest.raises(error, match=message):
        collect(rollout)
    assert process.poll() is not None


class OldGym:
    def step(self, action):
        return 0, 0, False, {}


SHARED = Counter()


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        (OldGym(), {}, "old Gym"),
        (Counter(), {"num_envs": 4}, "num_envs is 4, but the task holds 1"),
        (SyncVectorEnv([Counter] * 2), {"num_envs": 4}, "holds 2"),
        (lambda: SHARED, {}, "one environment twice"),
        (CompiledCounter(), {"num_workers": 1}, "num_workers"),
        (Counter, {"num_workers": 9}, "exceeds num_envs"),
        (CompiledCounter(), {"length": 10**9}, "limit"),
        (Sampler(spaces.Discrete(2), spaces.Discrete(3), mask=[0, 0, 0]), {}, "no legal action"),
        (Sampler(spaces.Discrete(2), spaces.Discrete(3), mask=[1, 1]), {}, "needs 3 entries"),
    ],
)
def test_a_bad_task_is_refused(task, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rollout_of(task, **options)
