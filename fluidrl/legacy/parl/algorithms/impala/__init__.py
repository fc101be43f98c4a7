"""IMPALA's learner and V-trace."""

from fluidrl.legacy.parl.algorithms.impala import vtrace
from fluidrl.legacy.parl.algorithms.impala.impala import IMPALA
from fluidrl.legacy.unsupported import unsupported_names

__all__ = ["IMPALA", "vtrace"]

__getattr__ = unsupported_names(__name__)
