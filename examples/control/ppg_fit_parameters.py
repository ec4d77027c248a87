"""Recovers the four rates of a Lotka-Volterra model, and its start, from noisy counts at uneven times."""

import argparse

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import tfrl

TRUE_RATES = np.array([0.55, 0.028, 0.8, 0.024])
TRUE_START = [33.0, 6.0]
YEARS = 20.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400)
parser.add_argument("--picture", default="ppg_fit_parameters.png")
flags = parser.parse_args()


def growth(prey, predators, rates):
    return [prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])]


# The measurements: 40 counts of each species, each off by about 10%.
rng = np.random.default_rng(0)
times = np.sort(rng.uniform(0, YEARS, 40))
exact = solve_ivp(lambda t, x: growth(*x, TRUE_RATES), (0, YEARS), TRUE_START, t_eval=times, rtol=1e-9).y.T
counts = (exact * rng.lognormal(0, 0.1, exact.shape)).astype(np.float32)

# As logarithms the unknowns stay positive, and one learning rate suits them all. There is nothing to control.
log_rates = tf.Variable(tf.math.log([0.8, 0.05, 0.6, 0.03]))
log_start = tf.Variable(tf.math.log(counts[:1]))
problem = tfrl.ControlProblem(
    dynamics=lambda t, x, u: tf.stack(growth(x[:, 0], x[:, 1], tf.exp(log_rates)), axis=1),
    cost=lambda t, x, u: tf.zeros_like(t),
    initial_states=lambda count, seed: tf.ones([count, 2]),
    horizon=YEARS,
    action_size=1,
)
model = tfrl.ppg.PolicyGradient(problem, lambda t, x: tf.zeros_like(x[:, :1]), [log_rates])

optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, flags.steps))
for _ in range(flags.steps):
    with tf.GradientTape() as tape:
        _, states = model.simulate(tf.exp(log_start), times)
        loss = tf.reduce_mean(tf.square(tf.math.log(states[:, 0] / counts)))
    optimizer.apply(tape.gradient(loss, [log_rates, log_start]), [log_rates, log_start])
print(f"Found the rates {np.exp(log_rates).round(4)}; the true ones are {TRUE_RATES}")

dense = np.linspace(0, YEARS, 400)
trajectory, _ = model.solve(tf.exp(log_start))
fitted = trajectory(dense)[:, 0]
figure = Figure(figsize=(8, 3), layout="constrained")
axes = figure.subplots()
for index, (species, colour) in enumerate([("prey", "#0072b2"), ("predators", "#d55e00")]):
    axes.plot(times, counts[:, index], ".", color=colour, label=f"{species}, counted")
    axes.plot(dense, fitted[:, index], color=colour, label="fitted")
axes.set(xlabel="time (years)", ylabel="thousands")
figure.legend(loc="outside right upper")
figure.savefig(flags.picture, dpi=90)
