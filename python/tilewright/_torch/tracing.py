"""From a module, or a program as it was exported, to a functional program of ATen operators."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from tilewright._core import InvalidInput, Unsupported
from tilewright._torch import private
from tilewright._torch.decompose import decompositions, kept_whole


def trace(
    source: torch.nn.Module | ExportedProgram, example_inputs: Any, dynamic_shapes: Any
) -> tuple[ExportedProgram, dict[Any, str]]:
    """Also gives the user's names for its symbols."""
    is_program = isinstance(source, ExportedProgram)
    if is_program and (example_inputs is not None or dynamic_shapes is not None):
        raise InvalidInput("an ExportedProgram takes no `example_inputs` or `dynamic_shapes`")
    if not is_program and example_inputs is None:
        raise InvalidInput("a module needs `example_inputs`: the arguments of one call, as a tuple")
    aten = torch.ops.aten
    layers = [aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input]
    with (
        torch.inference_mode(any(weights.is_inference() for weights in source.parameters())),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),  # Export would note its types, and lose its casts.
        private.traced_as(dict.fromkeys(layers, _recurrent_shapes)),
    ):
        program, named_sizes = (
            (source, [])
            if is_program
            else _export(private.original_module(source), example_inputs, dynamic_shapes)
        )
        private.unregister_inner_constants(program)
        with _refusing("torch.export cannot make the model functional"):
            functional = program.run_decompositions(decompositions() | kept_whole([]))
    for size, name in named_sizes:
        if private.is_static(size):
            raise Unsupported(
                f'the size "{name}" cannot stay open: the model needs it to be {size}'
            )
    names = {private.expression(size): name for size, name in named_sizes}
    return functional, private.dimension_names(program) | names


def _export(
    module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any
) -> tuple[ExportedProgram, list[tuple[Any, str]]]:
    """Also gives each size that the user has named, with its name."""
    is_listed = type(example_inputs) in (tuple, list)
    is_named = isinstance(example_inputs, Mapping)
    kwargs = dict(example_inputs) if is_named else {}
    args = tuple(example_inputs) if is_listed else () if is_named else (example_inputs,)
    signature = inspect.signature(module.forward)
    dims: list[tuple[Any, dict[int, Any]]] = []

    def note(example: Any, entry: Any) -> Any:
        if not isinstance(entry, dict | list | tuple):
            return Dim.DYNAMIC if isinstance(entry, str) else entry
        by_axis = dict(entry if isinstance(entry, dict) else enumerate(entry))
        dims.append((example, by_axis))
        plain = {
            axis: Dim.DYNAMIC if isinstance(dim, str) else dim for axis, dim in by_axis.items()
        }
        return plain if isinstance(entry, dict) else type(entry)(plain.values())

    with _refusing("`example_inputs` and `dynamic_shapes` do not suit the module", InvalidInput):
        if hasattr(dynamic_shapes, "dynamic_shapes"):  # It knows tensors by their identity.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(module, args, kwargs)
        # One tensor that is given twice would become one input.
        args, kwargs = private.map_leaves(_own_copy, (args, kwargs))
        signature.bind(*args, **kwargs)
        if dynamic_shapes and isinstance(dynamic_shapes, dict | list | tuple):
            dynamic_shapes = private.map_dynamic_shapes(
                note, signature, args, kwargs, dynamic_shapes
            )
        axes = {id(example): by_axis for example, by_axis in dims}
        entries = [axes.get(id(leaf), {}) for leaf in private.leaves((args, kwargs))]
        args, kwargs = private.map_leaves(lambda x: _grown(x, axes.get(id(x), {})), (args, kwargs))
    with (
        _refusing("torch.export cannot trace the module"),
        _without_caches(module),
        warnings.catch_warnings(),
    ):
        # Recurrent layers keep a list of their weights, which export takes for lost state.
        warnings.filterwarnings("ignore", r"The tensor attributes (\S+_flat_weights\S+ )+were")
        program = torch.export.export(
            module, args, kwargs, dynamic_shapes=dynamic_shapes or None, strict=False
        )
    private.drop_guard_code(program)
    given = program.graph.find_nodes(op="placeholder")[-len(entries) :] if entries else []
    return program, [
        (node.meta["val"].shape[axis], dim if isinstance(dim, str) else dim.__name__)
        for node, by_axis in zip(given, entries, strict=True)
        for axis, dim in by_axis.items()
        if isinstance(dim, str) or type(dim) is Dim
    ]


def _own_copy(example: Any) -> Any:
    if isinstance(example, np.ndarray):
        return torch.tensor(example)
    return example.detach().clone() if isinstance(example, torch.Tensor) else example


def _grown(example: Any, dims: Mapping[int, Any]) -> Any:
    """Tracing makes a constant of a size of 0 or 1, so an axis that must stay open gets 2."""
    for axis, dim in dims.items():
        is_open = isinstance(dim, str | Dim) or dim == Dim.DYNAMIC
        if is_open and example.shape[axis] < 2:
            shape = list(example.shape)
            shape[axis] = 2
            example = example.new_zeros(shape)
    return example


@contextlib.contextmanager
def _refusing(problem: str, kind: type[Exception] = Unsupported) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise kind(f"{problem}: {error}") from error


@contextlib.contextmanager
def _without_caches(module: torch.nn.Module) -> Iterator[None]:
    """transformers fills a cache by default, which export refuses unless it is registered."""
    cache = getattr(sys.modules.get("transformers.cache_utils"), "Cache", None)
    signature = inspect.signature(module.forward)

    def decline(_module: Any, args: Any, kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        is_asked = "use_cache" in given or given.get("past_key_values") is not None
        return None if is_asked else (args, {**kwargs, "use_cache": False})

    def drop(_module: Any, _args: Any, result: Any) -> Any:
        return private.map_leaves(lambda x: None if isinstance(x, cache or ()) else x, result)

    with contextlib.ExitStack() as hooks:
        if cache is not None:
            hooks.enter_context(module.register_forward_hook(drop))
        if (
            type(module).__module__.startswith("transformers.")
            and "use_cache" in signature.parameters
        ):
            hooks.enter_context(module.register_forward_pre_hook(decline, with_kwargs=True))
        yield


def _recurrent_shapes(x: torch.Tensor, initial: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    """PyTorch's own definitions go step by step, which would pin the length."""
    states = initial if isinstance(initial, list | tuple) else [initial]
    *_, bidirectional, batch_first = options
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    y = x.new_empty(steps, batch, width)
    return y.transpose(0, 1) if batch_first else y, *(s.new_empty(s.shape) for s in states)
