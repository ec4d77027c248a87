"""Reinforcement learning and optimal control on TensorFlow 2 and Keras 3."""

import os

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
__version__ = "0.1.0"
