"""The kit for writing an agent. docs/writing-an-agent.md explains it.

Names load on first use, so that a config needs no TensorFlow.
"""

import lazy_loader

# The names are in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
