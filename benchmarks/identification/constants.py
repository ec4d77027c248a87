"""Constants beside SciPy

Three simulated plants each give 20 noisy records of 150 rows, under random steps of the input. Their constants and
start states are fitted from guesses that are off by up to a factor of three. SciPy's `least_squares` runs around
`solve_ivp`, on the logarithms of the constants, and starts from the true values, so that it finds the optimum that is
wanted. A fit agrees if its error is as small, and each constant is within a twentieth of the half width of its
interval. The oven has a second optimum, in which its two lags are swapped. Times are medians, by the process's CPU
clock on one thread, and tfrl's include compiling.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import tfrl
from benchmarks.store import record

ROWS = 150
ROWS_PER_STEP = 15
AGREEMENT = 0.05
ERROR_TOLERANCE = 1e-4


class Plant(NamedTuple):
    """`rates(library, x, u, p)` gives a list, in NumPy or in TensorFlow. Only the last state is measured."""

    rates: Callable
    constants: dict[str, float]
    start: list[float]
    inputs: tuple[float, float]
    interval: float
    noise: float


def oven(_, x, u, p):
    element, chamber = x
    flow = 20 * (element - chamber)
    return [(u - flow) / p["element"], (flow - p["loss"] * (chamber - 20)) / p["chamber"]]


def pendulum(library, x, u, p):
    speed, angle = x
    return [p["gain"] * u - p["gravity"] * library.sin(angle) - p["friction"] * speed, speed]


def reactor(library, x, u, p):
    (concentration,) = x
    rate = p["rate"] * library.exp(p["activation"] * (1 / 350 - 1 / u))
    return [p["dilution"] * (1 - concentration) - rate * concentration**2]


PLANTS = {
    "An oven": Plant(oven, {"element": 400, "chamber": 5e3, "loss": 8}, [60, 50], (0, 2000), 15, 0.2),
    "A pendulum": Plant(pendulum, {"gain": 2, "gravity": 9.8, "friction": 0.4}, [0.5, 0.3], (-2, 2), 0.05, 0.02),
    "A reactor": Plant(reactor, {"dilution": 2e-3, "rate": 5e-3, "activation": 8e3}, [0.7], (330, 370), 30, 0.005),
}


def simulate(plant, constants, start, steps):
    """The output in each row, by SciPy."""
    times = plant.interval * np.arange(ROWS_PER_STEP + 1)
    state = start
    outputs = []
    for u in steps:
        run = solve_ivp(
            lambda _, x, u: plant.rates(np, x, u, constants),
            times[[0, -1]],
            state,
            t_eval=times,
            args=[u],
            rtol=1e-8,
            atol=1e-10,
        )
        outputs.extend(run.y[-1, :-1])
        state = run.y[:, -1]
    return np.array(outputs)


def by_scipy(plant, steps, measured):
    def constants(values):
        return dict(zip(plant.constants, np.exp(values[: len(plant.constants)]), strict=True))

    def errors(values):
        return simulate(plant, constants(values), values[len(plant.constants) :], steps) - measured

    truth = [*np.log(list(plant.constants.values())), *plant.start]
    fit = least_squares(errors, truth, diff_step=1e-5, x_scale="jac")
    return constants(fit.x), np.sqrt(np.mean(np.square(fit.fun)))


def by_tfrl(plant, steps, measured, generator):
    def dynamics(t, x, u, p):
        return tf.stack(plant.rates(tf, tf.unstack(x, axis=1), u[:, 0], p), axis=1)

    table = {"time": plant.interval * np.arange(ROWS), "u": np.repeat(steps, ROWS_PER_STEP), "y": measured}
    return tfrl.identify(
        table,
        time="time",
        inputs=["u"],
        outputs=["y"],
        dynamics=dynamics,
        measure=lambda t, x, p: x[:, -1:],
        parameters={name: value * 3 ** generator.uniform(-1, 1) for name, value in plant.constants.items()},
        initial_state=plant.start * 3 ** generator.uniform(-1, 1, len(plant.start)),
    )


def timed(function, *arguments):
    started = time.process_time()
    return function(*arguments), time.process_time() - started


def measure(name, records):
    plant = PLANTS[name]
    agreements = []
    holds = []
    undetermined = 0
    seconds = {"tfrl, s": [], "SciPy, s": []}
    for seed in range(17, 17 + records):
        generator = np.random.default_rng(seed)
        steps = generator.uniform(*plant.inputs, ROWS // ROWS_PER_STEP)
        measured = simulate(plant, plant.constants, plant.start, steps) + generator.normal(0, plant.noise, ROWS)
        model, our_seconds = timed(by_tfrl, plant, steps, measured, generator)
        (reference, least_error), their_seconds = timed(by_scipy, plant, steps, measured)
        seconds["tfrl, s"].append(our_seconds)
        seconds["SciPy, s"].append(their_seconds)

        distances = []
        for constant, truth in plant.constants.items():
            low, high = model.intervals[constant]
            holds.append(low <= truth <= high)
            distances.append(abs(model.parameters[constant] - reference[constant]) / ((high - low) / 2))
        is_as_good = model.rmse["y"] < (1 + ERROR_TOLERANCE) * least_error
        agreements.append(is_as_good and max(distances) < AGREEMENT)
        undetermined += bool(model.undetermined)
        print(f"Seed {seed}: {max(distances):.1e} half widths apart, in {our_seconds:.0f} s", flush=True)

    figures = {
        "Fits that agree": f"{sum(agreements)} of {records}",
        "Intervals that hold the truth": f"{sum(holds)} of {len(holds)}",
        "Fits that name a constant as undetermined": undetermined,
    }
    medians = {column: f"{statistics.median(each):.1f}" for column, each in seconds.items()}
    record("constants", {"Plant": name}, figures | medians)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=list(PLANTS))
    parser.add_argument("--records", type=int, default=20)
    flags = parser.parse_args()
    for each in flags.plants:
        measure(each, flags.records)
