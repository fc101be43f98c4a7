"""Writes the C for one loop nest or one kernel call."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from string import Template

from fluidrl.backends.native.memory import Place
from fluidrl.backends.native.scalars import C_TYPES, SCALAR_RULES, literal, neutral
from fluidrl.backends.native.schedule import Step
from fluidrl.backends.native.tensors import SHORT_LOOP, Given, Node, View, dense_strides
from fluidrl.graph.sizes import Dim, Shape, Size, product

_CHOOSERS = {"float32": "fl_choose", "float64": "fl_choose_double", "int64": "fl_choose_int64"}

# Indices are judged outside the call; the tests here keep a bad one from touching memory.
_KERNELS = {
    "arange": "for (int64_t i = 0; i < $out0; i++) $out[i] = i;",
    "cumsum": """for (int64_t row = 0; row < $out0 * $out1 * $out2; row += $out1 * $out2) {
  for (int64_t i = 0; i < $out2; i++) $out[row + i] = $x[row + i];
  for (int64_t i = $out2; i < $out1 * $out2; i++)
    $out[row + i] = $out[row + i - $out2] + $x[row + i];
}""",
    "gather": """for (int64_t i = 0; i < $out0; i++) {
  const int64_t row = fl_choose_int64(($x[i] < 0) | ($x[i] >= $y0), 0, $x[i]);
  for (int64_t j = 0; j < $out1; j++) $out[i * $out1 + j] = $y[row * $out1 + j];
}""",
    "scatter": """for (int64_t i = 0; i < $out0 * $out1; i++) $out[i] = 0;
for (int64_t i = 0; i < ($out0 > 0) * $y0; i++) {
  const int64_t row = fl_choose_int64(($x[i] < 0) | ($x[i] >= $out0), 0, $x[i]);
  for (int64_t j = 0; j < $out1; j++) $out[row * $out1 + j] $assign $y[i * $out1 + j];
}""",
    # NaN first, then falling values, with ties in their old order. In a short row, counting what
    # comes before each needs no branches. A long one gets a Shell sort.
    "argsort": """for (int64_t row = 0; row < $out0 * $out1; row += $out1) {
  if ($out1 <= 128) {
    int32_t ranks[128] = {0};
    for (int32_t j = 0; j < $out1; j++) {
      const $xtype u = $x[row + j];
      for (int32_t i = 0; i < $out1; i++) {
        const $xtype v = $x[row + i];
        ranks[i] += (u > v) | ((u == v) & (j < i)) | ((u != u) & ((v == v) | (j < i)));
      }
    }
    for (int64_t i = 0; i < $out1; i++) $out[row + ranks[i]] = i;
    continue;
  }
  for (int64_t i = 0; i < $out1; i++) $out[row + i] = i;
  for (int64_t gap = $out1 / 2; gap > 0; gap = gap == 2 ? 1 : gap * 5 / 11)
    for (int64_t i = gap; i < $out1; i++)
      for (int64_t at = row + i; at - gap >= row; at -= gap) {
        const int64_t s = $out[at - gap], t = $out[at];
        const $xtype u = $x[row + s], v = $x[row + t];
        if (!(v != v ? u == u || t < s : v > u || (v == u && t < s))) break;
        $out[at - gap] = t, $out[at] = s;
      }
}""",
}


class StepWriter:
    """The body of one C function. `pointers` and `numbers` collect what it must be passed.

    In a band it is given that band's `totals`, which start afresh unless the tile `continues`.
    """

    def __init__(
        self,
        places: Mapping[Node, Place],
        size: Callable[[Size], str],
        totals: Container[Node] | None = None,
    ) -> None:
        self.places, self.size = places, size
        self._is_in_band, self._totals = totals is not None, totals or ()
        self.pointers: dict[Place, tuple[str, str]] = {}
        self.numbers: dict[Given, tuple[str, str]] = {}

    def pointer(self, node: Node, offset: Size = 0) -> str:
        entry = (f"p{len(self.pointers)}", C_TYPES[node.dtype])
        name = self.pointers.setdefault(self.places[node], entry)[0]
        return name if offset == 0 else f"({name} + {self.size(offset)})"

    def body(self, step: Step) -> list[str]:
        node = step.nodes[0]
        if step.shape is not None:
            return self._fused_loop(step)
        if node.op == "matmul":
            return self._matmul(*step.nodes)
        if node.op == "to_rows":
            return self._to_rows(node)
        return self._concat(node) if node.op == "concat" else self._from_template(node)

    def _constant(self, node: Node) -> str:
        value = node.attrs["value"]
        if isinstance(value, Given):
            return self.numbers.setdefault(value, (f"c{len(self.numbers)}", C_TYPES[node.dtype]))[0]
        return self.size(value) if isinstance(value, Dim) else literal(value, node.dtype)

    def _fused_loop(self, step: Step) -> list[str]:
        assert step.shape is not None
        totals = [node for node in step.nodes if node.op == "accumulate"]
        moves = [_moving(view.shape, view.strides) for view in step.loads()]
        moves += [_moving(node.args[0].shape, node.attrs["into"]) for node in totals]
        nest = _Nest(step.shape, moves, self.size)
        names: dict[Node | str, str] = {}
        inner: list[str] = []

        def define(key: Node | str, dtype: str, expression: str) -> str:
            if key not in names:
                names[key] = f"v{len(names)}"
                inner.append(f"const {C_TYPES[dtype]} {names[key]} = {expression};")
            return names[key]

        def value(view: View) -> str:
            if view.node in names or view.node.op == "constant":
                return names.get(view.node) or self._constant(view.node)
            index = nest.index(_moving(view.shape, view.strides))
            element = f"{self.pointer(view.node, view.offset)}[{index}]"
            return define(element, view.dtype, element)

        # Stores come last, because a new weight may replace an old one that the loop still reads.
        setup, stores, after = [], [], []
        before: list[str] = []
        sums: list[str] = []
        vectorisable = True
        for node in step.nodes:
            operands = [value(view) for view in node.args]
            if node.is_elementwise:
                name = define(node, node.dtype, _scalar(node.op, node.dtype, *operands))
                if node in self.places:
                    index = nest.index(_moving(step.shape, dense_strides(step.shape)))
                    stores.append(f"{self.pointer(node)}[{index}] = {name};")
                continue
            combine, into = node.attrs["combine"], _moving(node.args[0].shape, node.attrs["into"])
            rule, start = partial(_scalar, combine, node.dtype), neutral(combine, node.dtype)
            count, pointer = self.size(product(node.shape)), self.pointer(node)
            guard = "if (!continues) " * (node in self._totals)
            setup.append(f"{guard}for (int64_t i = 0; i < {count}; i++) {pointer}[i] = {start};")
            if node.attrs["overlaps"] and nest.is_short:
                # Clang 14 vectorises the loop around a short one, and then loses one of two terms
                # that go to the same element. An export has no pragma or flag that could stop it.
                pointer = f"((volatile {C_TYPES[node.dtype]} *){pointer})"
            target = f"{pointer}[{nest.index(into)}]"
            if into and into[-1] == 0:
                running = f"r{len(before)}"
                before.append(f"{C_TYPES[node.dtype]} {running} = {start};")
                after.append(f"{target} = {rule(target, running)};")
                sums.append(running)
                vectorisable &= combine == "add"
                target = running
            stores.append(f"{target} = {rule(target, operands[0])};")
        clause = f" reduction(+: {', '.join(sums)})" if sums else ""
        pragma = f"#pragma omp simd{clause}" if vectorisable else None
        return setup + nest.around(inner + stores, before, after, pragma)

    def _concat(self, node: Node) -> list[str]:
        lines, strides, axis = [], dense_strides(node.shape), node.attrs["axis"]
        start: Size = 0
        for part in node.args:
            source, target = _moving(part.shape, part.strides), _moving(part.shape, strides)
            nest = _Nest(_moving(part.shape, part.shape), [source, target], self.size)
            if part.node.op == "constant":
                element = self._constant(part.node)
            else:
                element = f"{self.pointer(part.node, part.offset)}[{nest.index(source)}]"
            pointer = self.pointer(node, start * strides[axis])
            lines += nest.around([f"{pointer}[{nest.index(target)}] = {element};"], [], [], None)
            start = start + part.shape[axis]
        return lines

    def _from_template(self, node: Node) -> list[str]:
        fields = {**node.attrs, "out": self.pointer(node)}
        fields.update({f"out{axis}": self.size(size) for axis, size in enumerate(node.shape)})
        for name, view in zip("xy", node.args, strict=False):
            fields[name] = self.pointer(view.node, view.offset)
            fields[f"{name}0"] = self.size(view.shape[0])
            fields[f"{name}type"] = C_TYPES[view.dtype]
        return Template(_KERNELS[node.op]).substitute(fields).splitlines()

    def _to_rows(self, node: Node) -> list[str]:
        (b,) = node.args
        sizes = zip(("k", "n", "b_row", "b_column"), (*b.shape, *b.strides), strict=True)
        listed = ", ".join(f".{name} = {self.size(size)}" for name, size in sizes)
        pointers = f".b = {self.pointer(b.node, b.offset)}, .c = {self.pointer(node)}"
        return [f"kernels->to_rows(&(Product){{{listed}, {pointers}}});"]

    def _matmul(self, node: Node, column_sums: Node | None = None) -> list[str]:
        a, b, *extra = node.args
        *batch, m, n = node.shape
        sizes = {"m": m, "n": n, "k": b.shape[-2], "c_row": n, "c_column": 1}
        sizes.update(b_row=b.strides[-2], b_column=b.strides[-1])
        pointers = {"a": a, "b": b}
        if node.attrs.get("windowed"):
            pointers.update(a_rows=extra[0], a_columns=extra[1])
        else:
            sizes.update(a_row=a.strides[-2], a_column=a.strides[-1])
        if node.attrs.get("finish", "").endswith("gradient"):
            pointers["kept"] = extra.pop()
        if node.attrs.get("bias"):
            pointers["bias"] = extra[-1]
        fields = {name: self.size(size) for name, size in sizes.items()}
        fields.update({name: self.pointer(x.node, x.offset) for name, x in pointers.items()})
        fields.update(c=self.pointer(node), relu=str(int(node.attrs.get("relu", False))))
        if node in self._totals:
            fields["adds"] = "continues"
        if column_sums is not None:
            fields["b_sums"] = self.pointer(column_sums)
        if "finish" in node.attrs:
            fields["finish"] = node.attrs["finish"].upper()
        for name, step in (("a", a.strides[0]), ("b", b.strides[0]), ("c", m * n)) if batch else ():
            fields[name] += f" + i * {self.size(step)}"
        kernel = "matmul" if node.dtype == "float32" else "matmul_double"
        listed = ", ".join(f".{name} = {text}" for name, text in fields.items())
        call = f"kernels->{kernel}(&(Product){{{listed}}});"
        line = f"for (int64_t i = 0; i < {self.size(*batch)}; i++) {call}" if batch else call
        if self._is_in_band or not isinstance(sizes["k"], Dim):
            return [line]
        # In a batch of empty sequences there are no terms, which the kernel does not take.
        empty = f"{fields['bias']}[i % {fields['n']}]" if "bias" in fields else "0"
        empty = _scalar("relu", node.dtype, empty) if node.attrs.get("relu") else empty
        count, out = self.size(product(node.shape)), self.pointer(node)
        otherwise = f"else for (int64_t i = 0; i < {count}; i++) {out}[i] = {empty};"
        return [f"if ({fields['k']}) {{ {line} }}", otherwise]


def _scalar(op: str, dtype: str, *operands: str) -> str:
    """The C for one element. It must not branch: c/choose.h says why."""
    choose = _CHOOSERS.get(dtype, "fl_choose_int32")
    return SCALAR_RULES[op].format(*operands, f="f" * (dtype == "float32"), choose=choose)


def _moving(shape: Shape, per_axis: Shape) -> Shape:
    """The entries for the axes that are longer than 1."""
    return tuple(entry for size, entry in zip(shape, per_axis, strict=True) if size != 1)


class _Nest:
    """Loops over a shape, with neighbouring axes merged where every operand allows it."""

    def __init__(self, shape: Shape, strides: Sequence[Shape], size: Callable[[Size], str]) -> None:
        self.size = size
        # The last axis of each run of merged axes, with the length of the run.
        self.loops: list[tuple[int, Size]] = []
        for axis, length in enumerate(shape):
            if axis and all(steps[axis - 1] == steps[axis] * length for steps in strides):
                length = self.loops.pop()[1] * length
            self.loops.append((axis, length))
        innermost = self.loops[-1][1] if self.loops else 1
        self.is_short = isinstance(innermost, int) and innermost < SHORT_LOOP

    def index(self, strides: Shape) -> str:
        terms = [
            f"i{axis}" if strides[axis] == 1 else f"i{axis} * {self.size(strides[axis])}"
            for axis, _ in self.loops
            if strides[axis] != 0
        ]
        return " + ".join(terms) or "0"

    def around(
        self, inner: list[str], before: list[str], after: list[str], pragma: str | None
    ) -> list[str]:
        """`before`, `after` and the pragma go with the innermost loop."""
        lines = inner
        for depth, (axis, length) in enumerate(reversed(self.loops)):
            header = f"for (int64_t i{axis} = 0; i{axis} < {self.size(length)}; i{axis}++) {{"
            lines = [header, *(f"  {line}" for line in lines), "}"]
            if depth == 0:
                hint = [pragma] if pragma and not self.is_short else []
                lines = [*before, *hint, *lines, *after]
        return lines
