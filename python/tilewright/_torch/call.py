"""What an operator's converter sees of its node."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tilewright._torch.symbols import Symbols
from tilewright._torch.terms import Composer, Operand, Size, Term

# It takes a `Call`, then all the arguments of the operator's schema in order. Tensors are terms,
# and symbolic numbers are formulas. Its results are cast to the types that PyTorch gives them.
Converter = Callable[..., Any]
_Function = TypeVar("_Function", bound=Converter)


@dataclass
class Call:
    composer: Composer
    symbols: Symbols
    node: torch.fx.Node
    values: Mapping[torch.fx.Node, Any]  # Of the nodes before it.

    @property
    def example(self) -> Any:
        """The first result as it was traced."""
        example = self.node.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result, or of its parts if it is complex."""
        return self.example.dtype.to_real()

    def size(self, axis: int, computed: Size) -> Size:
        """A size of the first result. PyTorch's formula may be plainer, as it knows the bounds."""
        traced: Size | None = self.symbols.find(self.example.shape[axis])
        if traced is None:
            return computed
        message = "a size is {}, but the model was traced for one of {}"
        self.composer.require(computed == traced, message, computed, traced)
        return traced

    def wants(self, position: int) -> bool:
        """Whether one of several results is used."""
        return any(user.args[1:] == (position,) and user.users for user in self.node.users)

    def promoted(self, *operands: Operand) -> list[Term]:
        """In the type of the result, with bytes for booleans."""
        return [self.composer.term(operand, self.dtype).numeric() for operand in operands]


class Table(dict[str, Converter]):
    """Converters by the names of overloads, such as "aten.add.Tensor"."""

    def __init__(self, namespace: str = "aten") -> None:
        self.namespace = namespace

    def __call__(self, names: str) -> Callable[[_Function], _Function]:
        """Enters a converter under names such as "add.Tensor" or "relu", with spaces between."""

        def enter(converter: _Function) -> _Function:
            for name in names.split():
                self[f"{self.namespace}.{name.removesuffix('.default')}"] = converter
            return converter

        return enter
