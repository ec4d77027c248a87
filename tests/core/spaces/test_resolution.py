"""Values that float32 or int32 would merge are refused, and no others."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support.agents import tiny_trpo
from support.rollouts import rollout_of
from support.tasks import Counter, Sampler

import tfrl
from tfrl.core.spaces.bounds import require_reachable
from tfrl.core.spaces.resolution import ResolutionWatch, require_resolved
from tfrl.envs.tasks import open_batch
from tfrl.math.seeds import make_seed

TIME = np.arange(400)
COIN = np.random.default_rng(0).integers(2, size=400)
NOISE = np.random.default_rng(1).normal(size=400)

MERGED = {
    "a cue on an offset": 1.7e9 + 60 * COIN,
    "a clock": 1.7e9 + 60 * TIME,
    "a clock of integers": 1_700_000_000 + TIME,
    "a clock in nanoseconds": 1_700_000_000 * 10**9 + TIME * 10**9,
    "among a few zeros": np.where(TIME % 10, 1e9 + 20 * COIN, 0),
    "at the ends of episodes": np.where(TIME % 40, 0, -1e9 - 20 * COIN),
    "a latitude": 48.1 + 1e-7 * COIN,
    "too small": 1e-50 * COIN,
}
KEPT = {
    "noise": NOISE,
    "a constant": np.full(400, 1.7e9 + 1),
    "rounding": np.where(COIN, 0.1 + 0.2, 0.3),
    "a solver's noise": 1 + 1e-9 * NOISE,
    "a pressure": 101_325 + 10 * NOISE,
    "a value that settles": 1e5 + 100 * 0.9**TIME,
    "large and wide": 1e12 * NOISE,
    "a clock in days": 1.7e9 + 86_400 * TIME,
    "a crash among small costs": np.where(TIME % 40, 0, -1e9) + NOISE,
    "cast by the user": (1.7e9 + 60 * TIME).astype(np.float32).astype(np.float64),
}


@pytest.mark.parametrize("name", MERGED)
def test_merged_values_are_refused_by_their_entry(name):
    with pytest.raises(ValueError, match=r"reading\[1\] takes values.*Subtract an offset"):
        require_resolved("reading", np.stack([COIN, MERGED[name]], axis=1))


@pytest.mark.parametrize("name", KEPT)
def test_other_values_pass_at_every_length(name):
    watch = ResolutionWatch(["reading"])
    for value in KEPT[name]:
        watch.add([[value]])
    assert watch.checks == 3


def test_the_watch_keeps_little_of_large_observations():
    watch = ResolutionWatch(["reading"])
    for _ in range(4):
        watch.add([np.zeros((1, 2**20))])
    assert not watch.active


class Clock(Counter):
    observation_space = spaces.Dict(time=spaces.Box(0, 2e9, (1,), np.float64))

    def reset(self, **options):
        super().reset(**options)
        return {"time": np.array([1.7e9])}, {}

    def step(self, action):
        _, *rest = super().step(action)
        return {"time": np.array([1.7e9 + 60 * action])}, *rest


def paying():
    return Counter(lambda taken, result: [result[0], 1e9 + 20 * (taken % 2) if taken % 9 else 0, *result[2:]])


@pytest.mark.parametrize("vector", [False, True])
@pytest.mark.parametrize(("make", "name"), [(Clock, r"observation_time\[0\]"), (paying, "reward")])
def test_a_python_environment_is_refused_in_its_first_steps(make, name, vector):
    batch = open_batch(SyncVectorEnv([make] * 2) if vector else make, 2, default_num_envs=2)
    batch.reset(make_seed(0))
    with pytest.raises(ValueError, match=f"{name} takes values"):
        for step in range(64):
            batch._step(step, np.int32([step % 2, 1]))


class Wide(tfrl.envs.CompiledEnv):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    max_episode_steps = 5

    def __init__(self, observed, paid):
        self.observed, self.paid = observed, paid

    def reset(self, count, seed):
        return tf.zeros([count])

    def observe(self, state):
        return state[:, None] if self.observed is None else self.observed + 20 * tf.cast(state, tf.float64)[:, None]

    def step(self, state, action, seed):
        state = tf.cast(action, tf.float32)
        return tfrl.envs.Step(state, self.paid + 20 * tf.cast(action, tf.float64), state < 0)


@pytest.mark.parametrize(("offsets", "name"), [((1e9, 0), r"observation\[0\]"), ((None, 1e9), "reward")])
def test_a_compiled_environment_is_refused_before_its_first_step(offsets, name):
    agent = tiny_trpo(Wide(*offsets))
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name} takes values"):
            agent.learn(1)
    assert agent.steps == 0


def test_a_float64_problem_is_checked_as_an_environment():
    def start(count, seed):
        return tf.fill([count, 1], tf.constant(1e9, tf.float64))

    problem = tfrl.problems.ControlProblem(lambda t, x, u: u, lambda t, x, u: t, start, 5.0, 1, dtype="float64")
    with pytest.raises(ValueError, match=r"observation\[0\] takes values"):
        tiny_trpo(problem.as_env(1.0, action_bounds=(-1, 1))).learn(1)


def test_a_compiled_environment_in_float64_trains(mirrored):
    agent = tiny_trpo(Wide(1e3, 1e3), strategy=mirrored)
    assert 5000 <= agent.learn(1)["episode_return"][0] <= 5100


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(1e9, 1e9 + 20, (1,), np.float64),
        spaces.Box(np.array([0, 1.0]), np.array([1, 1 + 1e-9]), dtype=np.float64),
        spaces.Box(1e39, 1e40, (1,), np.float64),
        spaces.Box(10**9, 10**9 + 20, (1,), np.int32),
        spaces.Box(0, 10**10, (1,), np.int64),
        spaces.Dict(slot=spaces.Discrete(3, start=2**40)),
        spaces.MultiDiscrete([3], start=[2**31 - 2]),
    ],
    ids=str,
)
def test_actions_that_cannot_be_made_are_refused(space):
    with pytest.raises(ValueError, match=r"action.* (float32|int32)"):
        rollout_of(Sampler(spaces.Discrete(2), space))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 1e-20, (1,), np.float64),
        spaces.Box(0.1, 0.1, (1,), np.float64),
        spaces.Box(-np.inf, np.inf, (1,), np.float64),
        spaces.Box(1e9, 1e9 + 64, (1,), np.float32),
        spaces.Box(0, 1, (1,), np.int64),
        spaces.Box(0, 1, (1,), bool),
        *(spaces.Box(np.iinfo(each).min, np.iinfo(each).max, (1,), each) for each in (np.int32, np.uint32, np.int64)),
        spaces.Discrete(3, start=2**31 - 3),
    ],
    ids=str,
)
def test_other_actions_pass(space):
    require_reachable(space)
