"""Divides a functional ATen graph between Tilewright and PyTorch.

Views and arithmetic on sizes cost nothing, so they belong to neither side: each side repeats those
that it needs. A view of a weight is then never stored, and results that share memory in PyTorch
still do.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from tilewright._torch import private
from tilewright._torch.backend_tensors import is_dense, why_not_passed
from tilewright._torch.importer import why_unsupported
from tilewright._torch.symbols import SYMBOLIC

NUMBERS = (*SYMBOLIC, int, float)
ASSIGNMENTS = (
    torch.ops.aten.slice_scatter.default,
    torch.ops.aten.select_scatter.default,
    torch.ops.aten.diagonal_scatter.default,
)


@dataclass(frozen=True)
class Part:
    """Nodes for one library, as a module that gives a tuple."""

    module: fx.GraphModule
    sources: list[fx.Node]  # Those of the whole graph that its placeholders stand for.


def partition(
    module: fx.GraphModule, compile_part: Callable[[Part], Callable[..., Any]]
) -> tuple[fx.GraphModule, list[tuple[fx.Node, str]]]:
    """The module with a call in place of each part, and why each other node stays in PyTorch."""
    sides = Sides(module.graph)
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for step in sides.steps:
        if isinstance(step, fx.Node):
            copy(step)
        elif results := [node for node in step if node in sides.shared]:
            part = extract(module, sides, step, results)
            call = graph.call_function(compile_part(part), tuple(map(copy, part.sources)))
            for index, result in enumerate(results):
                copies[result] = graph.call_function(operator.getitem, (call, index))
    return fx.GraphModule(module, graph), sides.refusals


class Sides:
    """The steps, each a node for PyTorch or a list of them for Tilewright.

    PyTorch's nodes keep their order, so random numbers come out as they do in eager mode.
    """

    def __init__(self, graph: fx.Graph) -> None:
        self.steps: list[fx.Node | list[fx.Node]] = []
        self.refusals: list[tuple[fx.Node, str]] = []
        self.shared: set[fx.Node] = set()  # Those that some other step reads.
        self.symbols: dict[Any, fx.Node] = {}  # The graph's input for each.
        self._free: dict[fx.Node, list[fx.Node]] = {}  # What each is made from.
        self._homes: dict[fx.Node, list[fx.Node]] = {}
        self._open: list[fx.Node] = []
        for node in graph.nodes:
            self._place(node)

    def sources(self, node: fx.Node) -> list[fx.Node]:
        """The nodes that it reads, looking through those that are free."""
        found = (self._free.get(operand, [operand]) for operand in node.all_input_nodes)
        return list(dict.fromkeys(source for sources in found for source in sources))

    def _place(self, node: fx.Node) -> None:
        value = node.meta.get("val")
        if is_given_size(node):
            self.symbols[private.expression(value)] = node
        if node.op in ("placeholder", "output"):
            self._give_to_pytorch(node)
        elif node.op == "get_attr":
            self._free[node] = []
        elif node.target is operator.getitem:
            self._follow(node, node.all_input_nodes[0])
        elif reason := self._why_refused(node):
            if tensors_in([x.meta.get("val") for x in (node, *node.all_input_nodes)]):
                self.refusals.append((node, reason))
            self._give_to_pytorch(node)
        elif isinstance(value, NUMBERS) or private.is_view(node.target):
            self._free[node] = self.sources(node)
        else:
            if self._open and device_of(self._open[0]) != device_of(node):
                self._close()
            self._add(node, self._open)

    def _follow(self, node: fx.Node, producer: fx.Node) -> None:
        if producer in self._free:
            self._free[node] = self._free[producer]
        elif producer in self._homes:
            self._add(node, self._homes[producer])
        else:
            self._give_to_pytorch(node)

    def _add(self, node: fx.Node, home: list[fx.Node]) -> None:
        self.shared.update(x for x in self.sources(node) if self._homes.get(x) is not home)
        self._homes[node] = home
        home.append(node)

    def _give_to_pytorch(self, node: fx.Node) -> None:
        sources = self.sources(node)
        if any(self._homes.get(source) is self._open for source in sources):
            self._close()
        self.shared.update(sources)
        self.steps.append(node)

    def _close(self) -> None:
        self.steps.append(self._open)
        self._open = []

    def _why_refused(self, node: fx.Node) -> str | None:
        value = node.meta.get("val")
        sources = self.sources(node)
        values = [value, *(other.meta.get("val") for other in node.all_input_nodes + sources)]
        tensors = list(tensors_in(values))
        if not isinstance(value, NUMBERS) and not tensors_in(value):
            return "it has no result"
        if reason := next(filter(None, map(why_not_passed, tensors)), None):
            return reason
        if len({tensor.device for tensor in tensors}) > 1:
            return "its tensors are on different devices"
        if not symbols_in(values) <= self.symbols.keys():
            return "it depends on a size or a number that data decides"
        if reason := why_unsupported(node):
            return reason
        for source in sources:
            if not is_given_size(source) and not isinstance(source.meta.get("val"), torch.Tensor):
                return f"its operand {source.name} is no tensor, and comes from PyTorch"
        return self._why_strides_matter(node, sources)

    def _why_strides_matter(self, node: fx.Node, sources: list[fx.Node]) -> str | None:
        # An input's place in its storage differs from call to call, and is not guarded.
        if "as_strided" in str(node.target) and any(
            isinstance(source.meta["val"], torch.Tensor) and source not in self._homes
            for source in sources
        ):
            return "it reads the storage around a tensor of PyTorch's"
        if private.is_view(node.target) or is_assigned(node):
            return None
        has_gaps = not all(map(is_dense, tensors_in(node.meta["val"])))
        return "its result has gaps in memory" if has_gaps else None


def is_given_size(node: fx.Node) -> bool:
    """Several inputs may stand for one symbol, or for a number that tracing has pinned."""
    return node.op == "placeholder" and isinstance(node.meta.get("val"), torch.SymInt)


def is_assigned(node: fx.Node) -> bool:
    """Whether it only fills parts of other tensors. It then has their strides, to no effect."""
    return all(user.target in ASSIGNMENTS and user.args[0] is not node for user in node.users)


def extract(
    module: fx.GraphModule, sides: Sides, nodes: list[fx.Node], results: list[fx.Node]
) -> Part:
    """It also takes each symbol that it uses, which no size of an input may be by itself."""
    inside = set(nodes)
    read = [source for node in nodes for source in sides.sources(node) if source not in inside]
    used = symbols_in([node.meta["val"] for node in nodes + read])
    sizes = [node for symbol, node in sides.symbols.items() if symbol in used]
    sources = list(dict.fromkeys(read + sizes))
    graph = fx.Graph()
    copies = {source: graph.placeholder(source.name) for source in sources}
    for source, placeholder in copies.items():
        placeholder.meta["val"] = source.meta["val"]

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    for node in nodes:
        copy(node)
    graph.output(tuple(copies[result] for result in results))
    return Part(fx.GraphModule(module, graph), sources)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in private.leaves(value) if isinstance(leaf, torch.Tensor)]


def symbols_in(values: list[Any]) -> set[Any]:
    """Those of numbers, and of the sizes and strides of tensors."""
    leaves = private.leaves(values)
    leaves += [number for x in tensors_in(leaves) for number in (*x.shape, *x.stride())]
    symbolic = (leaf for leaf in leaves if isinstance(leaf, SYMBOLIC))
    return {symbol for number in symbolic for symbol in private.expression(number).free_symbols}


def device_of(node: fx.Node) -> torch.device:
    return tensors_in(node.meta["val"])[0].device
