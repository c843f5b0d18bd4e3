"""Operators between tensors and Python's numbers, and the assertions that tracing leaves."""

from typing import Any

from tilewright._torch.call import Call, Table
from tilewright._torch.terms import Size, Term, product

table = Table()

table("sym_size.int")(lambda _, x, axis: x.shape[axis])
table("sym_numel")(lambda _, x: product(x.shape))
table("_local_scalar_dense")(lambda _, x: x.read())
table("_assert_tensor_metadata")(lambda *_: None)


@table("sym_stride.int sym_storage_offset sym_is_contiguous")
def as_traced(call: Call, *_: Any) -> Any:
    return call.symbols.value(call.example)


@table("_assert_scalar")
def assert_number(call: Call, condition: Size, message: str) -> None:
    call.composer.require(condition, message)


@table("_assert_async _assert_async.msg")
def assert_tensor(call: Call, x: Term, message: str = "an assertion of the model failed") -> None:
    call.composer.require(x.read() != 0, message)


@table("sym_constrain_range sym_constrain_range_for_size")
def constrain(call: Call, number: Size, low: int | None, high: int | None) -> None:
    if low is not None:
        call.composer.require(number >= low, "{} is less than {}", number, low)
    if high is not None:
        call.composer.require(number <= high, "{} is more than {}", number, high)
