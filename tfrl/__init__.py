"""Reinforcement learning and optimal control on TensorFlow 2 and Keras 3.

Names load on first use, so `import tfrl` does not wait for TensorFlow.
"""

import os

import lazy_loader

from tfrl.core.version import __version__ as __version__

os.environ.setdefault("KERAS_BACKEND", "tensorflow")

if hasattr(os, "sched_getaffinity"):
    _cores: int | None = len(os.sched_getaffinity(0))
else:
    _cores = os.cpu_count()
if _cores == 1:
    # An environment that calls a tf.function would wait for ever for the only thread, on which it runs itself.
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "2")

# The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
