"""The time of one policy gradient at a relative error of 1e-3 or less, against diffrax and torchdiffeq.

The problem: a damped pendulum, a 2-64-64-1 tanh policy, 32 start states, T = 10, float32, Dormand-Prince. Each
contender runs at the loosest of the same tolerances that reaches the error. Compiling is timed apart.

With --uneven, a third entry of the state is the pendulum's frequency, from 1 to 15 over the batch, so that the rows
differ tenfold in the steps that they need. diffrax then runs both with one step size for the batch and under `vmap`,
and `Quadrature` also with the tolerance of its backward pass left at the error that is asked for.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import column

HORIZON = 10.0
DAMPING = 0.3
BATCH = 32
TOLERANCES = (1e-3, 5e-4, 2e-4, 1e-4, 5e-5, 3e-5, 1e-5, 5e-6, 3e-6, 1e-6)
TARGET = 1e-3
PEER = "benchmarks.control.peer_gradients"
#: The contenders, and what the table calls them.
OURS = {
    "Quadrature": "`Quadrature`",
    "Interpolating": "`Interpolating`",
    "loose": "`Quadrature` with a loose backward pass",
}
PEERS = {"diffrax": "diffrax", "diffrax_vmap": "diffrax under `vmap`", "torchdiffeq": "torchdiffeq"}


def inputs(uneven=False):
    rng = np.random.default_rng(0)
    weights = []
    for rows, columns in [(2, 64), (64, 64), (64, 1)]:
        weights += [(rng.normal(size=(rows, columns)) * 0.5 / rows**0.5).astype("f"), np.zeros(columns, "f")]
    x0 = rng.normal(size=(BATCH, 2))
    if uneven:  # A fast pendulum that can go over the top is chaotic, and no solver finds its gradient in float32.
        x0 = np.column_stack([np.tanh(x0), np.geomspace(1, 15, BATCH)])
    return weights, x0.astype("f")


def slope(xp, x, u):
    """The state's derivative, in the array library `xp`."""
    if x.shape[1] == 2:
        return xp.stack([x[:, 1], u - xp.sin(x[:, 0]) - DAMPING * x[:, 1]], -1)
    return xp.stack([x[:, 2] * x[:, 1], u - x[:, 2] * xp.sin(x[:, 0]) - DAMPING * x[:, 1], 0 * u], -1)


def load(path):
    with np.load(path) as file:
        return [file[f"arr_{index}"] for index in range(6)], file["x0"], file.get("reference")


def flat(gradients):
    return np.concatenate([np.asarray(each).ravel() for each in gradients])


def loosest_that_suffices(build, path, clock, loosest):
    """Times the function that `build(weights, x0, tolerance)` returns, fetching its gradients included."""
    weights, x0, reference = load(path)

    def seconds(gradient):
        start = getattr(time, clock)()
        flat(gradient())
        return getattr(time, clock)() - start

    for tolerance in (each for each in TOLERANCES if each <= float(loosest)):
        gradient = build(weights, x0, tolerance)
        first = seconds(gradient)
        error = float(np.linalg.norm(flat(gradient()) - reference) / np.linalg.norm(reference))
        if error <= TARGET:
            median = statistics.median(seconds(gradient) for _ in range(50))
            return {"tolerance": tolerance, "error": error, "first_s": first, "ms": 1e3 * median}
    sys.exit(f"No tolerance reached an error of {TARGET}.")


def pendulum_gradient(weights, method, size):
    import keras
    import tensorflow as tf

    import tfrl

    problem = tfrl.ControlProblem(
        dynamics=lambda t, x, u: slope(tf, x, u[:, 0]),
        cost=lambda t, x, u: tf.reduce_sum(x[:, :2] ** 2, axis=-1) + 0.1 * u[:, 0] ** 2,
        initial_states=lambda count, seed: tf.random.stateless_normal([count, size], seed),
        horizon=HORIZON,
        action_size=1,
    )
    layers = [keras.layers.Dense(64, "tanh"), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)]
    policy = keras.Sequential([keras.Input([2]), *layers])
    policy.set_weights(weights)
    return tfrl.ppg.PolicyGradient(problem, lambda t, x: policy(x[:, :2]), policy.trainable_variables, method)


def with_tfrl(name, weights, x0, tolerance):
    import tfrl

    tolerances = {"rtol": tolerance, "atol": tolerance}
    if name == "loose":
        tolerances |= {"backward_rtol": TARGET, "backward_atol": TARGET}
    if name == "Interpolating":
        method = tfrl.ppg.Interpolating(**tolerances)
    else:
        method = tfrl.ppg.Quadrature(quadrature_rtol=TARGET, **tolerances)
    gradient = pendulum_gradient(weights, method, size=x0.shape[1])
    return lambda: gradient(x0).gradients


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    parser.add_argument("--uneven", action="store_true")
    flags = parser.parse_args()
    if flags.uneven:
        ours = ("Quadrature", "loose")
        peers = ("diffrax", "diffrax_vmap")
    else:
        ours = ("Quadrature", "Interpolating")
        peers = ("diffrax", "torchdiffeq")

    runs = {name: [] for name in ours + peers}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "problem.npz")
        weights, x0 = inputs(flags.uneven)
        np.savez(path, *weights, x0=x0)
        harness.run(PEER, "reference", path, python=flags.peer_python)
        for _ in range(flags.repeats):
            for name, earlier in runs.items():
                # Only the first repeat searches for the tolerance.
                loosest = earlier[0]["tolerance"] if earlier else TOLERANCES[0]
                words = [name, path, flags.clock, loosest]
                if name in ours:
                    earlier.append(harness.run("benchmarks.control.speed", "--child", *words))
                else:
                    earlier.append(harness.run(PEER, *words, python=flags.peer_python))

    for name, each in runs.items():
        print(f"{name}: an error of {each[-1]['error']:.1e} at a tolerance of {each[-1]['tolerance']:g}")

    def compare(job, name, peer, key, unit):
        harness.compare("gradient_speed", job, PEERS[peer], column(runs[name], key), column(runs[peer], key), unit)

    for name, peer in itertools.product(ours, peers):
        job = f"One gradient by {OURS[name]}"
        if flags.uneven:
            job += ", with uneven rows"
        compare(job, name, peer, "ms", "ms")
    if not flags.uneven:
        for peer in peers:
            compare("The first gradient by `Quadrature`", "Quadrature", peer, "first_s", "s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(loosest_that_suffices(lambda *given: with_tfrl(sys.argv[2], *given), *sys.argv[3:])))
    else:
        main()
