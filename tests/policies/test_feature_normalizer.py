"""Observations that are rare, constant or only noise, and those that follow a log."""

from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_trpo

import tfrl
from tfrl.core.devices.replicas import Replicas
from tfrl.core.spaces.observations import Observations
from tfrl.policies.encoder import Encoder

ROWS = 5_000
NORMAL = np.random.default_rng(0).normal(size=ROWS)
OTHER = np.random.default_rng(1).normal(size=ROWS)


class Steps(NamedTuple):
    observation: tuple
    valid: np.ndarray


def steps(*columns):
    rows = np.stack(columns, axis=1).astype(np.float32)
    return Replicas(None).distribute([Steps((rows,), np.ones(len(rows), bool))])


def new_encoder(size):
    return Encoder(Observations(spaces.Box(-np.inf, np.inf, (size,))), normalize=True)


def fed(*columns, batches=5):
    encoder = new_encoder(len(columns))
    for batch in np.split(np.stack(columns), batches, axis=1):
        encoder.update(steps(*batch))
    return encoder


def features(encoder, *rows):
    return encoder([np.float32(rows)]).numpy()


@pytest.mark.parametrize("unit", [1e-20, 1e-9, 1, 1e12])
def test_an_ordinary_entry_is_standardised_in_any_unit(unit):
    values = unit * (3 + NORMAL)
    np.testing.assert_allclose(features(fed(values), [unit], [4 * unit]), [[-2], [1]], rtol=0.05)


@pytest.mark.parametrize("batches", [1, 50])
@pytest.mark.parametrize("background", [0, 1e-3])
@pytest.mark.slow
def test_rare_readings_are_told_apart(batches, background):
    values = background * NORMAL
    values[250::500] = np.resize([1, 2, 3], 10)
    seen = features(fed(values, batches=batches), [0], [1], [2], [3])[:, 0]
    assert np.diff(seen).min() > 0.5
    assert seen.max() < 6


def test_one_wild_reading_counts_no_more_than_in_the_deviation():
    values = NORMAL.copy()
    values[-1] = 50
    assert features(fed(values), [1])[0, 0] > 0.3 / values.std()


def residue(dtype):
    first = NORMAL.astype(dtype)
    second = OTHER.astype(dtype)
    return (first + second) - first - second


NOISES = {
    "zero": np.zeros(ROWS),
    "constant": np.full(ROWS, 0.3),
    "about one": np.sin(np.float32(NORMAL)) ** 2 + np.cos(np.float32(NORMAL)) ** 2,
    "float32 residue": residue(np.float32),
    "float64 residue": residue(np.float64),
    "scaled float64 residue": 9.81 * residue(np.float64),
}


@pytest.mark.parametrize("name", NOISES)
def test_constants_and_rounding_noise_have_no_effect(name):
    noise = NOISES[name]
    seen = features(fed(noise, NORMAL, 1e-9 * OTHER), [noise[0] + 1e-6, 1, 1e-9], [7, 1, 1e-9])
    assert not seen[:, 0].any()
    np.testing.assert_allclose(seen[:, 1:], 1, rtol=0.1)


def test_an_entry_counts_once_it_varies():
    encoder = fed(np.zeros(ROWS))
    encoder.update(steps(NORMAL))
    assert features(encoder, [1])[0, 0] == pytest.approx(1, rel=0.1)


def test_a_log_holds_the_features_that_training_fits_and_no_others():
    encoder = fed(9 * NORMAL, 9 * NORMAL, 9 * NORMAL)
    encoder.settle(steps(NORMAL, np.full(ROWS, 20), 20 + 0.1 * NORMAL))
    rows = [1, 15, 15], [1, 24, 24], [1, 25, 25]
    before = features(encoder, *rows)
    assert before[0, 0] == pytest.approx(1, rel=0.05)

    set_points = np.random.default_rng(2).uniform(15, 25, ROWS)
    for _ in range(3):
        encoder.update(steps(0.3 + 1.3 * OTHER, set_points, set_points))
    after = features(encoder, *rows)
    np.testing.assert_array_equal(after[:, 0], before[:, 0])
    assert (np.diff(after[:, 1:], axis=0) > 0.3).all()
    assert np.abs(after).max() < 5


def test_features_stop_creeping_as_the_first_rows_fade():
    encoder = fed(10 + 10 * NORMAL)
    later_rows = np.tile(OTHER, 4)
    history = []
    for _ in range(20):
        encoder.update(steps(later_rows))
        history.append(features(encoder, [0], [1]))
    assert not np.allclose(history[0], history[1])
    np.testing.assert_array_equal(history[5], history[-1])


def test_features_follow_a_late_and_lasting_change():
    encoder = fed(np.tile(NORMAL, 60))
    for _ in range(3):
        encoder.update(steps(np.tile(100 + 100 * OTHER, 20)))
    assert np.abs(features(encoder, [0], [100], [200])).max() < 4


def test_a_large_first_batch_is_standardised_exactly():
    encoder = fed(np.tile(1000 + 100 * NORMAL, 60), batches=1)
    np.testing.assert_allclose(features(encoder, [900], [1100]), [[-1], [1]], rtol=0.05)


def test_a_run_keeps_its_kind_of_normaliser(tmp_path):
    tiny_trpo("CartPole-v1").save(tmp_path)
    with pytest.raises(tfrl.CheckpointError, match="observation_epsilon=None"):
        tiny_trpo("CartPole-v1", observation_epsilon=0.1).restore(tmp_path)
