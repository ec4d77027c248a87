"""Totals of info keys, and scores that do not favour short episodes."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from support.agents import tiny_bdq, tiny_trpo
from support.draws import CompiledCorridor, Lottery
from support.tasks import Counter

import tfrl
from tfrl.envs.collection.ledger import Sample


@pytest.mark.parametrize(("num_envs", "length"), [(16, 8), (1, 32)])
def test_the_first_episodes_to_end_do_not_stop_a_run(num_envs, length):
    agent = tiny_trpo(Lottery, num_envs=num_envs, rollout_length=length, info_keys=("is_success", "cost"))
    callbacks = [tfrl.StopAtScore(0.9), tfrl.StopAtScore(0.9, metric="info/is_success")]
    history = agent.learn(9_600, callbacks=callbacks)
    assert agent.steps == 9_600 and np.nanmax(history["episode_return"]) == 1
    success = np.nanmean(history["unbiased/episode_return"])
    assert success == pytest.approx(0.25, abs=0.08)
    assert np.nanmean(history["unbiased/total/cost"]) == pytest.approx(78 * (1 - success))
    assert np.nanmax(history["info/cost"]) == 0 and np.nanmax(history["total/cost"]) == 78


def test_a_sample_waits_for_every_episode_that_it_admitted():
    def extend(sample, ends, begun_before, begun_after):
        """`ends` is [time, batch], with an episode's return where it ends."""
        returns = tf.constant(ends, tf.float64)
        ended = ~tf.math.is_nan(returns)
        begun = [tf.constant(each, tf.bool) for each in (begun_before, begun_after)]
        sample, sums = sample.extended(tf.stack([returns] * 2, -1), ended, tf.ones_like(ended), *begun)
        return sample, (float(sums.total[0]), float(sums.count[0]))

    goes_on = np.nan
    # The third environment's episode began before the sample did.
    sample, sums = extend(Sample.empty(3, ()), [[1, goes_on, goes_on]] * 14, [False, False, True], [False, True, True])
    assert sums == (0, 0)
    sample, sums = extend(sample, [[50, goes_on, 50]], [False, True, True], [False, True, False])
    assert sums == (0, 0)
    sample, sums = extend(sample, [[50, -4, 50], [50, 50, 50]], [False, True, False], [False] * 3)
    assert sums == (10, 15) and not sample.full


def priced(taken, result):
    result[4] = {"cost": 3, "rare": 5} if result[0][0] == 1 else {"cost": 1}


def test_totals_span_rollouts_and_resumes_and_leave_out_what_went_uncounted(tmp_path, eager):
    def make(*keys):
        return tiny_trpo(CompiledCorridor(), num_envs=32, rollout_length=2, info_keys=keys)

    first = make("cost", "cell")
    first.learn(64)
    first.save(tmp_path)
    same = make("cost", "cell")
    same.restore(tmp_path)
    history = same.learn(128)
    assert history["episode_length"] >= 3 and history["total/cost"] == 2 * history["episode_length"]

    other = make("cell", "cost")
    with pytest.warns(UserWarning, match="info_keys"):
        other.restore(tmp_path)
    history = other.learn(128)
    assert history["info/cost"] == 2 and np.isnan(history["total/cost"])


def test_an_agent_that_does_not_draw_has_totals_and_no_trials(eager):
    history = tiny_bdq(
        functools.partial(Counter, priced), num_envs=16, rollout_length=8, info_keys=("cost", "rare")
    ).learn(1)
    assert history["total/cost"] == history["unbiased/total/cost"] == 6 and "greedy_return" not in history
    assert history["total/rare"] == 5 and np.isnan(history["info/rare"])
