"""CSI feedback for massive MIMO: denoise a channel estimate, compress it to a few bits, and recover it."""

import lazy_loader

# Names load on first use, so that importing the package costs nothing. `__init__.pyi` lists them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
