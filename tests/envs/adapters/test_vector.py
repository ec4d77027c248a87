"""Gymnasium's vector environments and wrappers, against a plain loop."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings, strategies as st
from support.agents import iterate, tiny_bdq, tiny_trpo
from support.rollouts import collect, rollout_of
from support.tasks import Counter, Lever

import tfrl

pytestmark = pytest.mark.usefixtures("eager")


class Ramp(gymnasium.Env):
    """Shows its episode and its step. The mask follows the step, and the last step has none."""

    observation_space, action_space = spaces.Box(0, 99, (2,), np.float32), spaces.Discrete(3)

    def __init__(self, length, truncates, masks, reuses):
        self.metadata = {}  # A vector environment writes its mode here.
        self.length, self.truncates, self.masks, self.reuses = length, truncates, masks, reuses
        self.array, self.episode = np.zeros(2, np.float32), 0

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.show()

    def step(self, action):
        self.time += 1
        (observation, info), ended = self.show(), self.time == self.length
        return observation, float(self.time + 10 * action), ended and not self.truncates, ended and self.truncates, info

    def show(self):
        self.array = self.array if self.reuses else np.zeros(2, np.float32)
        self.array[:] = self.episode, self.time
        masked = self.masks and self.time < self.length
        return self.array, {"action_mask": self.masks(np.arange(3) >= self.time % 3)} if masked else {}


def halve(observation):
    return observation / 2


#: Each as a wrapper of one environment and of a vector environment.
WRAPPERS = {
    "list": (lambda env: env, wrappers.vector.DictInfoToList),
    "statistics": (wrappers.RecordEpisodeStatistics, wrappers.vector.RecordEpisodeStatistics),
    "clip": (lambda env: wrappers.ClipReward(env, 0, 11), lambda env: wrappers.vector.ClipReward(env, 0, 11)),
    "halve": (
        lambda env: wrappers.TransformObservation(env, halve, None),
        lambda env: wrappers.vector.TransformObservation(env, halve),
    ),
    "reshape": (
        lambda env: wrappers.ReshapeObservation(env, (1, 2)),
        lambda env: wrappers.vector.ReshapeObservation(env, (1, 2)),
    ),
}
INNER = [lambda env: env, wrappers.Autoreset, lambda env: wrappers.TimeLimit(env, 2), wrappers.FlattenObservation]


def plain_loop(env, count):
    rows, (observation, info) = [], env.reset()
    while len(rows) < count:
        before, action = observation.ravel().tolist(), int(np.argmax(info.get("action_mask", 1)))
        observation, reward, terminated, truncated, info = env.step(action)
        rows.append((before, action, reward, observation.ravel().tolist(), terminated, truncated))
        if terminated or truncated:
            observation, info = env.reset()
    return rows


@settings(max_examples=60)
@given(
    mode=st.sampled_from(AutoresetMode),
    lengths=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    options=st.tuples(st.booleans(), st.sampled_from([None, np.int8, list]), st.booleans()),
    inner=st.sampled_from(INNER),
    names=st.lists(st.sampled_from(list(WRAPPERS)), unique=True, max_size=3),
    copy=st.booleans(),
)
def test_transitions_equal_those_of_a_plain_loop(mode, lengths, options, inner, names, copy):
    makers = [lambda length=length: inner(Ramp(length, *options)) for length in lengths]
    # Gymnasium itself refuses observation wrappers under SAME_STEP, and its other wrappers read no list of infos.
    names = [name for name in names if mode is not AutoresetMode.SAME_STEP or name not in ("halve", "reshape")]
    names.sort(key="list".__eq__)
    vector = SyncVectorEnv(makers, autoreset_mode=mode, copy=copy)
    steps, _ = collect(rollout_of(functools.reduce(lambda env, name: WRAPPERS[name][1](env), names, vector), length=9))
    for index, make in enumerate(makers):
        valid = steps.valid[:, index]
        before, after = (each[0][valid, index].reshape(-1, 2) for each in (steps.observation, steps.next_observation))
        columns = (before, steps.action[valid, index, 0], steps.reward[valid, index], after)
        columns += (steps.terminated[valid, index], steps.truncated[valid, index])
        single = functools.reduce(lambda env, name: WRAPPERS[name][0](env), names, make())
        assert valid.sum() >= 5
        assert list(zip(*(each.tolist() for each in columns), strict=True)) == plain_loop(single, valid.sum())


def test_episodes_that_end_together_need_no_last_mask():
    env = SyncVectorEnv([lambda: Ramp(2, False, np.int8, False)] * 2)
    assert iterate(tiny_trpo(env), 1)["episode_length"] == 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_list_of_infos_trains_and_evaluates(mode):
    env = wrappers.vector.DictInfoToList(SyncVectorEnv([Counter] * 2, autoreset_mode=mode))
    agent = tiny_trpo(env)
    assert iterate(agent, 1)["episode_return"] == 4
    agent.close()
    assert tfrl.evaluate(agent.policy, env, episodes=3).returns.tolist() == [4, 4, 4]


def test_a_reused_array_keeps_its_final_observation_under_same_step():
    env = SyncVectorEnv([lambda: Ramp(1, True, None, True)], autoreset_mode=AutoresetMode.SAME_STEP)
    steps, _ = collect(rollout_of(env, length=2))
    assert steps.next_observation[0][:, 0].tolist() == [[1, 1], [2, 1]] and type(env.envs[0]) is Ramp


@pytest.mark.parametrize("reuses", [False, True])
def test_a_reused_array_in_another_process_is_refused_but_a_constant_observation_is_not(reuses):
    class Bandit(Ramp):
        def show(self):
            return super().show() if reuses else (np.zeros(2, np.float32), {})

    env = AsyncVectorEnv([lambda: Bandit(1, True, None, True)], autoreset_mode=AutoresetMode.SAME_STEP)
    try:
        if reuses:
            with pytest.raises(ValueError, match="reuses its observation array"):
                tiny_bdq(env).learn(1)
        else:
            assert tiny_trpo(env).learn(1)["episode_length"] == 1
    finally:
        env.close()


def test_an_observation_wrapper_that_misses_final_observations_is_refused():
    env = SyncVectorEnv([Counter], autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # As a later environment of the same class leaves it.
    with pytest.raises(ValueError, match="final observations"):
        tiny_trpo(wrappers.vector.TransformObservation(env, halve))


@pytest.mark.parametrize("shared_memory", [True, False])
def test_an_async_environment_is_played_again_and_again_and_still_trains(shared_memory):
    env = AsyncVectorEnv([Lever] * 2, shared_memory=shared_memory)
    try:
        policy = tiny_trpo(Lever).policy
        assert [tfrl.evaluate(policy, env, episodes=2).lengths.tolist() for _ in range(2)] == [[4, 4]] * 2
        agent = tiny_trpo(env, rollout_length=7)
        with pytest.warns(UserWarning, match="ends the agent's episodes"):
            history = agent.learn(42, callbacks=[tfrl.PeriodicEvaluation(env, every=1, episodes=2)])
        assert history["episode_length"].tolist() == [4, 4, 4]
    finally:
        env.close()


def test_an_envpool_pool_trains_and_is_evaluated():
    envpool = pytest.importorskip("envpool", reason="It is half a gigabyte, so the tests extra leaves it out.")
    pool = functools.partial(envpool.make_gymnasium, "CartPole-v1", num_envs=3, max_episode_steps=4)
    agent = tiny_trpo(pool)
    assert iterate(agent, 1)["episode_length"] == 4
    assert tfrl.evaluate(agent.policy, pool(), episodes=5).returns.tolist() == [4] * 5
    with pytest.raises(ValueError, match="batch_size"):
        tiny_trpo(pool(batch_size=2))
