"""Optimal control problems with differentiable dynamics, known or learned."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, since a config needs only the ODE methods, not TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
