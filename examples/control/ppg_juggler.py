"""A paddle learns to keep a ball bouncing to one metre. The gradient goes through every impact, and its time."""

import argparse

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tfrl

GRAVITY = 9.81
GOAL = 1.0
HORIZON = 5.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--picture", default="ppg_juggler.png")
flags = parser.parse_args()


def dynamics(t, x, u):
    """The state is the ball's height and speed, then the paddle's. A servo pulls the paddle to the height `u`."""
    _, speed, paddle, paddle_speed = tf.unstack(x, axis=1)
    servo = 100 * (u[:, 0] - paddle) - 20 * paddle_speed
    return tf.stack([speed, tf.fill(t.shape, -GRAVITY), paddle_speed, servo], axis=1)


def bounce(t, x):
    """A gentle impact loses less, as with real balls, so this one never comes to rest in endless bounces."""
    height, speed, paddle, paddle_speed = tf.unstack(x, axis=1)
    closing = paddle_speed - speed
    restitution = 0.8 + 0.2 * tf.exp(-0.25 * closing**2)
    return tf.stack([height, paddle_speed + restitution * closing, paddle, paddle_speed], axis=1)


def initial_states(count, seed):
    """The ball is let go from a random height. The paddle is at rest."""
    height = tf.random.stateless_uniform([count, 1], seed, 0.4, 1.5)
    return tf.concat([height, tf.zeros([count, 3])], axis=1)


def apex(x):
    """The height to which the ball will rise."""
    return x[..., 0] + x[..., 1] ** 2 / (2 * GRAVITY)


problem = tfrl.ControlProblem(
    dynamics,
    cost=lambda t, x, u: (apex(x) - GOAL) ** 2 + 0.1 * u[:, 0] ** 2,
    initial_states=initial_states,
    horizon=HORIZON,
    action_size=1,
    action_bounds=(-0.3, 0.3),
    events=[tfrl.ppg.Event(condition=lambda t, x: x[:, 0] - x[:, 2], reset=bounce)],
)
config = tfrl.PPGConfig(batch_size=16, learning_rate=3e-3, learning_rate_half_life=200, hidden_sizes=(32, 32))
agent = tfrl.PPG(problem, config, seed=0)
costs = agent.learn(flags.steps)["cost"]

gradient = tfrl.ppg.PolicyGradient(problem, agent.policy.model, jit_compile=False)
trajectory, _ = gradient.solve([[0.45, 0, 0, 0], [1.45, 0, 0, 0]])
heights = apex(trajectory.final_state.numpy()).round(2)
print(
    f"The cost went from {costs[0]:.2f} to {costs[-1]:.2f}. Dropped from 0.45 and 1.45 m, the balls rise to {heights}"
)

times = np.linspace(0, HORIZON, 1000)
states = trajectory(times).numpy()
figure = Figure(figsize=(8, 3), layout="constrained")
axes = figure.subplots()
axes.axhline(GOAL, color="gray", linestyle="--")
for row, colour in enumerate(["#0072b2", "#d55e00"]):
    axes.plot(times, states[:, row, 0], color=colour, label=f"ball {row + 1}")
    axes.plot(times, states[:, row, 2], color=colour, linestyle=":", label="its paddle")
axes.set(xlabel="time (s)", ylabel="height (m)")
figure.legend(loc="outside right upper")
figure.savefig(flags.picture, dpi=90)
