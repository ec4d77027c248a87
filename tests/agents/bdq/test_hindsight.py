"""Relabelled transitions, beside what the task itself does when it is played for those goals."""

import functools
import json
import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from support.agents import assert_identical, tiny_bdq, whole_state
from support.goals import FAR, PIT, CompiledCorridor, Corridor, goal_space

import tfrl
from tfrl.agents.bdq.endings import GoalEndings
from tfrl.extend.migration import ABSENT_SETTINGS
from tfrl.math.seeds import make_seed

DISCOUNT = 0.5
ROUND = 128


def agent_on(task, **settings):
    quick = {"batch_size": 256, "learning_starts": 10**6, "return_steps": 3, "discount": DISCOUNT}
    return tiny_bdq(task, **quick | settings)


def drawn(agent, count=1000):
    """A sample in NumPy, with the places among the memory's rows of the steps of each row's episode from there on."""
    local = agent.local_states[-1]
    sample = local.hindsight.sample(count, make_seed(1))
    sample = tf.nest.map_structure(lambda each: each if each is None else each.numpy(), sample)
    rows = local.memory[:]
    start = int(local.memory.added) - len(local.memory)
    episodes = []
    for number in sample.number:
        places = [number - start]
        while rows["continues"][places[-1]]:
            places.append(rows["next_row"][places[-1]] - start)
        episodes.append(places)
    return sample, rows, episodes


def assert_as_the_task_would_have_it(agent, make):
    """Plays each drawn transition again, in a real environment with the drawn goal."""
    sample, rows, episodes = drawn(agent)
    cells, goals, _ = (leaf[:, 0] for leaf in sample.observation)
    env = make()
    for index, places in enumerate(episodes):
        env.reset(seed=0)
        env.unwrapped.cell = np.float32([cells[index]])
        env.unwrapped.goal = np.float32([goals[index]])
        is_real = goals[index] == rows["observation_desired_goal"][places[0], 0]
        # A goal in hindsight may be the real one by chance, and is then replayed for one step too.
        is_single = not is_real or (goals[index] != FAR and sample.steps[index] == 1)
        total = 0
        for step, place in enumerate(places[: 1 if is_single else agent.config.return_steps]):
            observation, reward, terminated, _, _ = env.step(int(rows["action"][place, 0]))
            total += DISCOUNT**step * reward
            if terminated or rows["ends_rollout"][place]:
                break
        assert (sample.steps[index], sample.terminated[index]) == (step + 1, terminated)
        assert sample.reward[index] == pytest.approx(total, abs=1e-5)
        expected = [observation[key][0] for key in sorted(observation)]
        assert [leaf[index, 0] for leaf in sample.next_observation] == expected
        reached_later = rows["next_observation_achieved_goal"][places, 0]
        assert goals[index] in (*reached_later, rows["observation_desired_goal"][places[0], 0])

    real_goals = rows["observation_desired_goal"][[places[0] for places in episodes], 0]
    assert np.mean(goals != real_goals) > 0.4
    assert sample.steps.max() == agent.config.return_steps
    assert PIT in sample.next_observation[0]


class TellsEndings(Corridor):
    """Neither method takes a batch."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.linalg.norm(achieved_goal - desired_goal) == 0)

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return self.ends and achieved_goal[0] == desired_goal[0]


class LeavesEndingsOpen(Corridor):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class Dense(Corridor):
    """Within a cell of the goal is near enough."""

    def arrives(self):
        return bool(abs(self.cell[0] - self.goal[0]) <= 1)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


class ReadsInfo(TellsEndings):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return (1, 3)[info["effort"]] * (super().compute_reward(achieved_goal, desired_goal, info) - 2)


class ReadsAnArray(Corridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - 0.25 * info["push"][0]


class NeverEnds(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, observation["achieved_goal"][0] == PIT, truncated, info


class EndsAtTheGoal(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or reward == 1, truncated, info


def scaled():
    return wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Corridor()), lambda reward: 10 * reward + 1)


TASKS = {
    "no real success": Corridor,
    "real successes": functools.partial(Corridor, goals=(4, 5)),
    "goals that end nothing": functools.partial(Corridor, goals=(3, 4), ends=False),
    "compute_terminated": TellsEndings,
    "compute_terminated that is false": functools.partial(TellsEndings, ends=False),
    "compute_terminated that is abstract": LeavesEndingsOpen,
    "a wrapper that goes on": lambda: NeverEnds(TellsEndings(goals=(3, 4))),
    "a wrapper that ends": lambda: EndsAtTheGoal(TellsEndings(goals=(4, 5), ends=False)),
    "a dense reward": functools.partial(Dense, goals=(5,)),
    "a dense reward without endings": functools.partial(Dense, ends=False),
    "a number in info": ReadsInfo,
    "a reward wrapper": scaled,
}


@pytest.mark.usefixtures("eager")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", TASKS)
def test_a_relabelled_transition_is_what_the_task_does_for_that_goal(name):
    agent = agent_on(TASKS[name], num_envs=32, memory_capacity=300)
    agent.learn(3 * ROUND)
    assert_as_the_task_would_have_it(agent, TASKS[name])


@pytest.mark.usefixtures("eager")
def test_other_goals_are_paid_what_compute_reward_does_not_account_for_with_a_warning():
    agent = agent_on(ReadsAnArray, num_envs=32)
    with pytest.warns(UserWarning, match="something else than compute_reward"):
        agent.learn(2 * ROUND)
    assert_as_the_task_would_have_it(agent, ReadsAnArray)


@pytest.mark.usefixtures("eager")
def test_relabelled_rewards_are_clipped_and_their_rows_prioritised():
    agent = agent_on(Corridor, num_envs=32, reward_clip=5.0, prioritized=True, learning_starts=0, return_steps=1)
    agent.learn(2 * ROUND)
    sample, _, _ = drawn(agent)
    assert set(sample.reward) == {0, -1, -4, -5}
    assert len(set(sample.weight)) > 1


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        pytest.param(lambda: SyncVectorEnv([ReadsInfo] * 16), {}, id="in turn"),
        pytest.param(lambda: AsyncVectorEnv([ReadsInfo] * 2), {}, marks=pytest.mark.slow, id="in processes"),
        pytest.param(ReadsInfo, {"num_workers": 1, "num_envs": 32}, marks=pytest.mark.slow, id="workers"),
    ],
)
def test_it_works_on_vector_environments_and_workers(task, settings):
    with agent_on(task, **settings) as agent:
        agent.learn(2 * ROUND)
        assert_as_the_task_would_have_it(agent, ReadsInfo)


@pytest.mark.slow
@pytest.mark.parametrize("task", [Corridor, CompiledCorridor()], ids=["Python", "compiled"])
def test_it_trains_under_a_strategy(task, mirrored):
    agent = agent_on(task, strategy=mirrored, learning_starts=0)
    assert np.isfinite(agent.learn(4 * ROUND)["loss"]).all()
    assert_as_the_task_would_have_it(agent, Corridor)


@pytest.mark.usefixtures("eager")
def test_the_share_is_kept_and_goals_are_drawn_evenly_from_the_rest_of_the_episode():
    agent = agent_on(Corridor, num_envs=32, hindsight=0.3)
    agent.learn(3 * ROUND)
    sample, _, episodes = drawn(agent)
    assert np.mean(sample.observation[1] != FAR) == pytest.approx(0.3, abs=0.05)

    places = max(episodes, key=len)
    replay = agent.local_states[0].experience
    later = replay.later_rows(tf.constant([places[0]] * 3000, tf.int64), 6, make_seed(0))
    numbers, counts = np.unique(later, return_counts=True)
    assert numbers.tolist() == places[:6]
    np.testing.assert_allclose(counts, 500, atol=70)


@pytest.mark.usefixtures("eager")
def test_a_log_is_relabelled_and_imitated_only_for_its_real_goals():
    agent = agent_on(Corridor, num_envs=32)
    agent.imitate(tfrl.collect(Corridor, steps=100, seed=0), updates=1)
    agent.learn(ROUND)
    assert_as_the_task_would_have_it(agent, Corridor)

    sample, _, _ = drawn(agent)
    is_logged = sample.number < 100
    is_real = sample.observation[1][:, 0] == FAR
    assert is_logged[~is_real].all()
    np.testing.assert_array_equal(sample.demonstrated, is_logged & is_real)


@pytest.mark.usefixtures("eager")
def test_the_network_tells_goals_apart_that_the_task_never_asks_for():
    agent = agent_on(Corridor, num_envs=32)
    agent.learn(ROUND)
    cells = tf.constant([[2.0], [2.0]])
    features = agent._encoder((cells, tf.constant([[1.0], [4.0]]), cells)).numpy()
    assert -3 < features[0, 1] < features[1, 1] < 3


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit(tmp_path):
    whole = agent_on(CompiledCorridor(), learning_starts=0)
    whole.learn(2 * ROUND)
    whole.save(tmp_path / "half")
    whole.learn(4 * ROUND)
    resumed = agent_on(CompiledCorridor(), learning_starts=0)
    resumed.restore(tmp_path / "half")
    resumed.learn(4 * ROUND)
    assert_identical(whole_state(resumed), whole_state(whole))


@pytest.mark.usefixtures("eager")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_run_without_hindsight_stays_so_unless_it_is_turned_on(tmp_path):
    stored = tfrl.BDQConfig().to_dict()
    del stored["hindsight"]
    earlier = tfrl.BDQConfig.completed(json.loads(json.dumps(stored)))["hindsight"]
    assert earlier == ABSENT_SETTINGS["BDQConfig"]["hindsight"] == 0

    def restored(name, **settings):
        agent = agent_on(ReadsInfo, num_envs=32, **settings)
        agent.restore(tmp_path / name)
        return agent

    plain = agent_on(ReadsInfo, num_envs=32, hindsight=earlier)
    plain.learn(ROUND)
    plain.save(tmp_path / "plain")
    assert restored("plain").local_states[0].hindsight is None

    restored("plain", hindsight=0.8).save(tmp_path / "on")
    assert restored("on").local_states[0].hindsight
    turned_off = restored("on", hindsight=0).local_states[0]
    assert turned_off.hindsight is None and len(turned_off.memory) == ROUND


class IgnoresTheGoal(Corridor):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, self.goal, info)


class OtherShapes(Corridor):
    observation_space = spaces.Dict(achieved_goal=spaces.Discrete(2), desired_goal=spaces.Box(0, 1, (1,)))

    def observe(self):
        return {"achieved_goal": 0, "desired_goal": self.goal}


def halved():
    space = goal_space(spaces.Box(0, 20, (1,)))
    return wrappers.TransformObservation(Corridor(), lambda seen: {key: seen[key] / 2 for key in seen}, space)


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        (halved, "TransformObservation changes the goals"),
        (lambda: wrappers.FrameStackObservation(Corridor(), 2), "FrameStackObservation changes the goals"),
        (lambda: wrappers.NormalizeReward(Corridor()), "NormalizeReward pays"),
        (lambda: wrappers.vector.ClipReward(SyncVectorEnv([Corridor]), -1, 1), "Wrap each environment"),
        (IgnoresTheGoal, "the same for a goal that is reached"),
        (OtherShapes, "differ in shape"),
    ],
)
def test_a_task_that_cannot_judge_is_refused_or_by_default_trained_without(task, reason):
    with pytest.raises(ValueError, match=reason):
        agent_on(task, hindsight=0.8)
    with pytest.warns(UserWarning, match=f"without hindsight.*{reason}"):
        assert agent_on(task).local_states[0].hindsight is None


def test_hindsight_is_refused_without_goals_and_with_recurrence():
    with pytest.raises(ValueError, match="needs a Dict observation"):
        agent_on("CartPole-v1", hindsight=0.8)
    with pytest.raises(ValueError, match="recurrent state"):
        tfrl.BDQConfig(hindsight=0.8, recurrent_size=4)
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert agent_on(lambda: wrappers.FlattenObservation(Corridor())).local_states[0].hindsight is None


@pytest.mark.usefixtures("eager")
def test_a_reward_that_is_not_finite_at_the_goal_is_an_error():
    class Singular(Corridor):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return np.where(achieved_goal == desired_goal, np.inf, -1.0)[..., 0]

    with pytest.raises(tfrl.NonFiniteError, match="compute_reward gave"):
        agent_on(Singular, num_envs=32).learn(2 * ROUND)


def test_one_hit_that_went_on_does_not_overrule_many_that_ended():
    endings = GoalEndings()
    endings.observe(tf.constant([0.0, 0, 0, -1]), tf.constant([True, True, False, False]), tf.ones(4, tf.bool))
    assert endings.ends(tf.constant([0.0, -1])).numpy().tolist() == [True, False]
