"""The earlier name of `summary`."""

from fluidrl.legacy.parl.utils.summary import add_histogram, add_scalar, close, flush
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["add_scalar", "add_histogram", "flush", "close"]
__getattr__ = unsupported_names(__name__)
