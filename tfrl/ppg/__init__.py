"""Continuous-time policy gradients (Ainsworth et al. 2021). This is not Phasic Policy Gradient."""

import lazy_loader

# The names are in __init__.pyi. They load on first use, so that choosing a method needs no TensorFlow.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
