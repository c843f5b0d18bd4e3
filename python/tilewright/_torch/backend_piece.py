"""One part of a graph as a library, and the function that stands in for that part."""

import functools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

import tilewright as tw
from tilewright._torch import private
from tilewright._torch.backend_partition import Part, tensors_in
from tilewright._torch.backend_tensors import Call, Order, bind, memory_order
from tilewright._torch.importer import import_graph

log = logging.getLogger("tilewright")

# A part with fewer elements than this in all its tensors does not repay calling on other threads.
SMALL_PART = 1 << 15

Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


@dataclass(frozen=True)
class Build:
    """The part as compiled with some of its arguments folded. These are all known by position."""

    call: Call | None
    inputs: list[int]
    folded: list[int]
    stamps: list[Any]  # Of the folded arguments, as they were.


class Piece:
    def __init__(
        self, part: Part, frozen: Mapping[fx.Node, torch.Tensor], options: Mapping[str, Any]
    ) -> None:
        self._module, self._options = part.module, options
        self._inputs = part.module.graph.find_nodes(op="placeholder")
        self._results = [node.meta["val"] for node in part.module.graph.output_node().args[0]]
        self._device = self._results[0].device
        self._sizes = [
            i for i, node in enumerate(self._inputs) if isinstance(node.meta["val"], torch.SymInt)
        ]
        self._layouts = functools.lru_cache(256)(self._find_layouts)
        self._changes: Counter[int] = Counter()
        self._has_warned = False
        self._build = self._compile(
            {i: frozen[source] for i, source in enumerate(part.sources) if source in frozen}
        )

    def run(self, *arguments: Any) -> Sequence[torch.Tensor]:
        build = self._build
        if build.folded and private.stamps([arguments[i] for i in build.folded]) != build.stamps:
            build = self._build = self._fold_again(build, arguments)
        if build.call is not None:
            sizes = tuple(arguments[i] for i in self._sizes)
            results = [
                torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
                for shape, strides, dtype in self._layouts(sizes)
            ]
            given = list(arguments)
            for i in self._sizes:
                given[i] = torch.scalar_tensor(given[i], dtype=torch.int64, device="cpu")
            try:
                build.call([given[i] for i in build.inputs], results)
            except tw.Error as error:
                refusal = str(error)
            else:
                return results
            # The part changes nothing, so it can be repeated. A bad index raises PyTorch's error.
            results = list(self._module.forward(*arguments))
            if not self._has_warned:
                self._has_warned = True
                log.warning("Tilewright ran %s in PyTorch: %s", self._describe(), refusal)
            return results
        return self._module.forward(*arguments)  # type: ignore[no-any-return]

    def _find_layouts(self, sizes: tuple[int, ...]) -> list[Layout]:
        symbols = [private.expression(self._inputs[i].meta["val"]) for i in self._sizes]
        values = dict(zip(symbols, sizes, strict=True))

        def evaluate(numbers: Sequence[Any]) -> tuple[int, ...]:
            return tuple(
                n if isinstance(n, int) else int(private.expression(n).subs(values))
                for n in numbers
            )

        return [(evaluate(x.shape), evaluate(x.stride()), x.dtype) for x in self._results]

    def _fold_again(self, build: Build, arguments: Sequence[Any]) -> Build:
        """A weight that changes a second time is read in each call from then on."""
        stamps = private.stamps([arguments[i] for i in build.folded])
        pairs = zip(build.folded, build.stamps, stamps, strict=True)
        self._changes.update(i for i, before, now in pairs if before != now)
        log.info("Tilewright compiles %s again, since frozen weights changed", self._describe())
        return self._compile({i: arguments[i] for i in build.folded if self._changes[i] < 2})

    def _compile(self, weights: Mapping[int, torch.Tensor]) -> Build:
        stamps = private.stamps(list(weights.values()))
        constants = {self._inputs[i].name: tensor for i, tensor in weights.items()}
        names = [node.name for node in self._inputs]
        try:
            module, input_orders, output_orders = in_memory_order(self._module, constants)
            with private.real_tensors():
                graph = import_graph(module, names, constants)
            target = "cuda" if self._device.type == "cuda" else "host"
            model = tw.compile(graph, target=target, threads=self._threads(), **self._options)
            used = [port.name for port in model.inputs]
            call = bind(model, self._device, [input_orders[name] for name in used], output_orders)
        except Exception as error:
            log.debug("The traceback:", exc_info=True)
            log.warning("Tilewright runs %s in PyTorch: %s", self._describe(), error)
            return Build(None, [], [], [])
        log.info("Tilewright compiled %s to %d kernels", self._describe(), len(model.kernels))
        positions = {name: i for i, name in enumerate(names)}
        return Build(call, [positions[name] for name in used], list(weights), stamps)

    def _threads(self) -> int:
        """Dynamo guards PyTorch's number, and asks for the graph again when that changes."""
        tensors = tensors_in([node.meta.get("val") for node in self._module.graph.nodes])
        is_small = not self._sizes and sum(tensor.numel() for tensor in tensors) < SMALL_PART
        return 1 if is_small else int(torch.get_num_threads())

    def _describe(self) -> str:
        calls = [node for node in self._module.graph.nodes if node.op == "call_function"]
        if len(calls) == 1:
            return str(calls[0].target)
        return f"the {len(calls)} operators from {calls[0].name} to {calls[-1].name}"


def in_memory_order(
    module: fx.GraphModule, constants: Mapping[str, torch.Tensor]
) -> tuple[fx.GraphModule, dict[str, Order], list[Order]]:
    """The module over permuted inputs and outputs, and the order of each one's axes."""
    graph = fx.Graph()

    def permute(node: fx.Node, order: Order, value: torch.Tensor) -> fx.Node:
        if order == sorted(order):
            return node
        result = graph.call_function(torch.ops.aten.permute.default, (node, order))
        result.meta["val"] = value
        return result

    copies = {node: graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
    inputs: dict[str, Order] = {}
    for node, placeholder in copies.items():
        value = node.meta["val"]
        is_passed = isinstance(value, torch.Tensor) and node.name not in constants
        order = inputs[node.name] = memory_order(value) if is_passed else []
        if order != sorted(order):
            placeholder.meta["val"] = value.permute(order)
            copies[node] = permute(placeholder, sorted(order, key=order.__getitem__), value)
    results = graph.graph_copy(module.graph, copies)
    values = [node.meta["val"] for node in results]
    outputs = [memory_order(value) for value in values]
    graph.output(
        tuple(
            permute(node, order, value.permute(order))
            for node, order, value in zip(results, outputs, values, strict=True)
        )
    )
    return fx.GraphModule(module, graph), inputs, outputs
