"""The native back end: a whole program, gradients and updates included, as one C call."""

from fluidrl.runtime.native.runner import NativeRunner

__all__ = ["NativeRunner"]
