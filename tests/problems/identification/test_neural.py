import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import signal
from scipy.integrate import solve_ivp

import tfrl
from tfrl.cli import main
from tfrl.problems.identification.neural import fitting
from tfrl.problems.identification.neural.network import StateSpaces
from tfrl.problems.identification.neural.units import Units
from tfrl.problems.identification.records import Record

FIXTURE = Path(__file__).parents[2] / "fixtures/neural_model_v1.json"


def record(seed):
    """Two lags in a row, far from zero and in large units, with a fifth of the outputs missing."""
    random = np.random.default_rng(seed)
    time = 60.0 * np.arange(500)
    inputs = np.repeat(random.uniform(-1, 1, 25), 20)
    _, outputs, _ = signal.lsim(([1], np.polymul([400, 1], [200, 1])), inputs, time, interp=False)
    outputs = np.where(random.uniform(size=500) < 0.2, np.nan, outputs + 0.01 * random.standard_normal(500))
    return pd.DataFrame({"time": time, "valve": 1e-3 * inputs, "pressure": 1e5 + 1e3 * outputs})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the command has fitted a model."""
    folder = tmp_path_factory.mktemp("identify")
    record(0).to_csv(folder / "plant.csv", sep=";", decimal=",")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        columns = ["--time", "Time", "--inputs", "valve", "--outputs", "pressure"]
        assert main(["identify", "plant.csv", *columns, "--updates", "40"]) == 0
    return folder


@pytest.mark.slow
def test_the_command_writes_a_picture_and_a_model_that_predicts_another_record(folder):
    model = tfrl.load_model(folder / "plant-model.json")
    assert (folder / "plant-model.png").read_bytes().startswith(b"\x89PNG")
    # The noise is 10. So few updates learn only the rough shape.
    assert 10 < model.errors(record(1))["pressure"] < 0.6 * record(1).pressure.std()
    assert 10 < model.rmse["pressure"] < 0.6 * record(0).pressure.std()


def test_no_member_learns_from_its_own_fold():
    random = np.random.default_rng(0)
    clean = Record(np.arange(200.0), *random.standard_normal([2, 200, 1]))
    changed = clean._replace(outputs=clean.outputs + (fitting.folds([clean]) == 2)[:, None])
    network = StateSpaces(2, 1, 1)

    @tf.function
    def gradient(windows):
        with tf.GradientTape() as tape:
            error = fitting._error(network, windows, tf.constant([1, 2]))
        return tape.gradient(error, network.weights[0].value)

    units = Units(np.zeros(2), np.ones(2), time=5.0, step=1.0)
    first, second = (
        gradient(fitting._windows([each], units, 1.0, np.random.default_rng(0))) for each in (clean, changed)
    )
    assert np.any(first != second, axis=(1, 2)).tolist() == [True, True, False, True, True]


def test_a_version_1_file_runs_and_reads_outputs_only_in_the_warm_up():
    model = tfrl.load_model(FIXTURE)
    table = record(1)
    run = model.simulate(table)
    assert run.shape == (500, 1)
    assert np.nanstd(run[:, 0] - table.pressure) < 15
    table.loc[5:, "pressure"] = 0
    np.testing.assert_array_equal(model.simulate(table), run)
    with pytest.raises(ValueError, match="at least 1"):
        model.simulate(table, warm_up=0)


def test_a_run_refuses_another_unit_of_time_and_bad_values_that_it_uses_and_warns_of_gaps():
    model = tfrl.load_model(FIXTURE)
    table = record(1)
    for factor in (1 / 86_400, 1 / 60, 60):
        with pytest.raises(ValueError, match=r"'time'.* 60 apart.* unit"):
            model.simulate(table.assign(time=factor * table.time))
    assert model.simulate(table.iloc[::25], warm_up=3).shape == (20, 1)
    with pytest.warns(RuntimeWarning, match="gap of 3060 after its 100 earliest rows") as caught:
        model.errors(table.drop(range(100, 150)))
    assert caught[0].filename == __file__

    table.loc[50, "pressure"] = -9999
    assert np.isfinite(model.simulate(table)).all()
    for run in (model.errors, lambda table: model.simulate(table, warm_up=51)):
        with pytest.raises(ValueError, match="'pressure', row 50"):
            run(table)


def test_a_loop_shows_the_outputs_first_and_has_the_plants_gain():
    loop = tfrl.load_model(FIXTURE).loop(cost=lambda t, x, u, p: x[:, 0], horizon=600.0, sample_time=60.0)
    x, _, p = loop.examples
    t = tf.zeros([len(x)])
    u = tf.fill([len(x), 1], 5e-4)
    assert len(np.unique(p["member"])) == 5
    np.testing.assert_array_equal(loop.cost(t, x, u, p), loop.measure(t, x, p)[:, 0])

    dynamics = tf.function(lambda x: tf.reshape(loop.dynamics(t, tf.reshape(x, [-1, 2]), u, p), [-1]))
    settled = solve_ivp(lambda _, x: dynamics(np.float32(x)), (0, 4_000), np.ravel(x)).y[:, -1]
    np.testing.assert_allclose(loop.measure(t, tf.constant(settled, tf.float32, x.shape), p), 1e5 + 500, atol=50)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade"),
        ({"weights_0": [1]}, "'weights_0'"),
        ({"step": 0}, "'step'"),
        ({"format": 1}, "not a file"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(tfrl.CheckpointError, match=message):
        tfrl.load_model(path)


def test_saving_replaces_only_a_model(tmp_path):
    model = tfrl.load_model(FIXTURE)
    for _ in range(2):
        model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text()) == json.loads(FIXTURE.read_text())
    (tmp_path / "plant.csv").write_text("time")
    with pytest.raises(FileExistsError, match="not a model"):
        model.save(tmp_path / "plant.csv")
