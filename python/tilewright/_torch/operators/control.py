"""Branches and loops. An inner graph arrives as a function from values to a list of values."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright import te
from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.formulas import dtype_of
from tilewright._torch.terms import MAX_SIZE, Iteration, Size, Term

table = Table("higher_order")

Inner = Callable[..., list[Any]]


def _as_terms(call: Call, values: Sequence[Any]) -> list[Term]:
    """Only tensors leave an inner graph."""
    return [x if isinstance(x, Term) else call.composer.term(x, dtype_of(x)) for x in values]


def _as_traced(terms: Sequence[Term], examples: Sequence[Any]) -> list[Any]:
    pairs = zip(terms, examples, strict=True)
    return [x if isinstance(example, torch.Tensor) else x.read() for x, example in pairs]


def _truth(condition: Any) -> Size:
    number = condition.read() if isinstance(condition, Term) else condition
    return number if dtype_of(number) == torch.bool else number != 0  # type: ignore[return-value]


def _expect_pure(mutated: Sequence[Any]) -> None:
    if any(mutated):
        raise Unsupported("its body changes an operand in place")


@table("cond")
def cond(call: Call, predicate: Any, if_true: Inner, if_false: Inner, operands: Any) -> list[Any]:
    condition = _truth(predicate)
    if call.composer.proves(condition):
        return if_true(*operands)
    if not isinstance(condition, te.Expr) or call.composer.proves(~condition):
        return if_false(*operands)
    examples = call.node.meta["val"]

    def side(inner: Inner) -> Callable[[], list[Term]]:
        return lambda: _as_terms(call, [False if x is None else x for x in inner(*operands)])

    return _as_traced(call.composer.branch(condition, side(if_true), side(if_false)), examples)


@table("while_loop")
def while_loop(
    call: Call, test: Inner, body: Inner, initial: Any, others: Any, *mutated: Any
) -> list[Any]:
    _expect_pure(mutated)
    examples = call.node.meta["val"]

    def step(_: Size, carried: list[Term]) -> Iteration:
        following = body(*_as_traced(carried, examples), *others)
        return Iteration(_as_terms(call, following), (), _truth(test(*following, *others)[0]))

    count = te.select(_truth(test(*initial, *others)[0]), MAX_SIZE, 0)  # type: ignore[arg-type]
    return _as_traced(call.composer.loop(count, _as_terms(call, initial), step), examples)


@table("scan")
def scan(
    call: Call, body: Inner, initial: Any, rows: Any, others: Any, *mutated: Any
) -> list[Term]:
    _expect_pure(mutated)

    def step(index: Size, carried: list[Term]) -> Iteration:
        results = body(*carried, *(x.take(0, index) for x in rows), *others)
        return Iteration(results[: len(carried)], results[len(carried) :])

    return call.composer.loop(rows[0].shape[0], initial, step)


table("map_impl")(lambda call, body, *operands: scan(call, body, [], *operands))
table("invoke_subgraph")(lambda _, body, _name, *operands: body(*operands))
