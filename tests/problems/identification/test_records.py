import numpy as np
import pytest
from scipy import signal

import tfrl
from tfrl.problems.identification.neural import history
from tfrl.problems.identification.records import Columns, Record, correlation_time, read_record, subdivided

COLUMNS = Columns("t", ("u",), ("y",))


def table(time):
    time = np.asarray(time, float)
    return {"t": time, "u": np.cos(time), "y": np.where(time % 3 == 0, np.nan, time)}


@pytest.mark.parametrize(
    "order",
    [np.arange(60)[::-1], np.random.default_rng(0).permutation(60), np.r_[30:60, 0:30], np.r_[0:40, 30:60]],
    ids=["newest first", "shuffled", "halves swapped", "exports that overlap"],
)
def test_rows_in_any_order_give_the_same_record(order):
    np.testing.assert_equal(read_record(table(order), COLUMNS), read_record(table(range(60)), COLUMNS))


def test_a_clock_that_was_set_back_is_refused():
    with pytest.raises(ValueError, match=r"'t', row 40 .* goes back"):
        read_record(table(np.r_[0:40, 30.5:50]), COLUMNS)
    with pytest.raises(ValueError, match=r"'t', row 3 .* also the time of row 1"):
        read_record({"t": [0, 1, 2, 1], "u": [0, 0, 0, 0], "y": [1, 2, 3, 4]}, COLUMNS)


def lag(inputs, pole=0.9, noise=0.0, delay=1):
    outputs = signal.lfilter([0] * delay + [1 - pole], [1.0, -pole], inputs)
    outputs += noise * np.random.default_rng(0).standard_normal(len(inputs))
    return {"t": np.arange(len(inputs)), "u": np.array(inputs, float), "y": 40 + outputs}


LEVELS = np.repeat(np.random.default_rng(0).uniform(0, 10, 20), 15)


@pytest.mark.parametrize(
    ("name", "rows", "value", "message"),
    [
        ("y", [100], -9999, "row 100 .* marker"),
        ("y", np.r_[20:280], -9999, "row 20 .* 255 more"),
        ("y", [0], -1e30, "row 0 .* far apart"),
        ("y", [2], 500, "row 2 .* far apart"),
        ("y", [105, 106, 107], 0, "row 105 .*row 106.*row 107.* empty"),
        ("u", [7], -9999, "row 7 .* remove"),
    ],
)
def test_markers_and_dropouts_are_refused(name, rows, value, message):
    cells = lag(LEVELS, noise=0.1)
    cells[name][rows] = value
    with pytest.raises(ValueError, match=f"'{name}', {message}"):
        read_record(cells, COLUMNS)


@pytest.mark.parametrize("noise", [0, 1e-4, 0.05])
@pytest.mark.parametrize("pole", [0, 0.02, 0.5, 0.95])
def test_real_steps_pulses_and_transients_are_kept(pole, noise):
    rows = np.arange(300)
    pulses = [rows == 0, rows == 100, (rows > 100) & (rows < 104), rows % 12 == 5, LEVELS + 500 * (rows == 100)]
    for inputs in [LEVELS, rows > 0, rows > 150, rows > 295, *pulses]:
        for delay in (1, 4):
            cells = lag(inputs, pole, noise, delay)
            np.testing.assert_array_equal(read_record(cells, COLUMNS).outputs[:, 0], cells["y"])
    decay = lag(rows == 0, pole + 0.05, noise, delay=0) | {"u": np.zeros(300)}
    if pole:
        assert read_record(decay, COLUMNS).size == 300


def test_added_rows_hold_the_input_and_have_no_outputs():
    record = Record(np.array([0.0, 1, 4]), np.array([[5.0], [6], [7]]), np.array([[1.0], [2], [3]]))
    fine, own_rows = subdivided(record, step=1.0)
    np.testing.assert_equal(np.column_stack(fine).T, [[0, 1, 2, 3, 4], [5, 6, 6, 6, 7], [1, 2, np.nan, np.nan, 3]])
    assert own_rows.tolist() == [0, 1, 4]


def test_the_correlation_time_ignores_noise():
    time = np.arange(0, 2000, 0.5)
    outputs = np.sin(time / 20) + 0.5 * np.random.default_rng(0).standard_normal(len(time))
    record = Record(time, np.zeros([len(time), 0]), outputs[:, None])
    assert correlation_time([record], 0.5) == pytest.approx(20 * np.arccos(1 / np.e), rel=0.1)


def test_a_history_holds_only_the_rows_between_its_times():
    record = read_record(table(range(60)), COLUMNS)
    moments = np.array([20.0]), np.array([25.0])
    features = history.features(record, *moments, lag=1.0)
    np.testing.assert_allclose(features, history.features(record.rows(slice(20, 26)), *moments, lag=1.0), atol=1e-6)
    # The output now; its changes back to 24, which is missing, and to 23.
    assert features.reshape(-1, 3)[:3, 1].tolist() == [25, 0, -2]


EQUATIONS = {"dynamics": lambda t, x, u, p: -p["k"][:, None] * x, "parameters": {"k": 1.0}, "initial_state": [1.0]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"k": 1.0}}, "parameters needs dynamics"),
        ({"inputs": "y"}, "'y' is named twice"),
        ({"table": table(range(60)) | {"u": np.ones(60)}}, "'u' never changes"),
        ({"table": [table(range(60)), {"t": [1]}]}, r"tables\[1\].* no column 'u'"),
        ({"table": table(range(12))}, "at least 20"),
        (EQUATIONS | {"states": 2}, "states is for a neural model"),
        (EQUATIONS | {"initial_state": None}, "pass initial_state"),
        (EQUATIONS | {"initial_state": [1, 2]}, "pass measure"),
        (EQUATIONS | {"parameters": {"c": 1.0}}, "look up 'k'"),
        (EQUATIONS | {"parameters": {"k": np.nan}}, "must be a finite number"),
        (EQUATIONS | {"dynamics": lambda t, x, u, p: -p["k"] * x}, r"dynamics must return shape \[batch, n\]"),
    ],
)
def test_mistakes_are_refused_before_the_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        tfrl.identify(**{"table": table(range(60)), "time": "t", "inputs": "u", "outputs": "y"} | arguments)


def test_an_error_inside_the_dynamics_names_them_and_the_shapes():
    equations = EQUATIONS | {"dynamics": lambda t, x, u, p: u[:, 1] * x}
    with pytest.raises(ValueError, match=r"your dynamics.* x \(97, 1\), u \(97, 1\), p\['k'\] \(97,\)"):
        tfrl.identify(table(range(60)), time="t", inputs="u", outputs="y", **equations)
