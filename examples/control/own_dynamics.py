"""Your own dynamics: a lander with a weak engine comes down softly, by gradients alone and without the agent."""

import argparse

import keras
import tensorflow as tf

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400)
flags = parser.parse_args()


def dynamics(t, x, u):
    """The state is the height and the speed. A gust comes and goes."""
    return tf.stack([x[:, 1], u[:, 0] - 1.6 + 0.3 * tf.sin(2 * t)], axis=1)


problem = tfrl.ControlProblem(
    dynamics=dynamics,
    cost=lambda t, x, u: 0.1 * u[:, 0] ** 2 + 10 * tf.nn.relu(-x[:, 0]) ** 2,  # Fuel, and going below ground.
    terminal_cost=lambda x: 10 * tf.reduce_sum(x**2, axis=1),
    initial_states=lambda count, seed: tf.random.stateless_uniform([count, 2], seed, [1.0, -0.5], [3.0, 0.0]),
    horizon=4.0,
    action_size=1,
    action_bounds=(0.0, 4.0),
)

keras.utils.set_random_seed(0)
network = keras.Sequential([keras.Input([3]), keras.layers.Dense(32, "tanh"), keras.layers.Dense(1, "sigmoid")])


def policy(t, x):
    """The thrust, from the time and the state. The sigmoid keeps it within its bounds."""
    return 4 * network(tf.concat([t[:, None] - 2, x], axis=1))


gradient = tfrl.ppg.PolicyGradient(problem, policy, network.trainable_variables)
optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, flags.steps))
for step in range(flags.steps):
    result = gradient(problem.initial_states(32, [0, step]))
    optimizer.apply(result.gradients, network.trainable_variables)
    if step % 100 == 0 or step == flags.steps - 1:
        height, speed = tf.reduce_mean(tf.abs(result.final_state), axis=0)
        print(f"Step {step}: cost {result.loss:.2f}, ending {height:.3f} m from the ground at {speed:.3f} m/s")
