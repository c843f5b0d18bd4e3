"""The one importer from ATen. It walks a functional FX graph whose nodes have `meta["val"]`."""

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tilewright._core import Error, Graph, InvalidModel, Unsupported
from tilewright._torch import origins, private
from tilewright._torch.call import Call
from tilewright._torch.formulas import dtype_of
from tilewright._torch.inputs import declare_inputs, expect_strided
from tilewright._torch.operators import find_converter, is_random
from tilewright._torch.symbols import SYMBOLIC, Symbols
from tilewright._torch.terms import Complex, Composer, Term


def import_graph(
    module: torch.fx.GraphModule,
    input_names: Sequence[str],
    constants: Mapping[str, torch.Tensor] = {},
) -> Graph:
    """`input_names` has a name for each placeholder, and `constants` uses those names.

    Constants and `get_attr` tensors are not copied, so compile the graph before they change. Other
    tensors become inputs, with their logical shapes. A symbolic number becomes a scalar input
    (int64, float64 or bool), unless the sizes of the tensors or earlier numbers give it:
    `Graph.inputs` tells. Each result that is a node becomes an output, in order, and a number a
    scalar.
    """
    importer = Importer()
    results = importer.run_model(module, importer.declare(module, input_names, constants, {}))
    nodes = private.leaves(module.graph.output_node().args)
    kept = [x for x, node in zip(results, nodes, strict=True) if isinstance(node, torch.fx.Node)]
    return importer.finish({f"output.{i}": result for i, result in enumerate(kept)})


def why_unsupported(node: torch.fx.Node) -> str | None:
    """Why a graph of this one `call_function` node should be left to PyTorch, or None.

    A `getitem` goes with its producer. Random numbers would not follow PyTorch's generator, and
    complex tensors cannot enter or leave a graph.
    """
    if node.target is operator.getitem and isinstance(node.args[0].meta.get("val"), list | tuple):
        return why_unsupported(node.args[0])
    if any(is_random(inner) for inner in _with_inner_nodes(node)):
        return "it draws random numbers"
    examples = private.leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in examples):
        return "it takes or gives complex numbers"
    return _try_alone(node)


class _Failure(Exception):
    """Carries an error out of inner graphs, with the node that it is about."""

    def __init__(self, node: torch.fx.Node, error: Error) -> None:
        self.node, self.error = node, error


class Importer:
    def __init__(self) -> None:
        self.composer = Composer()
        self.symbols = Symbols()
        self._weights: dict[object, Any] = {}

    def declare(
        self,
        module: torch.fx.GraphModule,
        names: Sequence[str],
        constants: Mapping[str, torch.Tensor],
        size_names: Mapping[Any, str],
    ) -> list[Any]:
        """The value of each placeholder."""
        nodes = dict(zip(names, module.graph.find_nodes(op="placeholder"), strict=True))
        examples = {name: x.meta.get("val") for name, x in nodes.items() if name not in constants}
        for name, example in examples.items():
            if isinstance(example, torch.Tensor) and example.is_complex():
                raise Unsupported(f'the input "{name}" is complex; pass `torch.view_as_real` of it')
        values = declare_inputs(self.composer, self.symbols, examples, size_names)
        for name, node in nodes.items():
            if name in constants:
                values[name] = self._weight(name, constants[name], node) if node.users else None
        return [values[name] for name in names]

    def run_model(self, module: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """The flat results. An error lists every node that is not supported."""
        try:
            return self._run(module, arguments, self.symbols)
        except _Failure as failure:
            if not isinstance(failure.error, Unsupported):
                message = f"{origins.describe(failure.node)}: {failure.error}"
                raise type(failure.error)(message) from None
            reasons = {failure.node: str(failure.error)}
        nodes = [inner for node in module.graph.nodes for inner in _with_inner_nodes(node)]
        for node in nodes[nodes.index(*reasons) + 1 :]:
            is_plain = node.op == "call_function" and node.target is not operator.getitem
            if is_plain and not _inner_graphs(node) and (reason := _try_alone(node)):
                reasons[node] = reason
        raise Unsupported(origins.list_missing(reasons))

    def finish(
        self, outputs: Mapping[str, Any], state: Sequence[tuple[str, str, torch.Tensor]] = ()
    ) -> Graph:
        """`state` has the names of an input and an output, and the initial value."""
        handles = {}
        for name, value in outputs.items():
            if isinstance(value, Complex):
                raise Unsupported(
                    f'the output "{name}" is complex; return its `torch.view_as_real`'
                )
            term = value if isinstance(value, Term) else self.composer.term(value, dtype_of(value))
            handles[name] = term.handle
        return self.composer.core.finish(handles, state)

    def _weight(self, name: str, tensor: torch.Tensor, node: torch.fx.Node) -> Any:
        """Tied weights are one constant."""
        try:
            expect_strided(tensor)
            place = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride())
            key = (place, tensor.dtype, tensor.is_conj(), tensor.is_neg())
            if key not in self._weights:
                self._weights[key] = self._constant(tensor)
        except Unsupported as error:
            raise Unsupported(f'the tensor "{name}": {error}') from None
        value = self._weights[key]
        if isinstance(value, Term):
            self.composer.core.name(value.handle, name)
            for size, known in zip(node.meta.get("val", tensor).shape, value.shape, strict=True):
                self.symbols.learn(size, known)
        return value

    def _constant(self, tensor: torch.Tensor) -> Any:
        plain = private.plain_tensor(tensor)
        term = self.composer.constant(plain)
        return Complex.of_pairs(term) if tensor.is_complex() else term

    def _run(
        self, module: torch.fx.GraphModule, arguments: Sequence[Any], symbols: Symbols
    ) -> list[Any]:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            with _blamed_on(node):
                if node.op == "placeholder" and symbols is not self.symbols:
                    _learn(symbols, node.meta.get("val"), values[node])
                elif node.op == "get_attr":
                    values[node] = self._attribute(node, symbols)
                elif node.op not in ("placeholder", "output"):
                    values[node] = self._convert(Call(self.composer, symbols, node, values))
        results = private.leaves(module.graph.output_node().args)
        return [values[x] if isinstance(x, torch.fx.Node) else x for x in results]

    def _attribute(self, node: torch.fx.Node, symbols: Symbols) -> Any:
        value = _fetch(node)
        if isinstance(value, torch.fx.GraphModule):
            return lambda *arguments: self._run(value, arguments, Symbols(symbols))
        if not isinstance(value, torch.Tensor):
            raise Unsupported(f"an object of the type {type(value).__name__} is no tensor")
        # A term ends with the inner graph in which it was made.
        is_outermost = symbols is self.symbols
        return self._weight(node.target, value, node) if is_outermost else self._constant(value)

    def _convert(self, call: Call) -> Any:
        node = call.node
        if node.target is operator.getitem:
            return call.values[node.args[0]][node.args[1]]
        example = node.meta.get("val")
        if _is_empty(example) and not private.is_mutating(node.target):
            return _conform(call, None, example)
        arguments = torch.fx.node.map_arg(private.arguments(node), call.values.__getitem__)
        converter = find_converter(node, arguments)
        self.composer.core.set_source(origins.name(node))
        result = converter(call, *arguments)
        if not isinstance(example, list | tuple):
            return _conform(call, result, example)
        results = [*result, *[None] * (len(example) - len(result))]
        return [
            _conform(call, results[i], item) if results[i] is not None or call.wants(i) else None
            for i, item in enumerate(example)
        ]


def _conform(call: Call, value: Any, example: Any) -> Any:
    """Gives a result the type and the fixed sizes that it had when it was traced."""
    if isinstance(example, torch.Tensor):
        expect_strided(example)
        dtype = example.dtype.to_real()
        if _is_empty(example):
            empty = call.composer.full([*map(int, example.shape)], 0, dtype)
            return Complex(empty, empty) if example.is_complex() else empty
        if value is None or isinstance(value, Complex) != example.is_complex():
            raise Unsupported("one of its results is not supported")
        if isinstance(value, Complex):
            value = Complex(*(_fit(part.cast(dtype), example.shape) for part in value))
        else:
            value = _fit(value.cast(dtype), example.shape)
    _learn(call.symbols, example, value)
    return value


def _fit(term: Term, traced: Sequence[Any]) -> Term:
    if not traced:
        return term.reshape([])
    if term.rank != len(traced):
        raise InvalidModel(f"its result has the rank {term.rank}, not {len(traced)}")
    shape = list(term.shape)
    for axis, size in enumerate(traced):
        if private.is_static(size):
            message = "a size is {}, but the model was traced for one of {}"
            term.composer.require(shape[axis] == int(size), message, shape[axis], int(size))
            shape[axis] = int(size)
    return term.reshape(shape)


def _learn(symbols: Symbols, example: Any, value: Any) -> None:
    """Notes the symbols that data decides, where they first appear."""
    if isinstance(example, SYMBOLIC):
        pairs = [(example, value)]
    elif isinstance(example, torch.Tensor) and isinstance(value, Term):
        pairs = list(zip(example.shape, value.shape, strict=True))
    else:
        return
    for number, known in pairs:
        if isinstance(number, SYMBOLIC) and private.expression(number).is_Symbol:
            symbols.learn(number, known)


def _is_empty(example: Any) -> bool:
    return (
        isinstance(example, torch.Tensor)
        and all(map(private.is_static, example.shape))
        and 0 in example.shape
    )


@contextlib.contextmanager
def _blamed_on(node: torch.fx.Node) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise _Failure(node, error) from None


def _fetch(node: torch.fx.Node) -> Any:
    return operator.attrgetter(node.target)(node.graph.owning_module)


def _inner_graphs(node: torch.fx.Node) -> list[torch.fx.GraphModule]:
    attributes = [_fetch(x) for x in node.all_input_nodes if x.op == "get_attr"]
    return [x for x in attributes if isinstance(x, torch.fx.GraphModule)]


def _with_inner_nodes(node: torch.fx.Node) -> Iterator[torch.fx.Node]:
    for module in _inner_graphs(node):
        for inner in module.graph.nodes:
            yield from _with_inner_nodes(inner)
    yield node


def _try_alone(node: torch.fx.Node) -> str | None:
    """Converts a node with inputs for its operands, and gives the error."""
    importer = Importer()
    examples = {x.name: x.meta.get("val") for x in node.all_input_nodes if x.op != "get_attr"}
    pairs = [name for name, x in examples.items() if isinstance(x, torch.Tensor) and x.is_complex()]
    examples |= {name: examples[name].real for name in pairs}
    try:
        inputs = declare_inputs(importer.composer, importer.symbols, examples, {})
        inputs |= {name: Complex(inputs[name], inputs[name]) for name in pairs}
        values = {
            x: importer._attribute(x, importer.symbols) if x.op == "get_attr" else inputs[x.name]
            for x in node.all_input_nodes
        }
        importer._convert(Call(importer.composer, importer.symbols, node, values))
    except _Failure as failure:
        return f"{origins.describe(failure.node)}: {failure.error}"
    except Error as error:
        return str(error)
    return None
