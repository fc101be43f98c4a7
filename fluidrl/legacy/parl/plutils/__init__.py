"""PARL's helpers for fluid."""

from fluidrl.legacy.parl.plutils.common import fetch_framework_var, fetch_value, inverse, set_value
from fluidrl.legacy.parl.plutils.compiler import compile
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["compile", "fetch_framework_var", "fetch_value", "inverse", "set_value"]

__getattr__ = unsupported_names(__name__)
