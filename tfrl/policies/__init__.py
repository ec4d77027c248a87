"""Keras networks, the policies made of them, and their exports. Internal."""

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"tfrl needs Keras on TensorFlow, but its backend is {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow, "
        "or import tfrl before Keras."
    )
