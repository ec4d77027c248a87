import contextlib

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import special, stats
from support.agents import tiny_bdq, whole_state

from tfrl.agents.bdq.exploration import Explorer, Temperature, entropy_share, epsilon, final_epsilon, held
from tfrl.bdq import Boltzmann, EpsilonGreedy, GaussianNoise, OrnsteinUhlenbeckNoise
from tfrl.core.spaces.actions import DiscreteActions
from tfrl.math.seeds import make_seed

ENVS = 4000


def choices(exploration, sizes, best, *, chance=0.0, mask=None, firsts=(False,)):
    """[time, env, branch], when the Q-values favour the choices `best`, and the padding even more."""
    actions = DiscreteActions(spaces.MultiDiscrete(sizes))
    explorer = Explorer(exploration, actions, ENVS)
    values = tf.where(actions.legal(), tf.one_hot([best] * ENVS, actions.widest), 9.0)
    legal = actions.legal(None if mask is None else tf.constant([mask] * ENVS, tf.int32) == 1)
    noise = explorer.draw(tf.fill([len(firsts)], chance), make_seed(0))
    return np.array(
        [
            explorer.choose(values, legal, tf.fill([ENVS], first), noise._make(each[time] for each in noise))
            for time, first in enumerate(firsts)
        ]
    )


def test_epsilon_is_one_until_learning_starts_and_then_follows_its_schedule():
    steps = tf.constant([0, 9, 10, 50, 100, 2**40], tf.int64)
    np.testing.assert_allclose(
        epsilon(EpsilonGreedy(start=0.6, end=0.1, steps=100), 1, steps, 10), [1, 1, 0.55, 0.35, 0.1, 0.1], 1e-6
    )
    assert epsilon(GaussianNoise(), 1, steps, 10).numpy().tolist() == [1, 1, 0, 0, 0, 0]


def test_each_branch_explores_on_its_own_and_uniformly():
    [chosen] = choices(EpsilonGreedy(), [2, 5], [1, 3], chance=0.5)
    np.testing.assert_allclose(np.bincount(chosen[:, 0]) / ENVS, [0.25, 0.75], atol=0.025)
    np.testing.assert_allclose(np.bincount(chosen[:, 1]) / ENVS, [0.1, 0.1, 0.1, 0.6, 0.1], atol=0.025)
    assert np.mean((chosen != [1, 3]).all(axis=1)) == pytest.approx(0.25 * 0.4, abs=0.02)


@pytest.mark.parametrize(
    ("exploration", "chance"),
    [
        (EpsilonGreedy(), 0.5),
        (Boltzmann(), 0.0),
        (GaussianNoise(sigma=2.0), 0.0),
        (OrnsteinUhlenbeckNoise(sigma=2.0), 0.0),
    ],
)
def test_exploring_reaches_every_legal_choice_and_no_other(exploration, chance):
    [chosen] = choices(exploration, [2, 5, 3], [0, 2, 1], chance=chance, mask=[1, 1, 1, 0, 0, 1, 1, 0, 0, 1])
    assert [set(branch) for branch in chosen.T] == [{0, 1}, {0, 3, 4}, {2}]


def test_gaussian_noise_is_measured_in_half_ranges_and_has_no_memory():
    chosen = choices(GaussianNoise(sigma=(0.2, 0.05)), [101, 201], [50, 70], firsts=[False, False])
    np.testing.assert_allclose(chosen[0].mean(axis=0), [50, 70], atol=0.5)
    np.testing.assert_allclose(chosen[0].std(axis=0), [10, 5], rtol=0.05)
    assert np.corrcoef(chosen[:, :, 0])[0, 1] == pytest.approx(0, abs=0.05)


def test_ornstein_uhlenbeck_noise_lingers_until_an_episode_starts():
    chosen = choices(OrnsteinUhlenbeckNoise(sigma=0.1, theta=0.25), [201], [100], firsts=[True, False, True])[..., 0]
    slopes = [np.polyfit(chosen[time], chosen[time + 1], 1)[0] for time in (0, 1)]
    np.testing.assert_allclose(slopes, [0.75, 0], atol=0.05)


def test_boltzmann_draws_by_the_softmax_of_the_values():
    [chosen] = choices(Boltzmann(), [2, 5], [1, 3])
    np.testing.assert_allclose(np.bincount(chosen[:, 0]) / ENVS, special.softmax([0, 1]), atol=0.025)
    np.testing.assert_allclose(np.bincount(chosen[:, 1]) / ENVS, special.softmax([0, 0, 0, 1, 0]), atol=0.025)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 1e4])
def test_the_temperature_finds_the_wanted_entropy_in_any_units_and_by_real_choices_alone(unit):
    random = np.random.default_rng(0)
    values = np.float32(unit * random.normal(size=(40, 3, 5)))
    legal = random.random(values.shape) < 0.6
    valid = np.arange(40) < 30
    values[~valid] = np.nan
    temperature = Temperature()
    follow = tf.function(temperature.follow)
    for _ in range(200):
        follow(values, legal, valid, 0.4)

    branches = [
        (own[allowed], allowed.sum())
        for own, allowed in zip(*(each[valid].reshape(-1, 5) for each in (values, legal)), strict=True)
        if allowed.any()
    ]
    entropy = sum(stats.entropy(special.softmax(own / np.exp(temperature.logarithm))) for own, _ in branches)
    assert entropy / sum(np.log(count) for _, count in branches) == pytest.approx(0.4, abs=0.005)


def test_the_entropy_falls_to_its_end_and_stays():
    shares = entropy_share(Boltzmann(start=0.6, end=0.2), tf.constant([0, 250_000, 10**9], tf.int64))
    np.testing.assert_allclose(shares, [0.6, 0.3, 0.2], 1e-6)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("before", "after"), [("Boltzmann",) * 2, ("Boltzmann", "GaussianNoise"), ("EpsilonGreedy", "Boltzmann")]
)
def test_a_run_keeps_its_temperature_and_may_change_how_it_explores(before, after, tmp_path):
    def temperature(agent):
        return whole_state(agent).get("0/explorer/log_temperature")

    first = tiny_bdq("Pendulum-v1", exploration=before)
    first.learn(1)
    first.save(tmp_path / "run")
    second = tiny_bdq("Pendulum-v1", exploration=after)
    with contextlib.nullcontext() if before == after else pytest.warns(UserWarning, match="changed settings"):
        second.restore(tmp_path / "run")
    assert second.steps == first.steps
    assert (temperature(first) is None) or temperature(first) < 0
    assert temperature(second) == {before: temperature(first), "GaussianNoise": None}.get(after, 0)


def test_a_sigma_for_each_branch_must_match_their_number():
    with pytest.raises(ValueError, match="each of the 3 branches"):
        choices(GaussianNoise(sigma=(0.1, 0.2)), [2, 2, 2], [0, 0, 0])


def test_the_automatic_epsilon_ends_lower_with_more_branches_and_never_above_its_start():
    assert [final_epsilon(EpsilonGreedy(), branches) for branches in (1, 6, 17)] == pytest.approx([0.05, 0.025, 0.02])
    assert final_epsilon(EpsilonGreedy(start=0), 1) == 0


def test_a_search_holds_each_choice_for_as_long_as_its_environment_does():
    scores = np.random.default_rng(0).random((32, 6, 2, 3))
    for steps, holds in [(0, [1, 2, 4, 8, 16, 1]), (4_000, [2, 4, 8, 16, 1, 2])]:
        result = held(tf.constant(scores), tf.constant(steps, tf.int64))
        for env, hold in enumerate(holds):
            np.testing.assert_array_equal(result[:, env], np.repeat(scores[::hold, env], hold, axis=0))


@pytest.mark.parametrize(
    ("task", "end", "searches"),
    [("MountainCar-v0", "auto", True), ("MountainCar-v0", 0.05, False), ("Pendulum-v1", "auto", False)],
)
def test_choices_stay_random_while_there_is_nothing_to_learn(task, end, searches, eager):
    exploration = EpsilonGreedy(end=end, steps=1)
    agent = tiny_bdq(task, exploration=exploration, learning_starts=0, updates_per_step=0.01, standardize_rewards=True)
    assert agent.learn(1)["epsilon"][-1] == pytest.approx(1.0 if searches else 0.05)
