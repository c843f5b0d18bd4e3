"""Matrix products and attention."""

from collections.abc import Sequence
from typing import Any

from tilewright._core import Unsupported
from tilewright._torch.call import Call, Table
from tilewright._torch.operators.arithmetic import scaled
from tilewright._torch.terms import Number, Term, is_constant, product

table = Table()


@table("matmul mm bmm mv dot _int_mm")
def matmul(call: Call, a: Term, b: Term) -> Term:
    return a.cast(call.dtype) @ b.cast(call.dtype)


@table("linear")
def linear(call: Call, x: Term, weights: Term, bias: Term | None) -> Term:
    y = matmul(call, x, weights.move(0, -1))
    return y if bias is None else y + bias.cast(y.dtype)


def _added(y: Term, bias: Term, beta: Number, alpha: Number) -> Term:
    """With a `beta` of 0, even a NaN in the bias is left out."""
    y = scaled(y, alpha)
    return y if is_constant(beta, 0) else y + scaled(bias.cast(y.dtype), beta)


@table("addmm addmv baddbmm")
def add_product(call: Call, bias: Term, a: Term, b: Term, beta: Number, alpha: Number) -> Term:
    return _added(matmul(call, a, b), bias, beta, alpha)


@table("addbmm")
def add_products(_: Call, bias: Term, a: Term, b: Term, beta: Number, alpha: Number) -> Term:
    return _added(a.onnx("Einsum", b, equation="bik,bkj->ij"), bias, beta, alpha)


@table("einsum")
def einsum(call: Call, equation: str, operands: Sequence[Term], _path: Any) -> Term:
    first, *others = call.promoted(*operands)
    left, arrow, result = equation.partition("->")
    if not arrow or "..." not in left or "..." in result:
        return first.onnx("Einsum", *others, equation=equation)
    # PyTorch sums over an ellipsis that the result lacks.
    y = first.onnx("Einsum", *others, equation=f"{left}->...{result}")
    summed = range(y.rank - call.example.dim())
    return y.reduce("sum", summed).squeeze(*summed)


table("_linalg_det")(lambda _, x: [x.onnx("Det")])


@table("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None,
    dropout: Number,
    causal: bool,
    scale: Number | None,
    shares_heads: bool,
) -> Term:
    if not is_constant(dropout, 0):
        raise Unsupported("dropout is for training; call the module's `eval()`")
    composer = call.composer
    rank = call.example.dim()
    if scale is not None and not isinstance(scale, int | float):
        query, scale = query * scale, 1
    operands = [x.cast(call.dtype) for x in (query, key, value)] + ([] if mask is None else [mask])
    operands = [x.reshape([*[1] * (max(rank, 4) - x.rank), *x.shape]) for x in operands]
    items = composer.broadcast(*(x.shape[:-3] for x in operands))
    key_heads = composer.broadcast(*(x.shape[-3:-2] for x in operands[1:3]))
    heads: Sequence[Any] = operands[0].shape[-3:-2]
    heads = heads if shares_heads else composer.broadcast(heads, key_heads)

    def batched(x: Term, *shape: Any) -> Term:
        """With one axis for all the items."""
        return x.expand([*items, *shape]).reshape([product(items), *shape])

    inputs = [
        batched(x, *count, *x.shape[-2:])
        for x, count in zip(operands, (heads, key_heads, key_heads), strict=False)
    ]
    if mask is not None:
        shape = [*operands[3].shape[-3:-1], key.shape[-2]]
        is_plain = len(items) == 1
        mask = operands[3]
        inputs.append(mask.expand([mask.shape[0], *shape]) if is_plain else batched(mask, *shape))
    y = inputs[0].onnx(
        "Attention", *inputs[1:], is_causal=causal, scale=None if scale is None else float(scale)
    )
    return y.reshape([*items, *y.shape[1:]][-rank:])


@table("_scaled_dot_product_flash_attention_for_cpu")
def attention_on_cpu(call: Call, query: Term, key: Term, value: Term, *how: Any) -> list[Term]:
    dropout, causal, mask, scale = how
    return [attention(call, query, key, value, mask, dropout, causal, scale, True)]
