"""Which operators PyTorch splits into others before the importer sees them: those that it lacks."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from tilewright._torch import private
from tilewright._torch.operators import CONVERTERS


def _overloads() -> list[Any]:
    """Those with a converter that this version of PyTorch has."""
    found = []
    for name in CONVERTERS:
        namespace, packet, overload = [*name.split("."), "default"][:3]
        if namespace == "aten":
            found.append(getattr(getattr(torch.ops.aten, packet, None), overload, None))
    return [op for op in found if op is not None]


_CONVERTED = frozenset(_overloads())

# The composites, such as `linear` and attention, which tracing splits unless it is told not to.
_COMPOSITES = frozenset(filter(private.can_stay_whole, _CONVERTED))

# When these view or change an operand, which their schemas deny. Only their parts show it.
_IS_IMPURE: dict[Any, Callable[..., bool]] = {
    torch.ops.aten.einsum.default: lambda _equation, operands, **_: len(operands) == 1,
    torch.ops.aten.instance_norm.default: (
        lambda _x, _weight, _bias, mean, _variance, by_input, *_: by_input and mean is not None
    ),
}


def kept_whole(autocast_devices: Iterable[str]) -> dict[Any, Callable[..., Any]]:
    """A rule for each composite, which gives `NotImplemented` where it stays whole.

    Autocast would miss the parts of one that it has no rule for, such as the products of `einsum`.
    """
    devices = list(autocast_devices)
    return {
        op: _rule(op)
        for op in _COMPOSITES
        if all(private.has_autocast_rule(op, device) for device in devices)
    }


def _rule(op: Any) -> Callable[..., Any]:
    split, is_impure = private.definition(op), _IS_IMPURE.get(op)

    def rule(*args: Any, **kwargs: Any) -> Any:
        must_split = is_impure is not None and is_impure(*args, **kwargs)
        return split(*args, **kwargs) if must_split else NotImplemented

    return rule


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's default table, without the operators that have a converter."""
    table = torch.export.default_decompositions()
    return {op: function for op, function in table.items() if op not in _CONVERTED}
