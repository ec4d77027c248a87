"""Play an export with TensorFlow and Gymnasium alone. It does not import tfrl."""

import argparse
from pathlib import Path

import gymnasium
import tensorflow as tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--export", default=Path(__file__).parents[2] / "saved_models/trpo-Pendulum-v1")
parser.add_argument("--task", default="Pendulum-v1")
arguments = parser.parse_args()

model = tf.saved_model.load(str(arguments.export))
policy = model.signatures["serving_default"]

env = gymnasium.make(arguments.task)
observation, _ = env.reset(seed=0)
total = 0.0
over = False
while not over:
    action = policy(observation=tf.constant([observation], tf.float32))["action"].numpy()[0]
    observation, reward, terminated, truncated, _ = env.step(action)
    total = total + reward
    over = terminated or truncated
print(f"return: {total:.1f}")
