import functools
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.teams import BOX, Crew, Roles, alike, unlike

import tfrl
from tfrl.cli import main
from tfrl.core.spaces.teams import ABSENT, JOINING, PRESENT, Team
from tfrl.envs.tasks import open_env
from tfrl.envs.teams.env import TeamEnv
from tfrl.envs.teams.recognition import tried_team
from tfrl.envs.teams.stakes import Stakes
from tfrl.policies.task_spec import training_distribution


def trpo(task, **settings):
    sizes = {"num_envs": 2, "rollout_length": 8, "hidden_sizes": (8,), "cg_iterations": 2, "value_epochs": 1}
    return tfrl.TRPO(task, tfrl.TRPOConfig(**sizes | settings))


def bdq(task, **settings):
    sizes = {"num_envs": 2, "rollout_length": 64, "trunk_sizes": (8,), "head_sizes": (4,), "memory_capacity": 512}
    rates = {"learning_starts": 16, "batch_size": 16, "updates_per_step": 0.02}
    return tfrl.BDQ(task, tfrl.BDQConfig(**sizes | rates | settings))


def test_members_come_and_go_and_a_time_limit_is_no_end():
    env, _ = open_env(unlike, teams=True)
    observation, info = env.reset(seed=0)
    statuses = [observation["status"].tolist()]
    results = []
    for time in range(4):
        legal = np.int64((time + 1) % 3)
        observation, *result, info = env.step((legal, legal, np.float32([2, 3]), np.int64(5)))
        statuses.append(observation["status"].tolist())
        results.append((*result, info["cost"]))
    assert statuses[:2] == [[JOINING, JOINING, ABSENT, JOINING], [PRESENT, PRESENT, JOINING, PRESENT]]
    assert statuses[2:] == [[PRESENT, ABSENT, PRESENT, PRESENT]] * 3
    assert results == [(3, False, False, 1.5), (4, False, False, 2), (3, False, False, 1.5), (3, False, True, 1.5)]


def test_an_episode_terminates_with_its_last_member():
    env, _ = open_env(Crew({"a": (BOX, spaces.Discrete(2), range(1))}), teams=True)
    env.reset(seed=0)
    assert env.step((0,))[2:4] == (True, False)


def test_tuples_with_one_reward_are_no_team():
    class Single(Roles):
        def step(self, action):
            observation, rewards, *rest = super().step(action)
            return observation, sum(rewards), *rest

    assert isinstance(open_env(Roles, teams=True)[0], TeamEnv)
    assert isinstance(open_env(Single, teams=True)[0], Single)


def test_refusals(eager):
    with pytest.raises(ValueError, match=r"cancel.*NFSP"):
        trpo(functools.partial(Roles, second=-1.0))
    with pytest.raises(ValueError, match="shared_error=True"):
        bdq(Roles, shared_error=False)
    policy = trpo(unlike).policy
    with pytest.raises(TypeError, match="pass player="):
        policy.act(np.zeros(2))
    with pytest.raises(ValueError, match="from 0 to 3"):
        policy.act(np.zeros(2), player=4)
    with pytest.raises(ValueError, match="different spaces"):
        policy.act(np.zeros((2, 2)), player=[1, 3])
    with pytest.raises(TypeError, match="trained with action masks"):
        policy.act({"observation": np.zeros(2)}, player=0)
    with pytest.raises(ValueError, match="for 4 members"):
        tfrl.evaluate(policy, alike)
    with pytest.raises(ValueError, match="serves a team"):
        tfrl.evaluate(policy, "CartPole-v1")


class Paying(Roles):
    """Pays `first` at each step but the last, and `last(action)` there."""

    def __init__(self, last, length=1, first=(0, 0)):
        super().__init__()
        self.last, self.length, self.first = last, length, first

    def reset(self, **arguments):
        self.time = 0
        return super().reset(**arguments)

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return super().step(action)[0], self.last(action) if over else self.first, over, False, {}


@pytest.mark.parametrize(
    ("last", "length", "finding"),
    [
        (lambda action: [1, -1] if action[0] == action[1] else [-1, 1], 400, "always cancel"),
        (lambda action: [1, 0] if action[0] == action[1] else [0, 1], 3, "add up to 1 in every episode"),
    ],
)
def test_opponents_are_refused_before_training(last, length, finding):
    with pytest.raises(ValueError, match=f"{finding}.*NFSP"):
        tried_team(open_env(Paying(last, length), teams=True)[0])


@pytest.mark.parametrize("last", [lambda action: [1, 0], lambda action: [0, 0], lambda action: list(action)])
def test_pay_that_is_fixed_or_uneven_does_not_make_opponents(last):
    assert tried_team(open_env(Paying(last), teams=True)[0]).size == 2


def test_a_team_that_always_succeeds_is_not_refused():
    env, _ = open_env(Paying(lambda action: [action[0], 1 - action[0]]), teams=True)
    for episode in range(100):
        env.reset()
        assert env.step((episode % 2, 0))[1] == 1


def test_the_same_pay_at_another_time_does_not_make_opponents():
    stakes = Stakes()
    for episode in range(100):
        stakes.begin()
        for step in range(3):
            stakes.add(np.eye(2)[episode % 2] * (step == episode % 3), final=step == 2)
    assert stakes.cooperates


@pytest.mark.parametrize("last", [1.0, [1, 2, 3], {0: 1, 1: 2}, [None, 1], ["1", "2"]])
def test_rewards_that_are_not_one_for_each_member_are_named(last):
    with pytest.raises(TypeError, match="one number to each of the 2 members"):
        tried_team(open_env(Paying(lambda _: last, length=2), teams=True)[0])


def changed_crew(index, change):
    class Changed(Crew):
        def step(self, actions):
            result = list(super().step(actions))
            result[index] = change(result[index])
            return tuple(result)

    env, _ = open_env(Changed({"a": (BOX, spaces.Discrete(2), range(4))}), teams=True)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(("index", "name"), [(1, "rewards"), (2, "terminations"), (3, "truncations")])
def test_results_under_other_keys_do_not_pass_for_nothing(index, name):
    with pytest.raises(ValueError, match=f"{name} have the key 'A'.*nothing for 'a'"):
        changed_crew(index, lambda given: {"A": given["a"]}).step((0,))
    with pytest.raises(TypeError, match=f"{name} as a dict"):
        changed_crew(index, lambda given: given["a"]).step((0,))


def test_a_time_limit_for_all_is_no_end():
    env = changed_crew(3, lambda given: {"__all__": given["a"]})
    assert [env.step((0,))[2:4] for _ in range(4)] == [(False, False)] * 3 + [(False, True)]


def test_training_acts_as_the_members_do_alone(eager):
    """The joint model, with its joint state, against each member's own calls through an episode."""
    agent = trpo(unlike, recurrent_size=3, averaged_updates=None)
    policy = agent.policy
    generator = np.random.default_rng(0)
    for weight in policy.model.trainable_weights:
        weight.assign(generator.normal(size=weight.shape))
    spec = agent._task_spec
    env, _ = open_env(unlike, teams=True)
    observation, info = env.reset(seed=0)
    joint_state = tf.zeros([1, spec.recurrence.slots * spec.recurrence.size])
    states = [policy.initial_state() for _ in range(4)]
    for time in range(4):
        leaves = spec.observations.arrays(spec.observations.split(observation), ())
        batch = (*(tf.constant(leaf[None]) for leaf in leaves), joint_state)
        gaussian, categorical = training_distribution(policy, batch, tf.constant(info["action_mask"][None]))
        joint_state = spec.recurrence.step(batch)
        for member in np.flatnonzero(observation["status"]):
            own = observation["members"][member]
            if member != 1:
                alone = policy.probabilities(own, player=member, state=states[member])
                branch = [0, 2, 3].index(member)
                np.testing.assert_allclose(categorical.probabilities()[0, branch, : len(alone)], alone, atol=1e-5)
            action, states[member] = policy.step(own, states[member], player=member, deterministic=True)
            if member == 1:
                np.testing.assert_allclose(action, np.clip(2.5 + gaussian.mean[0] / 2, 2, 3), atol=1e-5)
        if observation["status"][1] == ABSENT:  # Whatever the weights, so that it adds nothing to a KL.
            assert not np.any([gaussian.mean, gaussian.log_std])
        legal = np.int64((time + 1) % 3)
        observation, _, _, _, info = env.step((legal, legal, np.float32([2, 3]), np.int64(5)))


@pytest.mark.slow
@pytest.mark.parametrize("make", [trpo, bdq])
def test_unlike_members_train_with_memory_and_are_exported(make, tmp_path, eager):
    settings = {"burn_in": 2, "sequence_length": 4} if make is bdq else {"cost_limits": {"cost": 100.0}}
    agent = make(unlike, recurrent_size=3, **settings)
    history = agent.learn(32)
    assert np.nanmax(history["episode_return"]) == 13
    _, far, _ = agent._encoder.groups
    np.testing.assert_allclose(far.normalizer.mean, 1000, atol=1)  # The blanks of an absent member are left out.

    agent.policy.export(tmp_path / "export")
    loaded = tfrl.load_policy(tmp_path / "export")
    assert tfrl.evaluate(loaded, unlike, episodes=2).returns.tolist() == [13, 13]
    observations = np.full((5, 3), 1000.5, np.float32)
    results = [each.step(observations, each.initial_state(5), player=1, seed=0) for each in (agent.policy, loaded)]
    for live, stored in zip(*results, strict=True):
        np.testing.assert_allclose(live, stored, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("make", [trpo, bdq])
def test_members_that_see_the_same_learn_different_roles(make):
    settings = {"updates_per_step": 0.5} if make is bdq else {"rollout_length": 64}
    agent = make(Roles, **settings)
    agent.learn(1_500)
    assert agent.policy.act(np.zeros((2, 2)), player=[0, 1], deterministic=True).tolist() == [0, 1]
    assert tfrl.evaluate(agent.policy, Roles(), episodes=1, deterministic=True).returns.tolist() == [2]


@pytest.mark.slow
def test_workers_resuming_and_the_command_line(tmp_path, capsys, eager):
    with trpo(alike, num_workers=1) as agent:
        agent.learn(16, run_dir=tmp_path / "run")
    resumed = trpo(alike)
    resumed.restore(tmp_path / "run")
    seen = {"observation": np.ones(2), "action_mask": np.int8([1, 0, 1])}
    chances = [each.policy.probabilities(seen, player=1) for each in (agent, resumed)]
    np.testing.assert_array_equal(*chances)
    assert chances[0][1] == 0

    main(["evaluate", str(tmp_path / "run"), "support.teams:alike", "--episodes", "2"])
    assert " 6" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".c", ".onnx"])
def test_a_file_serves_each_member(suffix, tmp_path):
    """A file is kept only if it acts as the policy does, for all members."""
    bdq(unlike).policy.export(tmp_path / f"member{suffix}")
    assert (tmp_path / f"member{suffix}").stat().st_size


def test_the_stored_form_of_a_team():
    stored = json.loads((Path(__file__).parents[2] / "fixtures/team_v1.json").read_text())
    env, _ = open_env(unlike, teams=True)
    assert Team.from_dict(stored) == Team(env.team.groups, masked=(0, 2))
