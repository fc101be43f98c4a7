"""`paddle.fluid`, bound to fluidrl's programs, layers and back ends."""

from fluidrl.legacy.fluid import (
    backward,
    clip,
    compiler,
    core,
    executor,
    framework,
    initializer,
    layers,
    lod_tensor,
    optimizer,
    param_attr,
    regularizer,
    unique_name,
)
from fluidrl.legacy.fluid import executor as parallel_executor
from fluidrl.legacy.fluid.backward import gradients
from fluidrl.legacy.fluid.compiler import BuildStrategy, CompiledProgram, ExecutionStrategy
from fluidrl.legacy.fluid.core import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    LoDTensor,
    Scope,
    global_scope,
    is_compiled_with_cuda,
    scope_guard,
)
from fluidrl.legacy.fluid.executor import Executor, ParallelExecutor
from fluidrl.legacy.fluid.feeds import DataFeeder
from fluidrl.legacy.fluid.framework import (
    Program,
    Variable,
    cpu_places,
    default_main_program,
    default_startup_program,
    in_dygraph_mode,
    name_scope,
    program_guard,
)
from fluidrl.legacy.fluid.input import data, embedding, one_hot
from fluidrl.legacy.fluid.lod_tensor import create_lod_tensor, create_random_int_lodtensor
from fluidrl.legacy.fluid.param_attr import ParamAttr
from fluidrl.legacy.unsupported import unsupported_names

__all__ = [
    "backward", "clip", "compiler", "core", "executor", "framework", "initializer", "layers",
    "optimizer", "parallel_executor", "param_attr", "regularizer", "unique_name",
    "Program", "Variable", "ParamAttr", "default_main_program", "default_startup_program",
    "program_guard", "name_scope", "in_dygraph_mode", "data", "embedding", "one_hot", "gradients",
    "Executor", "ParallelExecutor", "CompiledProgram", "BuildStrategy", "ExecutionStrategy",
    "DataFeeder", "Scope", "global_scope", "scope_guard",
    "lod_tensor", "LoDTensor", "Tensor", "create_lod_tensor", "create_random_int_lodtensor",
    "CPUPlace", "CUDAPlace", "CUDAPinnedPlace", "cpu_places", "is_compiled_with_cuda",
]  # fmt: skip

Tensor = LoDTensor

__getattr__ = unsupported_names(__name__, {"dygraph": "Only static-graph programs run."})
