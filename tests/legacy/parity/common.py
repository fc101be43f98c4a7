"""Shared by the cases, which run on PARL 1.x under Python 3.7 as well as on fluidrl."""

import zlib

import numpy as np
import paddle.fluid as fluid


def values(label, shape, low=-1.0, high=1.0):
    """The same numbers on every stack, for one label."""
    generator = np.random.RandomState(zlib.crc32(label.encode()))
    return generator.uniform(low, high, shape).astype("float32")


def indices(label, shape, count, dtype="int64"):
    return values(label, shape, 0, count).astype(dtype)


def weight_names(programs):
    return sorted({w.name for program in programs for w in program.global_block().all_parameters()})


def fix_weights(programs):
    """Values that depend on the name, so that a wrong name gives wrong results."""
    for name in weight_names(programs):
        tensor = fluid.global_scope().find_var(name).get_tensor()
        is_variance = "variance" in name or (name.endswith(".w_2") and "batch_norm" in name)
        low, high = (0.5, 1.5) if is_variance else (-0.6, 0.6)
        tensor.set(values(name, tensor.shape(), low, high), fluid.CPUPlace())


def read_weights(programs):
    return {name: fluid.executor._fetch_var(name) for name in weight_names(programs)}
