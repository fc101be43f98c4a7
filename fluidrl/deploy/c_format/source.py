"""Writes the .c file: constant weights, a function for each step, and a checked entry point."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fluidrl.backends.native.loops import StepWriter
from fluidrl.backends.native.memory import Place, lay_out, size_in_bytes
from fluidrl.backends.native.scalars import C_TYPES, literal
from fluidrl.backends.native.schedule import Step
from fluidrl.backends.native.translate import translate
from fluidrl.deploy.c_format.interface import LONGEST_AXIS, Interface, Status
from fluidrl.deploy.c_format.portable import portable, support_for
from fluidrl.graph.dtypes import is_float
from fluidrl.graph.plan import IndexCheck, Plan
from fluidrl.graph.sizes import Dim, Size, product, total
from fluidrl.spaces.layout import MASK

_ALIGNMENT = 32  # as in fl_aligned
_VALUES_PER_LINE = 6
_STRICT_MATH = """\
/* Maxima and masks need infinity, and sums their order. */
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-fast-math")
#else
#error "Compile this file with -fno-fast-math."
#endif
#endif
"""


class CSource:
    def __init__(self, plan: Plan, interface: Interface, mask_parts: Sequence[int]) -> None:
        self.mask_parts = mask_parts
        self.plan, self.interface, self.size = plan, interface, interface.size
        self.layout = lay_out(translate(plan), in_bands=False)
        self.weights = [f"fl_weight{index}" for index in range(len(plan.weights))]
        self.arrays = [*interface.inputs, *self.weights, *interface.outputs]
        # All that is not an argument or a weight lives in the workspace. C's aliasing rules
        # forbid two types to share a buffer, so the type is part of the key.
        self.buffers = {
            (place, C_TYPES[node.dtype]): size_in_bytes(node)
            for node, place in self.layout.places.items()
            if place.area == "scratch" or place.index >= len(self.arrays)
        }

    def workspace_bytes(self, form: str = "{}") -> str:
        """Enough for each buffer to start at an aligned address."""
        by_growth: dict[object, list[Size]] = {(): [_ALIGNMENT * len(self.buffers) + 1]}
        for size in self.buffers.values():
            by_growth.setdefault(size.atoms if isinstance(size, Dim) else (), []).append(size)
        return " + ".join(self.size(total(sizes), form) for sizes in by_growth.values())

    def text(self) -> str:
        functions: dict[str, str] = {}
        calls = [self._call(step, functions) for step in self.layout.stretches[0].steps]
        first_index = len(self.arrays)
        body = [*self._argument_checks(), *self._buffer_addresses(), *calls]
        for slot, check in enumerate(self.plan.late_checks, first_index):
            array = self._address(Place("arrays", slot), C_TYPES[check.values.dtype])
            body += self._index_check(check, array)
        used = set(re.findall(r"\w+", "\n".join(body)))
        body += [f"(void){name};" for name in self.interface.inputs if name not in used]
        body.append(f"return {self.interface.macro(Status.OK.name)};")
        code = [f"static void {name}{text}" for text, name in functions.items()]
        code.append(self.interface.prototype() + _block(body))
        weights = zip(self.weights, self.plan.weights, strict=True)
        return "\n".join(
            [
                "/* A policy exported by fluidrl. Its header says how to call it. */\n",
                _STRICT_MATH,
                f'#include "{self.interface.prefix}.h"\n',
                "#include <math.h>\n#include <string.h>\n",
                *support_for("".join(code)),
                *(_constant(name, weight.array) for name, weight in weights if name in used),
                *code,
            ]
        )

    def _address(self, place: Place, kind: str) -> str:
        if (place, kind) in self.buffers:
            return f"buffer{list(self.buffers).index((place, kind))}"
        return self.arrays[place.index]

    def _call(self, step: Step, functions: dict[str, str]) -> str:
        """The statement that runs a step. Its function joins `functions` unless it is there."""
        places = self.layout.places
        writer = StepWriter(places, self.size)
        body = _block(portable(writer.body(step)))
        written = {places.get(node) for node in step.nodes}
        lengths = [name for name in self.interface.lengths if re.search(rf"\b{name}\b", body)]
        parameters, arguments = [f"int64_t {name}" for name in lengths], list(lengths)
        for place, (name, kind) in writer.pointers.items():
            parameters.append(f"{'const ' * (place not in written)}{kind} *restrict {name}")
            arguments.append(self._address(place, kind))
        name = functions.setdefault(f"({', '.join(parameters)}){body}", f"fl_step{len(functions)}")
        return f"{name}({', '.join(arguments)});"

    def _refusal(self, condition: str, status: Status) -> str:
        return f"if ({condition}) return {self.interface.macro(status.name)};"

    def _argument_checks(self) -> list[str]:
        plan, interface = self.plan, self.interface
        wrong = [f"{name} < 1 || {name} > {LONGEST_AXIS}" for name in interface.lengths]
        for op in plan.ops:
            derived = [size for x in op.outputs for size in x.sizes if isinstance(size, Dim)]
            wrong += [f"{text} < 1" for text in map(self.size, derived) if not text.isalnum()]
            pairs = [tuple(map(self.size, pair)) for pair in op.equal_sizes]
            wrong += [f"{left} != {right}" for left, right in pairs if left != right]
        lines = [self._refusal(text, Status.BAD_LENGTH) for text in dict.fromkeys(wrong)]
        small = f"!workspace || workspace_bytes < (uint64_t){interface.workspace_macro()}"
        lines.append(self._refusal(small, Status.SMALL_WORKSPACE))
        names = dict(zip(plan.feeds, interface.inputs, strict=True))
        for feed, name in names.items():
            if is_float(feed.dtype):
                call = f"fl_finite_{C_TYPES[feed.dtype]}({name}, {self.size(product(feed.sizes))})"
                lines.append(self._refusal(f"!{call}", Status.NOT_FINITE))
        for check in plan.feed_checks:
            lines += self._index_check(check, names[check.values])
        for feed, name in names.items():
            if feed.name == MASK and self.mask_parts:
                lines += self._mask_check(name, self.size(feed.sizes[0]))
        return lines

    def _mask_check(self, array: str, rows: str) -> list[str]:
        """Only zeros and ones, of any type, with a one in each part of each row."""
        parts, count = ", ".join(map(str, self.mask_parts)), len(self.mask_parts)
        return [
            f"static const int64_t mask_parts[] = {{{parts}}};",
            f"for (int64_t part = 0, at = 0; part < {rows} * {count}; part++) {{",
            "  int allowed = 0;",
            f"  for (int64_t i = 0; i < mask_parts[part % {count}]; i++, at++) {{",
            f"    {self._refusal(f'{array}[at] != 0 && {array}[at] != 1', Status.BAD_MASK)}",
            f"    allowed |= {array}[at] == 1;",
            "  }",
            f"  {self._refusal('!allowed', Status.BAD_MASK)}",
            "}",
        ]

    def _index_check(self, check: IndexCheck, array: str) -> list[str]:
        return [
            f"for (int64_t i = 0; i < {self.size(product(check.values.sizes))}; i++) {{",
            f"  const int64_t at = {array}[i];",
            f"  {self._refusal(f'at < 0 || at >= {self.size(check.bound)}', Status.BAD_INDEX)}",
            "}",
        ]

    def _buffer_addresses(self) -> list[str]:
        lines, end = [], "workspace"
        for (place, kind), size in self.buffers.items():
            name = self._address(place, kind)
            lines.append(f"{kind} *const {name} = fl_aligned({end});")
            end = f"(char *){name} + {self.size(size)}"
        return lines


def _block(lines: list[str]) -> str:
    return " {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _constant(name: str, array: np.ndarray) -> str:
    dtype, values = array.dtype.name, array.ravel().tolist()
    if dtype == "float32" and np.isfinite(array).all():
        # Nine digits tell any two float32 values apart.
        items = [f"{value:.8e}f" for value in values]
    else:
        items = [literal(value, dtype) for value in values]
    starts = range(0, len(items), _VALUES_PER_LINE)
    rows = "".join(f"  {', '.join(items[at : at + _VALUES_PER_LINE])},\n" for at in starts)
    return f"static const {C_TYPES[dtype]} {name}[{len(items)}] = {{\n{rows}}};\n"
