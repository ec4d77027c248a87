"""Compiled environments: Gymnasium's classic-control tasks in TensorFlow, and the protocol for writing more."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, since worker processes have no need of TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
