"""The converters, with a table for each family of operators."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._operators import registered
from tilewright._torch import private
from tilewright._torch.call import Call, Converter
from tilewright._torch.formulas import FUNCTIONS
from tilewright._torch.operators import (
    activations,
    arithmetic,
    complex_numbers,
    control,
    creation,
    indexing,
    matrices,
    movement,
    normalization,
    random_numbers,
    recurrent,
    reductions,
    sampling,
    scalars,
    sorting,
    strides,
    transformer,
    vision,
    windows,
)
from tilewright._torch.terms import Complex, Term, handles

_FAMILIES = (
    *(activations, arithmetic, control, creation, indexing, matrices, movement, normalization),
    *(random_numbers, recurrent, reductions, sampling, scalars, sorting, strides, transformer),
    *(vision, windows),
)

CONVERTERS: dict[str, Converter] = complex_numbers.table | {
    name: converter for family in _FAMILIES for name, converter in family.table.items()
}


def operator_name(target: Any) -> str:
    """Such as "aten.add.Tensor", "aten.relu" or "higher_order.cond"."""
    if private.is_higher_order(target):
        return f"higher_order.{target.name()}"
    if private.is_overload(target):
        return str(target).removesuffix(".default")
    return str(getattr(target, "__name__", target))


def is_random(node: torch.fx.Node) -> bool:
    return operator_name(node.target) in random_numbers.table


def find_converter(node: torch.fx.Node, arguments: Sequence[Any]) -> Converter:
    name = operator_name(node.target)
    if node.op != "call_function":
        raise Unsupported("it is no ATen operator")
    if private.is_overload(node.target):
        if (own := registered.get(".".join(name.split(".")[:2]))) is not None:
            return functools.partial(_apply_registered, own)
        if name not in CONVERTERS and torch.Tag.view_copy in node.target.tags:
            name = name.replace("_copy", "")
    elif name in FUNCTIONS and not any(isinstance(x, Term | Complex) for x in arguments):
        return lambda _, *operands: FUNCTIONS[name](*operands)
    elif name == "sym_sum":
        return lambda _, *terms: functools.reduce(FUNCTIONS["add"], private.leaves(terms))
    if name not in CONVERTERS:
        is_custom = private.is_overload(node.target) and node.target.namespace != "aten"
        raise Unsupported("there is no converter" + is_custom * "; add one with `tw.register_op`")
    examples = private.leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in examples):
        return complex_numbers.find_converter(name, CONVERTERS[name])
    return CONVERTERS[name]


def _apply_registered(op: Any, call: Call, *arguments: Any) -> Any:
    """An operator of the user's takes the tensors by position, and the rest by keyword."""
    named = dict(zip(private.parameters(call.node.target), arguments, strict=True))
    tensors = [x for x in private.leaves(arguments) if isinstance(x, Term)]
    attrs = {
        name: value
        for name, value in named.items()
        if not any(isinstance(x, Term) for x in private.leaves(value))
    }
    results = call.composer.terms(call.composer.core.apply(op, handles(tensors), attrs))
    return results if isinstance(call.node.meta["val"], list | tuple) else results[0]
