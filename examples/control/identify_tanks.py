"""From a plant's recorded data to its controller, on the four tanks of Johansson (2000). Units are cm, V and s."""

import argparse

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.integrate import solve_ivp

import tfrl

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=int, default=120, help="of recorded data")
parser.add_argument("--steps", type=int, default=1_000)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()

SECTIONS = np.array([28.0, 32, 28, 32])
PUMPS = np.array([3.33, 3.35])
random = np.random.default_rng(arguments.seed)


class Plant:
    """Stands for the real thing, which shows only its two lower levels."""

    def __init__(self):
        self._levels = np.array([12.4, 12.7, 1.8, 1.4])

    def measure(self):
        return self._levels[:2] + 0.05 * random.standard_normal(2)

    def run(self, volts):
        def rates(t, levels):
            outflow = [0.071, 0.057, 0.071, 0.057] * np.sqrt(2 * 981 * np.maximum(levels, 0))
            lower = outflow[2:] + [0.7, 0.6] * PUMPS * volts
            upper = ([0.3, 0.4] * PUMPS * volts)[::-1]
            return (np.append(lower, upper) - outflow) / SECTIONS

        self._levels = solve_ivp(rates, (0, 5), self._levels, rtol=1e-6).y[:, -1]


plant = Plant()
rows = []
for time in range(0, 60 * arguments.minutes, 5):
    if time % 150 == 0:
        volts = random.uniform(2.3, 3.7, 2)
    rows.append([time, *volts, *plant.measure()])
    plant.run(volts)
pd.DataFrame(rows, columns=["time", "pump 1", "pump 2", "level 1", "level 2"]).to_csv("tanks.csv", index=False)


def dynamics(t, x, u, p):
    outflow = p["outlets"] * tf.sqrt(2 * 981 * tf.maximum(x, 1e-9))
    lower = outflow[:, 2:] + p["valves"] * u * PUMPS
    upper = tf.reverse((1 - p["valves"]) * u * PUMPS, axis=[1])
    return (tf.concat([lower, upper], axis=1) - outflow) / SECTIONS


model = tfrl.identify(
    "tanks.csv",
    time="time",
    inputs=["pump 1", "pump 2"],
    outputs=["level 1", "level 2"],
    dynamics=dynamics,
    measure=lambda t, x, p: x[:, :2],
    parameters={"outlets": [0.1, 0.1, 0.1, 0.1], "valves": [0.5, 0.5]},
    initial_state=[10, 10, 2, 2],
)
print(model)
model.plot("tanks.csv", "tanks.png")


def scenarios(count, seed):
    return None, None, {"targets": tf.random.stateless_uniform([count, 2, 2], seed, 10, 15)}


def set_point(t, p):
    return tf.where(t[:, None] < 200, p["targets"][:, 0], p["targets"][:, 1])


loop = model.loop(
    cost=lambda t, x, u, p: tf.reduce_sum((x[:, :2] - set_point(t, p)) ** 2, axis=1),
    scenarios=scenarios,
    set_point=set_point,
    horizon=400.0,
    sample_time=5.0,
    delay=1,
    action_bounds=(0, 10),
    max_move=0.5,
    move_cost=5.0,
)
agent = tfrl.PPG(loop, seed=arguments.seed)
agent.learn(arguments.steps)

state = agent.policy.initial_state()
for _ in range(120):
    observation = {"measurement": plant.measure(), "set_point": [14.0, 11.0], "last_action": volts}
    action, state = agent.policy.step(observation, state)
    plant.run(volts)  # The action takes effect a sample later.
    volts = action
print(f"On the plant, the levels end at {plant.measure().round(1)} cm, for set points of 14 and 11.")
