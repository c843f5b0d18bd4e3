"""Operators as functions of a graph's values, and the user's own among them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from tilewright import _core

Definition = TypeVar("Definition", bound=Callable[..., Any])
LayoutRule = Callable[[dict[str, Any], str, str], Mapping[str, Any] | None]

BUILT_IN = _core.built_in_ops()
registered: dict[str, _core.Op] = {}
# A TFLite kernel reads only the options that it knows, so converters store others beside them.
_for_tflite: dict[str, _core.Op] = {}


@overload
def register_op(
    name: str, compute: Definition, *, layout: LayoutRule | None = None
) -> Definition: ...
@overload
def register_op(
    name: str, *, layout: LayoutRule | None = None
) -> Callable[[Definition], Definition]: ...
def register_op(
    name: str, compute: Callable[..., Any] | None = None, *, layout: LayoutRule | None = None
) -> Any:
    """Adds an operator, or replaces one that was added under that name. Also a decorator.

    `compute` takes a `te.Tensor` for each input, and the attributes by keyword. It returns a tensor
    expression, or several. The operator serves the ONNX nodes of the type `name`, which is "Type"
    or "domain.Type", and the custom TFLite operators of that name. It is `tw.ops.Type`.

    `layout(attrs, old, new)` lets it work in the layout of its neighbours, such as "NHWC". It
    returns the attributes for operands in the new layout, or None to keep the old one.
    """
    if compute is None:
        return lambda function: register_op(name, function, layout=layout)
    if not callable(compute) or not (layout is None or callable(layout)):
        raise _core.InvalidInput("`compute` and `layout` must be functions")
    rule = layout and _with_defaults(layout, compute)
    _for_tflite[name] = _core.Op(name, lenient(compute), rule)
    registered[name] = _core.Op(name, compute, rule)
    return compute


def lenient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Leaves out the attributes that the function has no parameter for."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # A native function has no signature.
        return function
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function
    return lambda *operands, **attrs: function(
        *operands, **{name: value for name, value in attrs.items() if name in parameters}
    )


def _with_defaults(rule: LayoutRule, compute: Callable[..., Any]) -> LayoutRule:
    """An axis that a node leaves at its default has to move too."""
    parameters = inspect.signature(compute).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def complete_rule(attrs: dict[str, Any], old: str, new: str) -> Mapping[str, Any] | None:
        changed = rule(defaults | attrs, old, new)
        return None if changed is None else attrs | dict(changed)

    return complete_rule


def offer_registered(options: _core.Options) -> None:
    for name, op in list(registered.items()):
        op.offer_as(name, options)
        _for_tflite[name].offer_as(f"tflite.{name}", options)


def by_short_name() -> dict[str, _core.Op]:
    return {name.rpartition(".")[2]: op for name, op in registered.items()} | BUILT_IN


def apply(name: str, op: _core.Op, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = operands[0]
    values = [operand for operand in operands if isinstance(operand, _core.Value)]
    if not values:
        raise _core.InvalidInput(f"{name} needs an operand that is a value of a graph")
    # A number takes the type of the data, and not that of a condition.
    dtype = next((value.dtype for value in values if value.dtype != bool), values[0].dtype)
    graph = values[0].graph
    results = op.apply(graph, [_as_value(graph, operand, dtype) for operand in operands], attrs)
    return results[0] if len(results) == 1 else tuple(results)


def _as_value(graph: _core.Graph, operand: Any, dtype: np.dtype[Any]) -> _core.Value:
    if isinstance(operand, _core.Value):
        return operand
    if isinstance(operand, list | tuple):
        raise _core.InvalidInput(
            f"an operand must be a value, an array or a number, not {type(operand).__name__}; "
            "attributes are given by keyword"
        )
    if isinstance(operand, np.generic) or not isinstance(operand, int | float):
        return graph.constant(operand)
    with np.errstate(all="ignore"):
        number = np.asarray(operand).astype(dtype)
    if dtype.kind in "biu" and number.item() != operand:
        raise _core.InvalidModel(f"the number {operand} is not a value of {dtype}")
    return graph.constant(number)
