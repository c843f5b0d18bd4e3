"""Every use of PyTorch's private names, which change from one release to the next."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._export.utils import _get_decomp_for_cia, _is_preservable_cia_op
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import is_fake
from torch.export.dynamic_shapes import _tree_map_with_path
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes, is_traceable_wrapper_subclass

from tilewright._core import Unsupported

# Operators


def is_overload(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_higher_order(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def is_mutating(target: Any) -> bool:
    return is_overload(target) and bool(target._schema.is_mutable)


def can_stay_whole(op: Any) -> bool:
    """Whether it is a composite that neither changes nor views its operands."""
    return bool(_is_preservable_cia_op(op)) and not op.name().startswith("aten::sym_")


def definition(composite: Any) -> Callable[..., Any]:
    return _get_decomp_for_cia(composite)  # type: ignore[no-any-return]


def has_autocast_rule(op: Any, device: str) -> bool:
    key = "AutocastCUDA" if device == "cuda" else "AutocastCPU"
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def parameters(op: Any) -> list[str]:
    return [parameter.name for parameter in op._schema.arguments]


def arguments(node: torch.fx.Node) -> tuple[Any, ...]:
    """All that the operator's schema lists, in order."""
    if not is_overload(node.target):
        return (*node.args, *node.kwargs.values())
    rest = node.target._schema.arguments[len(node.args) :]
    return (*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest))


# Tensors and sizes


def expression(number: Any) -> Any:
    """The sympy expression of a symbolic number, which this does not pin. Any other stays."""
    return number if isinstance(number, int | float) else number.node.expr


def is_static(size: Any) -> bool:
    return isinstance(size, int) or bool(size.node.expr.is_number)


def plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """The elements in main memory, with complex ones as pairs. They are copied only if need be."""
    if tensor.is_meta or is_fake(tensor):
        raise Unsupported("it has a shape but no values; load the model's weights first")
    if is_traceable_wrapper_subclass(tensor):
        raise Unsupported(f"the subclass {type(tensor).__name__} is not supported")
    with _disable_current_modes():
        plain = tensor.detach().cpu().resolve_conj().resolve_neg()
        return (torch.view_as_real(plain) if plain.is_complex() else plain).contiguous()


def _shape_environment(program: torch.export.ExportedProgram) -> Any:
    examples = [node.meta.get("val") for node in program.graph.nodes]
    numbers = [x for x in examples if isinstance(x, torch.SymInt)]
    mode = detect_fake_mode(examples)
    return numbers[0].node.shape_env if numbers else mode and mode.shape_env


def dimension_names(program: torch.export.ExportedProgram) -> dict[Any, str]:
    """What the user's `Dim`s call sympy's symbols. A saved program has forgotten that."""
    environment = _shape_environment(program)
    names = environment.source_name_to_debug_name if environment else {}
    return {
        symbol: names[source.name]
        for symbol, sources in (environment.var_to_sources.items() if names else ())
        for source in sources
        if names.get(source.name, "").isidentifier()
    }


def guards(program: torch.export.ExportedProgram) -> list[Any]:
    """What tracing has taken to hold of the sizes, as sympy's expressions."""
    environment = _shape_environment(program)
    return [environment.replace(guard.expr) for guard in environment.guards] if environment else []


def drop_guard_code(program: torch.export.ExportedProgram) -> None:
    """Just after export it only repeats `guards`, and it cannot be traced for `**kwargs`."""
    program._guards_code = []


def unregister_inner_constants(program: torch.export.ExportedProgram) -> None:
    """Export makes a buffer of a `torch.tensor` in a branch, and then cannot decompose that."""
    for inner in list(program.graph_module.modules())[1:]:
        inner.__dict__.update(inner._buffers)
        inner._buffers.clear()


# Nested arguments and results


def leaves(tree: Any) -> list[Any]:
    return list(_pytree.tree_leaves(tree))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return _pytree.tree_map(function, tree)


def leaf_paths(spec: Any) -> list[tuple[str | int, ...]]:
    """The keys, fields and positions that lead to each leaf of a `TreeSpec`."""
    if spec.is_leaf():
        return [()]
    keys = getattr(spec.context, "_fields", spec.context)  # A named tuple's is its class.
    if isinstance(keys, list) and len(keys) == 2 and isinstance(keys[0], list):
        keys = keys[0]  # A dataclass also lists the fields that are None.
    children = spec.children()
    if not isinstance(keys, list | tuple) or len(keys) != len(children):
        keys = range(len(children))
    else:
        keys = [str(key) for key in keys]
    return [
        (key, *path)
        for key, child in zip(keys, children, strict=True)
        for path in leaf_paths(child)
    ]


def map_dynamic_shapes(
    function: Callable[[Any, Any], Any],
    signature: Any,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
) -> Any:
    """Replaces the entry of each argument by `function(argument, entry)`."""
    combined: Any = signature.bind(*args, **kwargs).arguments
    if isinstance(dynamic_shapes, list | tuple):
        combined = type(dynamic_shapes)(combined.values())
    elif dynamic_shapes.keys() - combined.keys():  # It names what `**kwargs` takes.
        combined = {**signature.bind_partial(*args).arguments, **kwargs}
    return _tree_map_with_path(
        lambda _, x, entry: function(x, entry), combined, dynamic_shapes, tree_name="inputs"
    )


# Tracing


def original_module(module: torch.nn.Module) -> torch.nn.Module:
    """What `torch.compile` has wrapped."""
    return getattr(module, "_orig_mod", module)


@contextlib.contextmanager
def traced_as(rules: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Lets rules give the shapes of composite operators, whose own definitions would pin sizes."""

    def kernel(rule: Callable[..., Any], original: Callable[..., Any], *args: Any) -> Any:
        needs_values = get_proxy_mode() is not None or not is_fake(args[0])
        return (original if needs_values else rule)(*args)

    saved = {op: dict(op.py_kernels) for op in rules}
    definitions = {op: decomposition_table[op] for op in rules}
    try:
        for op, rule in rules.items():
            decomposition_table[op] = functools.partial(kernel, rule, definitions[op])
            for key, original in saved[op].items():
                op.py_kernels[key] = functools.partial(kernel, rule, original)
            op._dispatch_cache.clear()
        yield
    finally:
        decomposition_table.update(definitions)
        for op, kernels in saved.items():
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()


# The backend of `torch.compile`

EXTENSION_FILE: str = torch._C.__file__
TO_COPY = torch.ops.aten._to_copy.default


def is_view(target: Any) -> bool:
    return is_overload(target) and (target.is_view or target is torch.ops.aten._unsafe_view.default)


def example_of(number: Any) -> int:
    """Its value while tracing, which this does not pin. One that data decides is made up."""
    if isinstance(number, int):
        return number
    expr, hint = number.node.expr, number.node.hint
    return int(expr.subs(dict.fromkeys(expr.free_symbols, 8)) if hint is None else hint)


def real_tensors() -> Any:
    """A context in which operators compute, even while PyTorch is tracing."""
    return _disable_current_modes()


def is_restart(error: Exception) -> bool:
    """Whether this is how PyTorch asks Dynamo to trace again."""
    from torch._dynamo.exc import RestartAnalysis

    return isinstance(error, RestartAnalysis)


def autocast_devices(module: torch.fx.GraphModule) -> set[str]:
    """Those for which it is on around a graph of Dynamo's, or anywhere within it."""
    return {device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)} | {
        node.args[0]
        for inner in module.modules()
        if isinstance(inner, torch.fx.GraphModule)
        for node in inner.graph.find_nodes(op="call_function", target=torch.amp._enter_autocast)
        if node.args[2]
    }


def tracks_tangents() -> bool:
    """Whether forward-mode differentiation is on, which Dynamo does not guard."""
    return bool(torch.autograd.forward_ad._current_level >= 0)


def lower_for_inference(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    compiler: Callable[[torch.fx.GraphModule], Callable[..., Any]],
    decompositions: Mapping[Any, Callable[..., Any]],
    kept_whole: Mapping[Any, Callable[..., Any]],
) -> Callable[..., Any]:
    """Hands the functional ATen form of a graph of Dynamo's to `compiler`.

    The result replays mutations and rebuilds views of inputs around what that gives.
    """
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch.export.exported_program import _override_composite_implicit_decomp

    def refuse(*_: Any) -> Any:
        raise Unsupported("it needs gradients")

    lower = aot_autograd(
        fw_compiler=refuse,
        inference_compiler=lambda graph, _: make_boxed_func(compiler(graph)),
        decompositions=decompositions,
    )
    with _override_composite_implicit_decomp(kept_whole):
        return lower(module, example_inputs)  # type: ignore[no-any-return]


def frozen_inputs(module: torch.fx.GraphModule) -> dict[torch.fx.Node, torch.Tensor]:
    """Within such a `compiler`: the weights that PyTorch's freezing allows it to fold."""
    from torch._dynamo.utils import is_parameter_freezing

    if not is_parameter_freezing():
        return {}
    context = torch._guards.TracingContext.get()
    inputs = module.graph.find_nodes(op="placeholder")
    weights = zip(inputs, context.params_flat_unwrap_subclasses, strict=False)
    changed = context.fw_metadata.mutated_inp_runtime_indices
    return {
        node: weight
        for index, (node, weight) in enumerate(weights)
        if index not in changed and isinstance(weight, torch.Tensor) and not is_fake(weight)
    }


def stamps(tensors: Iterable[torch.Tensor]) -> list[tuple[int, int]]:
    """They change when a tensor does, unless it is written to behind autograd's back."""
    return [(x.data_ptr(), 0 if x.is_inference() else x._version) for x in tensors]
