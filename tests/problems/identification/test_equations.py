"""All fits share one compiled plant: x' = a b u - k x, measured as x and as 1000 x + offset."""

import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy import signal, stats
from scipy.optimize import least_squares

import tfrl
from tfrl.math.seeds import make_seed
from tfrl.problems.identification import identify
from tfrl.problems.identification.equations import search, uncertainty
from tfrl.problems.identification.equations.transitions import Transitions

pytestmark = pytest.mark.slow

GUESSES = {"gains": [1e-6, 3e6], "k": 0.15, "offset": -2.0}
FIXTURE = Path(__file__).parents[2] / "fixtures/equation_model_v1.json"


def dynamics(t, x, u, p):
    return tf.reduce_prod(p["gains"], axis=1, keepdims=True) * u - p["k"][:, None] * x


def measure(t, x, p):
    return tf.concat([x, 1000 * x + p["offset"][:, None]], axis=1)


def exact(time, inputs, start, k=0.5, gain=1.0):
    states = [start]
    for interval, u in zip(np.diff(time), inputs, strict=False):
        rest = gain * u / k
        states.append(rest + (states[-1] - rest) * np.exp(-k * interval))
    return np.array(states)


def measured(time, inputs, states, noise):
    return {"t": time, "u": inputs, "y": states + 0.02 * noise[0], "z": 1000 * states + 30 + 5 * noise[1]}


def record(seed, start=1.0, rows=120):
    """With uneven times, and half of one output missing."""
    random = np.random.default_rng(seed)
    time = np.cumsum(random.uniform(0.1, 0.4, rows))
    inputs = np.repeat(random.uniform(0, 2, rows // 10), 10)
    noise = random.standard_normal([2, rows])
    noise[1, ::2] = np.nan
    return measured(time, inputs, exact(time, inputs, start), noise)


@pytest.fixture(scope="module")
def fit():
    compiled = []

    def shared(equations):
        if not compiled:
            compiled.append(Transitions(equations))
        return compiled[0]

    def fit(table):
        equations = {"dynamics": dynamics, "measure": measure, "parameters": GUESSES, "initial_state": [3.0]}
        with pytest.warns(RuntimeWarning, match=r"cannot determine gains\[0\], gains\[1\]"):
            return tfrl.identify(table, time="t", inputs="u", outputs=["y", "z"], **equations)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(identify, "Transitions", shared)
        yield fit


@pytest.fixture
def one_descent(monkeypatch):
    monkeypatch.setattr(search, "_optima", lambda descent, guesses: [descent.from_guess(guesses, descent.shortest)])


@pytest.fixture(scope="module")
def model(fit):
    return fit([record(0), record(1, start=4.0)])


def test_the_optimum_and_the_intervals_are_those_of_least_squares_on_the_exact_solution(model):
    def residuals(unknowns):
        k, offset, gain, *starts = unknowns
        parts = []
        for table, start in zip([record(0), record(1, start=4.0)], starts, strict=True):
            states = exact(table["t"], table["u"], start, k, gain)
            parts.append((states - table["y"]) / model.rmse["y"])
            parts.append((1000 * states + offset - table["z"])[1::2] / model.rmse["z"])
        return np.concatenate(parts)

    best = least_squares(residuals, [0.5, 30, 1, 1, 4], xtol=1e-12, ftol=1e-12)
    half_widths = stats.norm.ppf(0.975) * np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    for place, name in enumerate(["k", "offset"]):
        low, high = model.intervals[name]
        assert model.parameters[name] == pytest.approx(best.x[place], abs=0.02 * half_widths[place])
        assert (high - low) / 2 == pytest.approx(half_widths[place], rel=0.03)
    np.testing.assert_allclose(model.initial_states[:, 0], best.x[3:], rtol=1e-3)
    assert model.noise == pytest.approx({"y": 0.02, "z": 5}, rel=0.2)


def test_constants_of_which_only_the_product_matters_are_named_and_unbounded(model):
    assert model.undetermined == ("gains[0]", "gains[1]")
    assert np.isinf(model.intervals["gains"]).all()
    assert np.prod(model.parameters["gains"]) == pytest.approx(1, rel=0.01)
    assert str(model).count("undetermined") == 2


def test_a_free_run_reads_outputs_only_in_the_warm_up(model):
    other = record(2, start=2.5)
    run = model.simulate(other, warm_up=5)
    np.testing.assert_allclose(run[:, 0], exact(other["t"], other["u"], 2.5), atol=0.02)
    other["y"][5:] = 99
    np.testing.assert_array_equal(model.simulate(other, warm_up=5), run)
    assert model.errors(other)["y"] == pytest.approx(np.sqrt(np.mean((99 - run[5:, 0]) ** 2)))
    only_inputs = {"t": other["t"], "u": other["u"]}
    np.testing.assert_allclose(model.simulate(only_inputs, 0)[:, 0], exact(other["t"], other["u"], 1.0), atol=0.02)


def test_errors_that_last_widen_the_intervals(fit, one_descent):
    table = record(3, rows=400)
    states = exact(table["t"], table["u"], 1.0)
    white = np.random.default_rng(0).standard_normal([2, 400])
    lasting = signal.lfilter([0.6], [1, -0.8], white)  # Of the same deviation. Its mean varies three times as much.
    widths = [
        np.ptp(fit(measured(table["t"], table["u"], states, each)).intervals["offset"]) for each in (white, lasting)
    ]
    assert 2 < widths[1] / widths[0] < 4


def test_an_unseen_input_in_a_gap_does_not_bend_the_constants(fit, one_descent):
    table = record(4, rows=200)
    table["u"][100:120] = 6.0
    table = measured(
        table["t"], table["u"], exact(table["t"], table["u"], 1.0), np.random.default_rng(0).normal(size=[2, 200])
    )
    model = fit({name: np.delete(column, slice(100, 120)) for name, column in table.items()})
    assert model.parameters["k"] == pytest.approx(0.5, rel=0.005)


def test_a_long_unstable_record_is_fitted_in_pieces(fit, one_descent, monkeypatch):
    monkeypatch.setattr(search, "_EXCERPT_ROWS", 100)
    random = np.random.default_rng(5)
    time = 0.25 * np.arange(600)
    states = [1.0]
    inputs = []
    for push in np.repeat(random.standard_normal(60), 10):
        inputs.append(push - 2 * states[-1])
        states.append(exact(time[:2], inputs[-1:], states[-1], k=-0.5)[-1])
    model = fit(measured(time, inputs, np.array(states[:-1]), random.standard_normal([2, 600])))
    assert model.parameters["k"] == pytest.approx(-0.5, rel=0.01)


def test_intervals_take_in_a_rival_optimum(monkeypatch):
    def optimum(*constants):
        constants = np.array(constants)
        spread = uncertainty.Uncertainty(constants - 0.1, constants + 0.1, np.zeros(2, bool), np.eye(2))
        return types.SimpleNamespace(constants=constants, spread=spread)

    monkeypatch.setattr(uncertainty, "_linearised", lambda fit: fit.spread)
    spread = uncertainty.uncertainty(optimum(1.0, 5.0), rivals=[optimum(3.0, 5.05)])
    np.testing.assert_allclose([spread.low, spread.high], [[0.9, 4.9], [3.1, 5.1]])
    assert spread.is_undetermined.tolist() == [True, False]


def test_a_saved_model_needs_its_own_functions(model, tmp_path):
    path = tmp_path / "model.json"
    model.save(path)
    loaded = tfrl.load_model(path, dynamics=dynamics, measure=measure)
    assert str(loaded) == str(model)
    loaded._transitions = model._transitions  # To compile only once.
    np.testing.assert_array_equal(loaded.simulate(record(2)), model.simulate(record(2)))
    with pytest.raises(ValueError, match="holds no code"):
        tfrl.load_model(path)
    with pytest.raises(ValueError, match="dynamics gives other values"):
        tfrl.load_model(path, dynamics=lambda *arguments: 1.1 * dynamics(*arguments), measure=measure)


def test_a_version_1_file_opens():
    with warnings.catch_warnings(action="error"):
        model = tfrl.load_model(FIXTURE, dynamics=dynamics, measure=measure)
    low, high = model.intervals["k"]
    assert 0.498 < low < model.parameters["k"] < high < 0.502


def test_a_loop_draws_its_plants_from_the_uncertainty(model):
    loop = model.loop(
        cost=lambda t, x, u, p: (x[:, 0] - p["target"]) ** 2,
        scenarios=lambda count, seed: (None, None, {"target": tf.ones([count])}),
        horizon=10.0,
        sample_time=0.5,
    )
    x0, _, p = loop.scenarios(2_000, make_seed(0))
    assert np.std(p["k"]) == pytest.approx(np.ptp(model.intervals["k"]) / 3.92, rel=0.15)
    assert np.std(np.log(p["gains"][:, 0])) > 0.2
    np.testing.assert_allclose(np.prod(p["gains"], axis=1), 1, rtol=0.01)
    assert 0.5 < np.min(x0) < 1.5 < 3 < np.max(x0) < 4.1
    np.testing.assert_array_equal(loop.noise, list(model.noise.values()))
