"""Scores each of the saved models with TensorFlow and independent simulators. tfrl cannot be imported here."""

import functools
import json
import sys
from pathlib import Path

sys.modules["tfrl"] = None

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import pyspiel  # noqa: E402
import tensorflow as tf  # noqa: E402
from open_spiel.python import policy as tabular  # noqa: E402
from open_spiel.python.algorithms import exploitability  # noqa: E402
from scipy.integrate import solve_ivp  # noqa: E402


def on_gymnasium(task, serve):
    envs = gymnasium.make_vec(task, 20, vectorization_mode="sync")
    observation, total = envs.reset(seed=0)[0], 0.0
    for _ in range(gymnasium.spec(task).max_episode_steps):
        observation, reward, *_ = envs.step(serve(observation=tf.constant(observation, tf.float32))["action"].numpy())
        total += reward.mean()
    return total


def on_the_continuous_pendulum(serve):
    def rates(_, flat):
        angle, spin, _ = flat.reshape(3, -1)
        torque = serve(observation=tf.constant(np.stack([angle, spin], 1), tf.float32))["action"].numpy()[:, 0]
        cost = (angle % (2 * np.pi) - np.pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        return np.concatenate([spin, torque - 9.8 * np.sin(angle), cost])

    angle, spin = np.meshgrid((np.arange(100) + 0.5) * 2 * np.pi / 100, np.linspace(-0.9, 0.9, 10))
    end = solve_ivp(rates, (0, 5), np.ravel([angle, spin, 0 * angle]), rtol=1e-4, atol=1e-4).y[:, -1]
    return -end.reshape(3, -1)[2].mean()


def on_leduc(serve):
    game = pyspiel.load_game("leduc_poker")
    table = tabular.TabularPolicy(game)
    probabilities = serve(
        observation=tf.constant(table.state_in, tf.float32),
        action_mask=tf.constant(table.legal_actions_mask > 0),
        player=tf.constant([state.current_player() for state in table.states]),
    )["probabilities"]
    table.action_probability_array = probabilities.numpy().astype(float)
    return exploitability.exploitability(game, table)


PLAYERS = {task: functools.partial(on_gymnasium, task) for task in ("Pendulum-v1", "HalfCheetah-v5")}
PLAYERS |= {"pendulum": on_the_continuous_pendulum, "leduc_poker": on_leduc}
scores = {}
for folder in map(Path, sys.argv[1:]):
    model = tf.saved_model.load(str(folder))
    scores[folder.name] = float(PLAYERS[folder.name.split("-", 1)[1]](model.signatures["serving_default"]))
print(json.dumps(scores))
