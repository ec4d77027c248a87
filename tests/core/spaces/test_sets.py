"""Sets as observations, and Pick as an action."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from support.agents import assert_identical, iterate, shared_state, tiny_bdq, tiny_trpo, whole_state
from support.sets import JOB, MOST, Depot, drawn_set, some_jobs
from support.tasks import Sampler

import tfrl
from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.sets import with_set_limits
from tfrl.envs import Pick, Set

POINT = spaces.Box(0, 1, (2,))
pytestmark = pytest.mark.usefixtures("eager")


def leaf_of(space):
    return Observations(space).leaves[0]


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize(
    "member", [POINT, spaces.Box(0, 9, (), int), spaces.Box(0, 1, (3, 2)), JOB, spaces.Dict(a=JOB)]
)
def test_a_set_is_stored_whole_and_told_from_a_batch(member, stack):
    space = Set(member, 3, stack=stack)
    space.seed(0)
    leaf = leaf_of(space)
    sets = [drawn_set(space, count) for count in (0, 3, 1)]
    assert [leaf.batch_shape(each) for each in sets] == [()] * 3
    assert leaf.batch_shape(tuple(sets)) == leaf.batch_shape(sets[::-1]) == (3,)
    stored = leaf.array(tuple(sets), (3,))
    for given, row in zip(sets, stored, strict=True):
        assert data_equivalence(leaf.shown(row), given, exact=True)
    np.testing.assert_array_equal(leaf.array(stored, (3,)), stored)
    rebuilt = build_space(describe_space(space))
    assert rebuilt == space and rebuilt.most == 3


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (some_jobs(4)["jobs"], "observation has 4 members, but its limit is most=3"),
        ([{"size": [10, 10], "kind": 1}], "no entry 'late'"),
        ([{"size": [10, 10], "kind": 0, "late": [0]}], "observation_kind is outside"),
        ([{"size": [10], "kind": 1, "late": [0]}], "observation_size has shape"),
        (None, "must be a tuple"),
    ],
)
def test_a_bad_set_is_refused_by_name(value, message):
    with pytest.raises((ValueError, TypeError), match=message):
        leaf_of(Set(JOB, 3)).array(value, ())


@pytest.mark.parametrize(
    ("seen", "pick", "message"),
    [
        (spaces.Dict(jobs=spaces.Sequence(POINT)), Pick("job"), "Did you mean 'jobs'"),
        (spaces.Dict(jobs=POINT), Pick("jobs"), "no Sequence"),
        (spaces.Sequence(POINT), Pick("jobs", most=4), r"write Pick\(most=4\)"),
        (spaces.Sequence(POINT), spaces.Tuple([Pick(most=4), Pick(most=5)]), "Make the limits equal"),
        (spaces.Sequence(spaces.Sequence(POINT)), Pick(), "cannot hold a Sequence"),
        (spaces.Sequence(spaces.Dict(count=POINT)), Pick(), "clashing input names"),
        (spaces.Sequence(POINT), Pick(most=65_536), "limit of a set"),
    ],
)
def test_spaces_that_do_not_fit_are_refused(seen, pick, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tfrl.TRPO(lambda: Sampler(seen, pick))


def test_only_members_are_legal_and_an_empty_set_allows_zero():
    action = spaces.Tuple([spaces.Discrete(2), Pick(most=3)])
    observations = Observations(with_set_limits(spaces.Sequence(POINT), action))
    leaves = observations.arrays([[np.zeros((count, 2)) for count in (0, 2, 2)]], (3,))
    given = np.array([[1, 0, 0, 0, 0], [1, 1, 0, 1, 1], [0, 1, 0, 0, 0]], bool)
    picks = Picks(observations, action)
    for convert in (np.asarray, tf.constant):
        sets = [convert(leaves[0])]
        np.testing.assert_array_equal(picks.mask(sets, None), [[1, 1, 1, 0, 0], [1, 1, 1, 1, 0], [1, 1, 1, 1, 0]])
        np.testing.assert_array_equal(picks.mask(sets, convert(given))[:, 2:], [[1, 0, 0], [0, 1, 0], [0, 0, 0]])
        np.testing.assert_array_equal(picks.next_mask(sets, convert(given))[2], [0, 1, 1, 1, 0])


def test_members_share_statistics_that_ignore_the_padding():
    agent = tiny_trpo(Depot)
    iterate(agent, 1)
    (normalizer,) = agent.policy.model.get_layer("encoder").own_normalizers
    assert 0 < normalizer.count.numpy() <= 3 * agent.steps
    np.testing.assert_allclose(normalizer.mean[1:], 15, atol=2)


@pytest.mark.parametrize("make", [tiny_trpo, tiny_bdq])
def test_a_score_follows_its_member_and_heeds_the_others_but_not_the_limit(make, tmp_path):
    agent = make(lambda: Depot(mixed=True))
    iterate(agent, 1, run_dir=tmp_path)

    def outputs(policy, observation):
        observations = policy.interface.observations
        leaves = [each[None] for each in observations.arrays(observations.split(observation), ())]
        flat = tf.nest.flatten(policy.acting_model(leaves))[-1].numpy()[0]
        most = policy.action_space["job"].most
        return flat[2 : 2 + MOST], np.delete(flat, np.s_[2 : 2 + most])

    observation = some_jobs(MOST)  # More than it has met.
    scores, rest = outputs(agent.policy, observation)
    order = [3, 0, 4, 2, 1]
    shuffled_scores, shuffled_rest = outputs(
        agent.policy, observation | {"jobs": [observation["jobs"][i] for i in order]}
    )
    np.testing.assert_allclose(shuffled_scores, scores[order], atol=1e-5)
    np.testing.assert_allclose(shuffled_rest, rest, atol=1e-5)
    fewer, _ = outputs(agent.policy, observation | {"jobs": observation["jobs"][:3]})
    assert abs(np.diff(fewer[:3]) - np.diff(scores[:3])).max() > 1e-4

    roomier = make(lambda: Depot(mixed=True, most=9))
    roomier.start_from(tmp_path)
    roomy_scores, _ = outputs(roomier.policy, observation)
    np.testing.assert_allclose(np.diff(roomy_scores), np.diff(scores), atol=1e-5)
    with pytest.raises(ValueError, match=r"observation_jobs with most=5, but this task has most=9"):
        tfrl.evaluate(agent.policy, Depot(mixed=True, most=9))
    with pytest.raises(ValueError, match="observation_jobs has 6 members"):
        agent.policy.act(some_jobs(MOST + 1))


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_masked_picks_are_legal_in_a_vector_environment(mode):
    def make():
        return gymnasium.vector.SyncVectorEnv([lambda: Depot(masked=True, stack=True)] * 2, autoreset_mode=mode)

    agent = tiny_trpo(make())
    iterate(agent, 1)
    assert tfrl.evaluate(agent.policy, make(), episodes=2, deterministic=False).mean > 0
    with pytest.raises(ValueError, match="no legal action"):
        agent.policy.act(some_jobs(2), action_mask=[0, 0, 1, 1, 1])
    assert agent.policy.act(some_jobs(0), action_mask=[0] * MOST) == 0


def test_a_set_needs_no_pick_and_is_never_cut():
    agent = tiny_trpo(Sampler(spaces.Sequence(POINT), spaces.Box(-1, 1, (1,))), recurrent_size=2)
    iterate(agent, 1)
    state = agent.policy.initial_state()
    assert np.isfinite(agent.policy.step((), state)[0]).all()
    with pytest.raises(ValueError, match=r"65 members, but its limit is most=64.*tfrl.envs.Set"):
        agent.policy.step(np.zeros((65, 2)), state)
    with pytest.raises(ValueError, match=r"observation_jobs has \d+ members, but its limit is most=5"):
        iterate(tiny_trpo(lambda: Depot(largest=50)), 1)


def test_members_that_float32_would_merge_are_refused():
    times = spaces.Sequence(spaces.Box(1.7e9, 1.7e9 + 50, (1,), np.float64))
    with pytest.raises(ValueError, match="Subtract an offset"):
        tfrl.collect(Sampler(times, spaces.Discrete(2)), steps=100)


def last_job(observation):
    assert all(JOB.contains(job) for job in observation["jobs"])
    return max(len(observation["jobs"]) - 1, 0)


def test_a_function_gets_sets_as_the_task_shows_them():
    alone = tfrl.evaluate(last_job, Depot(), episodes=3)
    assert alone.mean > 0
    assert tfrl.evaluate(last_job, gymnasium.vector.SyncVectorEnv([Depot] * 2), episodes=2).mean > 0
    with pytest.raises(ValueError, match="forbids"):
        tfrl.evaluate(lambda _: MOST - 1, Depot())


@pytest.mark.parametrize("masked", [False, True])
def test_logs_hold_padded_sets_with_their_counts(masked, tmp_path):
    log = tfrl.collect(Depot(masked=masked), last_job, steps=24)
    np.testing.assert_array_equal(log["action"], np.maximum(log["observation_jobs_count"] - 1, 0))
    assert log["next_observation_jobs_size"].shape == (24, MOST, 2)
    log.save(tmp_path / "log")
    log = tfrl.Memory.load(tmp_path / "log")
    assert np.isfinite(tiny_bdq(lambda: Depot(masked=masked)).imitate(log, updates=1)["loss"])

    def edited(**changes):
        rows = log[:] | changes
        memory = tfrl.Memory(24, {name: each[0] for name, each in rows.items()})
        memory.add(rows)
        return memory

    whole = tiny_bdq(lambda: Depot(masked=masked))
    whole.preload(log)
    short = tiny_bdq(lambda: Depot(masked=masked))
    short.preload(edited(observation_jobs_size=log["observation_jobs_size"][:, :3]))
    assert_identical(whole_state(short), whole_state(whole))
    with pytest.raises(ValueError, match=r"row 0.*picks a member that its set lacks"):
        short.preload(edited(action=np.full(24, MOST - 1)))
    assert len(tfrl.collect(Depot(masked=masked, mixed=True), steps=12)) == 12


def test_a_run_resumes_with_its_replay(tmp_path):
    agent = tiny_bdq(Depot, recurrent_size=2, burn_in=1, sequence_length=2)
    iterate(agent, 1, run_dir=tmp_path)
    resumed = tiny_bdq(Depot, recurrent_size=2, burn_in=1, sequence_length=2)
    with pytest.warns(UserWarning, match="start new episodes"):
        resumed.restore(tmp_path)
    assert_identical(shared_state(resumed), shared_state(agent))
    stored = [each.local_states[0].memory[:] for each in (resumed, agent)]
    assert_identical(*stored)
    counts = stored[0]["next_observation_jobs"][..., 0].sum(axis=1)
    np.testing.assert_array_equal(stored[0]["next_action_mask"].sum(axis=1), np.maximum(counts, 1))
    iterate(resumed, 1)


def test_bdq_takes_a_log_of_sets_alone():
    agent = tfrl.BDQ(tfrl.collect(Depot(), last_job, steps=24), tfrl.BDQConfig(trunk_sizes=(4,), batch_size=4))
    assert agent.policy.action_space == Depot().action_space
    assert agent.policy.act(some_jobs(2)) < 2


def test_a_stored_run_with_a_set_opens():
    stored = Path(__file__).parents[2] / "fixtures/sets_run_v2"
    agent = tiny_trpo(lambda: Depot(mixed=True))
    agent.start_from(stored / "checkpoint")
    expected = json.loads((stored / "probabilities.json").read_text())
    jobs = [{"size": [11, 19], "kind": 3, "late": [1]}, {"size": [17, 12], "kind": 1, "late": [0]}]
    np.testing.assert_allclose(agent.policy.probabilities({"jobs": jobs, "level": [0.5]}), expected, atol=1e-5)


def test_a_game_with_a_set_is_refused():
    game = tfrl.games.KuhnPoker()
    game.observation_space = spaces.Sequence(POINT)
    with pytest.raises(TypeError, match="a game cannot have"):
        tfrl.NFSP(game)


@pytest.mark.slow
def test_workers_and_replicas_play_sets_of_changing_sizes(mirrored):
    tf.config.run_functions_eagerly(False)
    with tiny_bdq(Depot, num_envs=2, num_workers=1, strategy=mirrored) as agent:
        assert np.isfinite(iterate(agent, 2)["loss"][-1])
        assert agent.policy.act(some_jobs(MOST)) < MOST


class Drain(tfrl.envs.CompiledEnv):
    """A set that loses a member in each step. Picking one that it lacks gives a reward of NaN."""

    observation_space = spaces.Sequence(POINT)
    action_space = Pick(most=3)

    def __init__(self, start=3):
        self.start = start

    def reset(self, count, seed):
        return tf.fill([count], self.start)

    def observe(self, state):
        is_there = tf.range(3)[:, None] < state[:, None, None]
        return tf.where(is_there, tf.fill([3, 2], 0.5), np.nan), state

    def step(self, state, action, seed):
        return tfrl.envs.Step(state - 1, tf.where(action < state, 1.0, np.nan), state == 1)


@pytest.mark.slow
def test_a_compiled_environment_gives_its_set_padded():
    with pytest.raises(ValueError, match="past its limit"):
        iterate(tiny_trpo(Drain(4)), 1)
    tf.config.run_functions_eagerly(False)
    tfrl.envs.check(Drain(), steps=4)
    agent = tiny_trpo(Drain())
    iterate(agent, 2)
    assert tfrl.evaluate(agent.policy, Drain(), episodes=2).mean == 3
