"""A quick slice of the random programs, and proof that they cover every op and catch faults."""

import re
import subprocess
from pathlib import Path

import pytest
from random_programs.checking import check, report, shrunk
from random_programs.numpy_ops import RULES as NUMPY_RULES
from random_programs.recipe import Recipe

from fluidrl.backends.native import compilers, loops, rules, runner, source
from fluidrl.backends.native.tensors import dense_strides
from fluidrl.backends.paddle.api import describe_ops, kernels
from fluidrl.backends.paddle.lowering import Replay, lower
from fluidrl.graph import ops
from fluidrl.graph.ops import elementwise
from fluidrl.graph.plan import Plan

SEEDS = [*range(20), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(20, 150))]


def plan_of(recipe):
    program, builder = recipe.build()
    return Plan(program, builder.fetches)


def kinds_in(plan):
    paths = [op.attrs["path"] for op in plan.ops if op.kind == "gradients"]
    crossed = {f"gradient of {x.op.kind}" for path in paths for x in path if path & {*x.op.inputs}}
    whole = {f"{op.kind} of integers" for op in plan.ops for x in op.inputs if "int" in x.dtype}
    return {op.kind for op in plan.ops} | crossed | whole


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
    recipe = Recipe.from_seed(seed)
    fault, judged = check(recipe)
    assert not fault, report(shrunk(recipe))
    if not judged:
        pytest.skip("Rounding decides this program's results.")


def test_the_generator_covers_every_primitive_and_every_native_rule():
    text = "".join(path.read_text() for path in Path(ops.__file__).parent.glob("*.py"))
    primitives = {*re.findall(r'emit\(\s*"(\w+)"', text), *NUMPY_RULES, "read", "gradients"}
    primitives |= {*elementwise.FLOAT_FUNCTIONS, *elementwise.COMPARISONS, *elementwise.LOGICAL}
    recorded, lowered = set(), set()
    for seed in range(400):
        plan = plan_of(Recipe.from_seed(seed))
        # Lowering is slow, so it is done only where it may show a new rule.
        missing = rules.RULES.keys() - lowered
        unseen = {f"gradient of {name[:-5]}" for name in missing if name.endswith("_grad")}
        if kinds_in(plan) - (recorded - unseen):
            recorded |= kinds_in(plan)
            lowered |= {op.name for op in describe_ops(lower(plan).program)}
    assert primitives - recorded == set()
    # A new primitive that the search above misses still needs a native rule. These rules are for
    # the compiler's own use, and `scale` is for `layers.paddle_op`.
    own = {"copy", "nonzero", "fmod", "unless_zero", "scale", "relu_gradient", "tanh_gradient"}
    assert set(rules.RULES) - lowered - own == set()


def wrong_stride(monkeypatch):
    def transpose(call, x):
        turned = x.dense().permute(call.attrs["perm"])
        return turned.restrided(turned.shape, dense_strides(turned.shape))

    monkeypatch.setitem(rules.RULES, "transpose", transpose)
    return "transpose"


def dropped_tail(monkeypatch):
    """A vectorised loop leaves out a lone last element."""
    around = loops._Nest.around

    def shortened(*arguments):
        text = "\n".join(around(*arguments))
        simd_loop = r"(#pragma omp simd.*\n.*?< )(.*?);"
        return re.sub(simd_loop, r"\1\2 - (\2 > 8 && \2 % 8 == 1);", text).split("\n")

    monkeypatch.setattr(loops._Nest, "around", shortened)
    return "multiply"


def wrong_native_gradient(monkeypatch):
    right = rules.RULES["sigmoid_grad"]
    monkeypatch.setitem(rules.RULES, "sigmoid_grad", lambda *operands: right(*operands) * 1.01)
    return "gradient of sigmoid"


def wrong_gradient_on_both_back_ends(monkeypatch):
    def sigmoid(self, op, x):
        constant = kernels.sigmoid(x)
        constant.stop_gradient = True
        return kernels.sigmoid(x) * 1.01 - constant * 0.01

    monkeypatch.setattr(Replay, "_sigmoid", sigmoid, raising=False)
    return "gradient of sigmoid"


def branching_choices(monkeypatch):
    """The C that GCC 12.2 miscompiles."""
    options = [*compilers.find_compiler(), *compilers.common_flags(), "-dM", "-E", "-"]
    macros = subprocess.run(options, input="", capture_output=True, text=True).stdout
    if not all(x in macros for x in ("__GNUC__ 12\n", "__GNUC_MINOR__ 2\n", "__AVX2__")):
        pytest.skip("This needs GCC 12.2 and AVX2.")
    # It needs eight lanes, a C export's plain flags, and constants that the compiler can see.
    monkeypatch.setenv("FLUIDRL_CFLAGS", "-march=haswell")
    flags = [flag for flag in runner._PROGRAM_FLAGS if not flag.startswith(("--param", "-fno-"))]
    monkeypatch.setattr(runner, "_PROGRAM_FLAGS", flags)
    monkeypatch.setattr("fluidrl.graph.plan.Plan.numbers", [])
    right, include = source.program_source, '#include "program.h"\n'
    branching = "".join(
        f"#define {name}(c, a, b) ((c) ? (a) : (b))\n" for name in loops._CHOOSERS.values()
    )
    monkeypatch.setattr(
        source, "program_source", lambda plan: right(plan).replace(include, include + branching)
    )
    return "gradient of where"


@pytest.fixture
def first_caught(monkeypatch, tmp_path):
    """Plants a fault, and tries the first few programs that have the op that it spoils."""

    def search(plant, first_seed=0):
        # The parts that all programs share are loaded before the cache is swapped.
        assert not check(Recipe.from_seed(0))[0]
        with monkeypatch.context() as patch:
            patch.setenv("FLUIDRL_CACHE", str(tmp_path))
            kind = plant(patch)
            recipes = map(Recipe.from_seed, range(first_seed, first_seed + 100))
            suspects = (recipe for recipe in recipes if kind in kinds_in(plan_of(recipe)))
            return next((recipe, fault) for recipe in suspects if (fault := check(recipe)[0]))

    return search


@pytest.mark.parametrize(
    "plant, way, first_seed",
    [
        (wrong_stride, "native", 0),
        (dropped_tail, "native", 0),
        (wrong_native_gradient, "native", 0),
        (wrong_gradient_on_both_back_ends, "gradients", 0),
        (branching_choices, "native", 17),
    ],
)
def test_a_planted_fault_is_caught(plant, way, first_seed, first_caught):
    recipe, fault = first_caught(plant, first_seed)
    assert fault.startswith(way)
    assert not check(recipe)[0]


@pytest.mark.slow
def test_a_failure_shrinks_to_a_small_case(first_caught, monkeypatch, tmp_path):
    recipe, _ = first_caught(wrong_gradient_on_both_back_ends)
    wrong_gradient_on_both_back_ends(monkeypatch)
    monkeypatch.setenv("FLUIDRL_CACHE", str(tmp_path))
    small = shrunk(recipe)
    assert len(small.steps) <= 4 < len(recipe.steps)
    assert small.batches == (1,)
    assert re.search(r"finite differences.*Recipe\(.* = sigmoid\(", report(small), re.DOTALL)
