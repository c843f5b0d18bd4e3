"""Complex tensors, as far as spectrograms and rotary embeddings need them."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Converter, Table
from tilewright._torch.operators.arithmetic import angle, hypotenuse, scaled
from tilewright._torch.operators.movement import pad
from tilewright._torch.terms import Complex, Size, Term, product, stack, where

table = Table()

# These serve in place of the usual converters, where an operand or the result is complex.
_overrides = Table()

# These treat both parts alike.
_MOVES = {
    f"aten.{name}"
    for name in (
        *("alias", "cat", "clone", "detach", "expand", "flip", "index.Tensor", "index_select"),
        *("lift_fresh_copy", "mean.dim", "neg", "permute", "repeat", "roll", "select.int"),
        *("slice.Tensor", "slice_scatter", "squeeze.dim", "squeeze.dims", "sum.dim_IntList"),
        *("unsqueeze", "view", "_unsafe_view", "nan_to_num"),
    )
}


def find_converter(name: str, usual: Converter) -> Converter:
    if name in _MOVES:
        return functools.partial(_on_each_part, usual)
    if name not in table and name not in _overrides:
        raise Unsupported("it does not take complex numbers")
    return _overrides.get(name, usual)


def _parts(call: Call, x: Any) -> Complex:
    if isinstance(x, Term):
        x = Complex(x, call.composer.full(x.shape, 0, x.dtype))
    elif not isinstance(x, Complex):
        x = (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    return Complex(*call.promoted(*x))


def _on_each_part(converter: Converter, call: Call, *arguments: Any) -> Complex:
    def part(x: Any, i: int) -> Any:
        if isinstance(x, Complex) or (isinstance(x, Term) and x.dtype.is_floating_point):
            return _parts(call, x)[i]
        return [part(item, i) for item in x] if isinstance(x, list) else x

    return Complex(*(converter(call, *(part(x, i) for x in arguments)) for i in range(2)))


def _complex(call: Call, real: Term, imaginary: Term) -> Complex:
    shape = call.composer.broadcast(real.shape, imaginary.shape)
    return Complex(real.expand(shape), imaginary.expand(shape))


table("complex")(_complex)
table("polar")(lambda call, r, turn: _complex(call, r * turn.map("cos"), r * turn.map("sin")))
table("view_as_complex")(lambda _, pairs: Complex.of_pairs(pairs))
table("view_as_real")(lambda _, z: stack(z, -1))
table("_conj _conj_physical")(lambda _, z: Complex(z.real, -z.imaginary))
table("angle")(
    lambda call, x: (
        angle(*_parts(call, x)[::-1]) if isinstance(x, Complex) else _real_angle(call, x)
    )
)
_overrides("abs")(lambda _, z: hypotenuse(*z))
_overrides("sym_size.int")(lambda _, z, axis: z.real.shape[axis])
_overrides("_assert_tensor_metadata")(lambda *_: None)


def _real_angle(call: Call, x: Term) -> Term:
    (x,) = call.promoted(x)
    return where(x.not_equal(x), x, (x < 0).cast(x.dtype) * math.pi)


@_overrides("_to_copy")
def convert(call: Call, x: Any, *_: Any) -> Complex:
    if not call.example.is_complex():
        raise Unsupported("it drops the imaginary part; use `.real`")
    return _parts(call, x)


@_overrides("constant_pad_nd")
def pad_parts(call: Call, z: Complex, amounts: Sequence[Size], value: Any) -> Complex:
    return Complex(*(pad(call, x, amounts, y) for x, y in zip(z, _parts(call, value), strict=True)))


def _add(sign: int, call: Call, a: Any, b: Any, alpha: Any) -> Complex:
    pairs = zip(_parts(call, a), _parts(call, b), strict=True)
    return _complex(call, *(x + scaled(y, sign * alpha) for x, y in pairs))


_overrides("add.Tensor add.Scalar")(functools.partial(_add, 1))
_overrides("sub.Tensor sub.Scalar")(functools.partial(_add, -1))


@_overrides("mul.Tensor mul.Scalar")
def multiply(call: Call, left: Any, right: Any) -> Complex:
    (a, b), (c, d) = _parts(call, left), _parts(call, right)
    return Complex(a * c - b * d, a * d + b * c)


@_overrides("div.Tensor div.Scalar")
def divide(call: Call, left: Any, right: Any) -> Complex:
    c, d = _parts(call, right)
    size = hypotenuse(c, d)
    return Complex(*(part / size for part in multiply(call, left, Complex(c / size, -d / size))))


def _normalized(y: Term, sizes: Sequence[Size], normalization: int, inverse: bool) -> Term:
    """It counts halves of a division by the size. ONNX's inverse has made a whole one."""
    halves = normalization - 2 * inverse
    if halves == 0:
        return y
    factor = y.like(product(sizes))
    factor = factor.map("sqrt") if halves % 2 else factor
    return y / factor if halves > 0 else y * factor


def _transform(pairs: Term, axes: Sequence[int], inverse: bool) -> Term:
    for axis in axes:
        pairs = pairs.onnx("DFT", None, axis, inverse=inverse)
    return pairs


@table("_fft_r2c")
def from_real(_: Call, x: Term, axes: Sequence[int], normalization: int, half: bool) -> Complex:
    y = _transform(x.unsqueeze(-1).onnx("DFT", None, axes[-1], onesided=half), axes[:-1], False)
    return Complex.of_pairs(_normalized(y, [x.shape[i] for i in axes], normalization, False))


@table("_fft_c2c")
def transform(
    _: Call, z: Complex, axes: Sequence[int], normalization: int, forward: bool
) -> Complex:
    y = _transform(stack(z, -1), axes, not forward)
    return Complex.of_pairs(_normalized(y, [y.shape[i] for i in axes], normalization, not forward))


@table("_fft_c2r")
def to_real(_: Call, z: Complex, axes: Sequence[int], normalization: int, length: Size) -> Term:
    y = _transform(stack(z, -1), axes[:-1], True)
    y = y.onnx("DFT", length, axes[-1], inverse=1, onesided=1).squeeze(-1)
    return _normalized(y, [y.shape[i] for i in axes], normalization, True)
