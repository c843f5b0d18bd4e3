"""What PyTorch's symbolic numbers stand for in the graph."""

import functools
from typing import Any

import torch

from tilewright._core import Unsupported
from tilewright._torch import private
from tilewright._torch.formulas import FUNCTIONS
from tilewright._torch.terms import Number

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Symbols:
    """The values of sympy's expressions. Each method also takes a `SymInt` and its like."""

    def __init__(self, outer: "Symbols | None" = None) -> None:
        self.known: dict[Any, Number] = dict(outer.known) if outer else {}

    def learn(self, number: Any, value: Number) -> None:
        if isinstance(number, SYMBOLIC):
            self.known.setdefault(private.expression(number), value)

    def find(self, number: Any) -> Any:
        """None if it depends on something unknown."""
        try:
            return self.value(number)
        except Unsupported:
            return None

    def value(self, number: Any) -> Any:
        if isinstance(number, int | float):
            return number
        expr = private.expression(number) if isinstance(number, SYMBOLIC) else number
        if expr in self.known:
            return self.known[expr]
        kind = type(expr).__name__
        if kind in ("BooleanTrue", "BooleanFalse"):
            return bool(expr)
        if expr.is_Number:
            return int(expr) if expr.is_Integer else float(expr)
        if kind not in FUNCTIONS:
            raise Unsupported(f"no input gives the size {expr}")
        operands = [self.value(operand) for operand in expr.args]
        if len(operands) > 2:
            return functools.reduce(FUNCTIONS[kind], operands)
        return FUNCTIONS[kind](*operands)
