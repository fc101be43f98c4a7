"""Programs, variables, weights and optimizers, and their translation to Paddle."""

from fluidrl.graph.backward import gradients
from fluidrl.graph.parameter import ParamAttr, Parameter
from fluidrl.graph.program import Program, Variable, current_program, program_guard
from fluidrl.graph.randomness import new_generator, seed, seeded

__all__ = [
    "ParamAttr",
    "Parameter",
    "Program",
    "Variable",
    "current_program",
    "gradients",
    "new_generator",
    "program_guard",
    "seed",
    "seeded",
]
