"""The boundary with compiled code: the only ctypes, and the only private torch calls."""

from flowrecon._native.call import Call, Gradients, Needs
from flowrecon._native.library import Kernels
from flowrecon._native.op import Op

__all__ = ["Call", "Gradients", "Kernels", "Needs", "Op"]
