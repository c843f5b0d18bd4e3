"""Declares a graph's inputs, and finds PyTorch's symbols among their sizes."""

from collections.abc import Mapping
from typing import Any

import torch

from tilewright import te
from tilewright._core import Unsupported
from tilewright._torch import private
from tilewright._torch.symbols import SYMBOLIC, Symbols
from tilewright._torch.terms import Composer, Size, Term


def declare_inputs(
    composer: Composer, symbols: Symbols, examples: Mapping[str, Any], size_names: Mapping[Any, str]
) -> dict[str, Any]:
    """A term or a number for each traced value, by name. `size_names` names sympy's symbols."""
    variables: dict[str, te.Expr] = {}

    def variable(name: str) -> te.Expr:
        return variables.setdefault(name, te.var(name))

    sizes = [
        (private.expression(size), f"{name}_dim{axis}")
        for name, example in examples.items()
        if isinstance(example, torch.Tensor)
        for axis, size in enumerate(example.shape)
        if not private.is_static(size)
    ]
    derived: dict[Any, te.Expr] = {}
    for expr, name in sizes:
        place: dict[Any, Any] = symbols.known if expr.is_Symbol else derived
        if expr not in place:
            place[expr] = variable(size_names.get(expr, name))

    def declared_size(size: Any) -> Size:
        expr = private.expression(size)
        return derived[expr] if expr in derived else symbols.value(size)

    values = dict(examples)
    for name, example in examples.items():
        if isinstance(example, torch.Tensor):
            expect_strided(example)
            values[name] = composer.input(name, [*map(declared_size, example.shape)], example.dtype)
        elif isinstance(example, SYMBOLIC):
            values[name] = _declare_number(composer, symbols, name, example)
    for expr, size in derived.items():
        _relate(composer, symbols, expr, size)
    return {
        name: value.reshape([*map(symbols.value, examples[name].shape)])
        if isinstance(value, Term)
        else value
        for name, value in values.items()
    }


def expect_strided(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Unsupported("sparse, nested and quantized tensors are not supported")


def _declare_number(composer: Composer, symbols: Symbols, name: str, example: Any) -> Any:
    if (known := symbols.find(example)) is not None:
        return known
    dtype = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64}.get(
        type(example), torch.bool
    )
    term = composer.input(name, [], dtype)
    is_count = dtype == torch.int64 and private.expression(example).is_nonnegative
    number = composer.core.read_count(term.handle)[0] if is_count else term.read()
    symbols.learn(example, number)
    return number


def _relate(composer: Composer, symbols: Symbols, expr: Any, size: te.Expr) -> None:
    """An input's size is a formula, such as `2 * s + 1`. It is checked, or it gives its symbol."""
    expected = symbols.find(expr)
    if expected is None:
        offset, rest = expr.as_coeff_Add()
        factor, symbol = rest.as_coeff_Mul()
        if symbol.is_Symbol and factor.is_Integer and offset.is_Integer:
            symbols.known[symbol] = (size - int(offset)) // int(factor)
            expected = symbols.value(expr)
        symbols.known[expr] = size
    if expected is not None:
        message = f"the size {size} is {{}}, but the model was traced for {expr}, which is {{}}"
        composer.require(size == expected, message, size, expected)
