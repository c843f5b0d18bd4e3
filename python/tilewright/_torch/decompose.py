"""Which operators PyTorch splits into others before the importer sees them: those that it lacks."""

from collections.abc import Callable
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
KEPT_WHOLE = frozenset(filter(private.can_stay_whole, _CONVERTED))


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's default table, without the operators that have a converter."""
    table = torch.export.default_decompositions()
    return {op: function for op, function in table.items() if op not in _CONVERTED}
