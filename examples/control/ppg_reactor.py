"""A stirred-tank reactor in SI units: reach half conversion quickly, and never get hotter than 352 K.

The reaction is exothermic, and the operating point is unstable. The plant is that of Henson and Seborg (1997).
"""

import argparse

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tfrl

HORIZON = 240.0  # s
LIMIT = 352.0  # K
COOLANT = (250.0, 350.0)  # K
STARTS = ([800.0, 320.0], [900.0, 330.0])  # mol/m³ and K
CONFIG = tfrl.PPGConfig(
    method=tfrl.ppg.Quadrature(rtol=1e-4, atol=1e-4),
    batch_size=16,
    learning_rate_half_life=300,
    max_gradient_norm=10,
    hidden_sizes=(32, 32),
)
STEPS = 1200


def rates(concentration, temperature, coolant):
    reaction = 1.2e9 * tf.exp(-8750 / temperature) * concentration  # mol/(m³ s)
    heating = 5e4 * reaction + 8333 * (coolant - temperature)  # W/m³
    return (1000 - concentration) / 60 - reaction, (350 - temperature) / 60 + heating / 2.39e5


def cost(concentration, coolant):
    return (concentration - 500) ** 2 + 2 * (coolant - 300) ** 2


def reactor():
    return tfrl.ControlProblem(
        dynamics=lambda t, x, u: tf.stack(rates(x[:, 0], x[:, 1], u[:, 0]), axis=1),
        cost=lambda t, x, u: cost(x[:, 0], u[:, 0]),
        initial_states=lambda count, seed: tf.random.stateless_uniform([count, 2], seed, *STARTS),
        horizon=HORIZON,
        action_size=1,
        action_bounds=COOLANT,
        constraints=lambda t, x, u: x[:, 1:] - LIMIT,
    )


def draw(times, states, coolant, path):
    figure = Figure(figsize=(11, 3), layout="constrained")
    axes = figure.subplots(1, 3)
    labels = ["concentration (mol/m³)", "temperature (K)", "coolant (K)"]
    for each, values, label in zip(axes, [states[..., 0], states[..., 1], coolant], labels, strict=True):
        each.plot(times, values, color="tab:blue", linewidth=0.8)
        each.set(xlabel="time (s)", ylabel=label)
    axes[1].axhline(LIMIT, color="tab:red", linestyle="--", label="limit")
    axes[1].legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--picture", default="ppg_reactor.png")
    args = parser.parse_args()

    problem = reactor()
    agent = tfrl.PPG(problem, CONFIG, seed=0)
    agent.learn(args.steps)

    x0 = problem.initial_states(12, [1, 2])
    trajectory, _ = tfrl.ppg.PolicyGradient(problem, agent.policy.model, jit_compile=False).solve(x0)
    print(f"Mean cost {np.mean(trajectory.cost):.4g}, hottest {LIMIT + np.max(trajectory.violation):.2f} K")
    times = np.linspace(0, HORIZON, 400)
    states = trajectory(times).numpy()
    coolant = agent.policy.act(states.reshape(-1, 2)).reshape(len(times), -1)
    draw(times, states, coolant, args.picture)


if __name__ == "__main__":
    main()
