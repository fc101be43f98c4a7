"""Decides which nodes share a loop, and in what order the loops and kernels run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from fluidrl.backends.native.bands import Phase, phases
from fluidrl.backends.native.tensors import SHORT_LOOP, Node, View, dense_strides, squeezed
from fluidrl.graph.sizes import Dim, Shape

_LEAVES = ("input", "constant")
_POLYNOMIALS = ("exp", "log", "log1p", "sigmoid", "softplus")


@dataclass(eq=False)
class Step:
    """One loop nest over `shape`, or one kernel if `shape` is `None`.

    A product's second node is the sums of its right matrix's columns.
    """

    shape: Shape | None
    nodes: list[Node] = field(default_factory=list)

    def loads(self) -> Iterator[View]:
        """The views that it reads from memory."""
        own = set(self.nodes)
        for node in self.nodes:
            yield from (x for x in node.args if x.node not in own and x.node.op != "constant")


@dataclass
class Stretch:
    """Steps in order. With `rows` it is a band, and runs them on one tile after another."""

    steps: list[Step]
    rows: Dim | None = None


def loop_shape(node: Node) -> Shape | None:
    if node.op == "accumulate":
        return squeezed(node.args[0].shape)
    return squeezed(node.shape) if node.is_elementwise else None


def _is_flat(node: Node) -> bool:
    """Whether it is costly and has short rows: only in one long loop does it fill the vectors."""
    if node.op not in _POLYNOMIALS:
        return False
    *outer, last = squeezed(node.shape) or (1,)
    return bool(outer) and isinstance(last, int) and last < SHORT_LOOP and node.args[0].is_dense


def _share_a_loop(one: Node, other: Node) -> bool:
    return loop_shape(one) == loop_shape(other) and _is_flat(one) == _is_flat(other)


def _in_step(view: View, consumer: Node) -> bool:
    """Whether the consumer needs each element just as the producer's loop makes it."""
    return view.node.is_elementwise and view.is_whole and _share_a_loop(view.node, consumer)


def _live(nodes: Sequence[Node], results: Iterable[Node]) -> list[Node]:
    needed = set(results)
    for node in reversed(nodes):
        if node in needed:
            needed.update(x.node for x in node.args)
    return [node for node in nodes if node in needed and node.op not in _LEAVES]


def _consumers(nodes: Iterable[Node], results: Iterable[Node]) -> Counter[Node]:
    return Counter([*results, *(arg for node in nodes for arg in {x.node for x in node.args})])


def _fuse_into_products(nodes: Sequence[Node], results: Sequence[Node]) -> None:
    """Let the matrix kernel add the bias and apply relu while a tile is still in registers."""
    consumers = _consumers(nodes, results)
    for node in nodes:
        if node.op not in ("add", "relu"):
            continue
        view, product = node.args[0], node.args[0].node
        fusable = product.op == "matmul" and consumers[product] == 1 and view.is_whole
        if not fusable or product.attrs.get("relu") or product.dtype != "float32":
            continue
        if node.op == "add":
            bias = node.args[1]
            per_column = (0,) * (len(bias.shape) - 1) + dense_strides(product.shape)[-1:]
            is_row = bias.strides == per_column and bias.shape[-1] == product.shape[-1]
            if (
                not is_row
                or bias.node.op == "constant"
                or bias.node is product
                or product.attrs.get("bias")
            ):
                continue
        node.attrs = {**product.attrs, "bias" if node.op == "add" else "relu": True}
        node.op, node.args, node.shape = "matmul", product.args + node.args[1:], product.shape


def schedule(all_nodes: Sequence[Node], results: Sequence[Node], in_bands: bool) -> list[Stretch]:
    _fuse_into_products(_live(all_nodes, results), results)
    nodes = _live(all_nodes, results)
    parts = phases(nodes) if in_bands else [Phase(nodes)]
    consumers = _consumers(nodes, results)
    for part in parts:
        if part.rows:
            part.nodes = _with_finishes(part.nodes, consumers)
    stretches = [Stretch(_steps(part.nodes, consumers), part.rows) for part in parts]
    for band in (stretch for stretch in stretches if stretch.rows):
        band.steps = _with_column_sums(band)
    return stretches


def _with_column_sums(band: Stretch) -> list[Step]:
    """Let the product that gives a matrix's gradient give its bias's too."""
    firsts = {step: step.nodes[0] for step in band.steps if step.nodes[0].op == "matmul"}
    totals = {step: node for step, node in firsts.items() if node.args[1].shape[0] == band.rows}
    hosts = {node.args[1]: step for step, node in totals.items() if not node.attrs}
    left = dict.fromkeys(band.steps)
    for step, node in totals.items():
        if node.attrs.get("sums_columns") and node.args[1] in hosts:
            hosts.pop(node.args[1]).nodes.append(node)
            del left[step]
    return list(left)


def _with_finishes(band: Sequence[Node], consumers: Counter[Node]) -> list[Node]:
    """Let a band's products take over tanh, and the gradients of tanh and relu."""
    left = dict.fromkeys(band)
    for node in band:
        if node.op not in ("tanh", "tanh_gradient", "relu_gradient"):
            continue
        *kept, view = node.args
        product = view.node
        is_own = product in left and product.op == "matmul" and consumers[product] == 1
        is_laid_alike = view.is_whole and all(x.is_dense and x.node is not product for x in kept)
        if is_own and is_laid_alike and not {"relu", "finish"} & product.attrs.keys():
            node.attrs = {**product.attrs, "finish": node.op}
            node.op, node.args, node.shape = "matmul", (*product.args, *kept), product.shape
            del left[product]
    return list(left)


def _steps(nodes: Sequence[Node], consumers: Counter[Node]) -> list[Step]:
    # A value with one consumer is computed there, and needs no place of its own in the order.
    host: dict[Node, Node] = {}
    own = set(nodes)
    for node in reversed(nodes):
        for arg in {x.node for x in node.args} & own:
            uses = [x for x in node.args if x.node is arg]
            if consumers[arg] == 1 and all(_in_step(x, node) for x in uses):
                host[arg] = host.get(node, node)
    trees: dict[Node, list[Node]] = {node: [] for node in nodes if node not in host}
    for node in nodes:
        trees[host.get(node, node)].append(node)

    steps: list[Step] = []
    position: dict[Node, int] = {}
    for root, tree in trees.items():
        index = _loop_to_join(steps, position, tree)
        if index is None:
            index = len(steps)
            steps.append(Step(loop_shape(root)))
        steps[index].nodes += tree
        position.update(dict.fromkeys(tree, index))
    return steps


def _loop_to_join(steps: Sequence[Step], position: dict[Node, int], tree: list[Node]) -> int | None:
    """The latest loop of the same shape that shares data with the tree and is late enough."""
    shape = loop_shape(tree[-1])
    if shape is None:
        return None
    inputs = [(x, node) for node in tree for x in node.args if x.node not in tree]
    earliest = max(
        (position[x.node] + (not _in_step(x, node)) for x, node in inputs if x.node in position),
        default=0,
    )
    streamed = {x.node for x, _ in inputs if x.is_dense}
    for index in range(len(steps) - 1, earliest - 1, -1):
        step = steps[index]
        # Moving an update ahead of a product that reads the old weight would cost a copy.
        if step.nodes[0].op == "matmul":
            break
        if _share_a_loop(step.nodes[0], tree[-1]) and (
            not shape or streamed & {*step.nodes, *(x.node for x in step.loads())}
        ):
            return index
    return None
