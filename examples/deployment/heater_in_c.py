"""Train a heater's controller, export it as C, and close the loop around it in heater_plant.c. It needs `cc`."""

import argparse
import subprocess
from pathlib import Path

import tensorflow as tf

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200)
arguments = parser.parse_args()


def dynamics(t, x, u, p):
    """Power in kW warms the element, and the element warms the water."""
    element, water = tf.unstack(x, axis=1)
    return tf.stack([(20 + p["gain"] * u[:, 0] - element) / 10, (element - water) / 40], axis=1)


def scenarios(count, seed):
    draws = tf.random.stateless_uniform([count, 2], seed)
    parameters = {"gain": 12 + 6 * draws[:, 0], "wanted": 35 + 25 * draws[:, 1]}
    return tf.fill([count, 2], 20.0), tf.zeros([count, 1]), parameters


loop = tfrl.ControlLoop(
    dynamics=dynamics,
    cost=lambda t, x, u, p: (x[:, 1] - p["wanted"]) ** 2,
    scenarios=scenarios,
    measure=lambda t, x, p: x[:, 1:],
    set_point=lambda t, p: p["wanted"][:, None],
    horizon=300.0,
    sample_time=5.0,
    delay=1,
    noise=0.1,
    action_bounds=(0, 5),
    max_move=1.0,
    move_cost=20.0,
)
agent = tfrl.PPG(loop)
agent.learn(arguments.steps)
agent.policy.export("exports/heater.c")

plant = Path(__file__).with_name("heater_plant.c")
flags = ["-std=c99", "-O2", "-Wall", "-Werror", "-Iexports"]
subprocess.run(["cc", *flags, plant, "exports/heater.c", "-lm", "-o", "exports/heater"], check=True)
print(subprocess.check_output(["exports/heater"], text=True), end="")
