"""Games: Kuhn and Leduc poker, the protocols for writing more, and ways into environments and OpenSpiel."""

import lazy_loader

# The names are in __init__.pyi. They load on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
