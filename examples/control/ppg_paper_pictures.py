"""Draws the two pictures of Ainsworth et al. (2021): the price of an accurate gradient, and how backsolve fails."""

import argparse
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tfrl
from tfrl.ppg import Backsolve, Euler, Interpolating, PolicyGradient, Quadrature

COLOURS = {Interpolating: "#0072b2", Quadrature: "#009e73", Backsolve: "#d55e00", Euler: "#666666"}


def error_against_work(points):
    """A random policy on the differential drive. The reference is a much tighter solve."""
    problem = tfrl.problems.DifferentialDrive(dtype="float64")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(32, "tanh", dtype="float64"), keras.layers.Dense(2, dtype="float64")]
    policy = keras.Sequential([keras.Input([5], dtype="float64"), *layers])
    x0 = problem.initial_states(8, tf.constant([0, 0]))

    def gradient(method):
        # Each is called once, so only Euler, with its many steps, repays compiling.
        result = PolicyGradient(problem, policy, method=method, jit_compile=isinstance(method, Euler))(x0)
        return np.concatenate([np.ravel(each) for each in result.gradients]), sum(result.evaluations)

    reference, _ = gradient(Interpolating(rtol=1e-12, atol=1e-12))
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for kind, colour in COLOURS.items():
        if kind is Euler:
            methods = [Euler(step=step) for step in np.geomspace(0.1, 1e-3, points)]
        else:
            methods = [kind(rtol=tolerance, atol=tolerance) for tolerance in np.geomspace(1e-3, 1e-9, points)]
        values, work = zip(*map(gradient, methods), strict=True)
        errors = np.linalg.norm(values - reference, axis=1) / np.linalg.norm(reference)
        axes.loglog(work, errors, "o-", color=colour, label=kind.__name__)
    axes.set(xlabel="evaluations of f and of its two gradients", ylabel="relative error of the gradient")
    axes.set_title("Differential drive: gradient error against work")
    axes.legend()
    return figure


def training_on_lqr(steps):
    """x' = u from (1, 1) for 25 seconds, where the least cost is 2."""
    problem = tfrl.problems.LQR(horizon=25, initial_states=lambda count, seed: tf.ones([count, 2]))
    figure = Figure(figsize=(6.4, 5), layout="constrained")
    cost, miss = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    cost.axhline(2, color="black", linestyle=":", label="optimum")
    for kind in (Backsolve, Interpolating):
        config = tfrl.PPGConfig(
            method=kind(),
            batch_size=1,
            learning_rate=3e-3,
            learning_rate_half_life=None,
            max_gradient_norm=10,
            hidden_sizes=(32,),
            optimizer="adam",
            normalize=False,
        )
        history = tfrl.PPG(problem, config, seed=0).learn(steps)
        cost.semilogy(history["steps"], history["cost"], color=COLOURS[kind], label=kind.__name__)
        if kind is Backsolve:
            miss.semilogy(history["steps"], history["error_estimate"], color=COLOURS[kind])
        print(f"{kind.__name__}: least cost {history['cost'].min():.4g}, last {history['cost'][-1]:.4g}")
    cost.set(ylabel="cost", title="Training on LQR")
    miss.set(xlabel="gradient updates", ylabel="backsolve's miss\nof the start state")
    cost.legend()
    return figure


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1000, help="gradient updates on LQR")
parser.add_argument("--points", type=int, default=5, help="tolerances for each method")
parser.add_argument("--output", type=Path, default=Path(), help="the folder for the pictures")
flags = parser.parse_args()

warnings.filterwarnings("ignore", "Backsolve missed")  # That is what the pictures are to show.
flags.output.mkdir(parents=True, exist_ok=True)
error_against_work(flags.points).savefig(flags.output / "ppg_gradient_error.png")
training_on_lqr(flags.steps).savefig(flags.output / "ppg_lqr_training.png")
