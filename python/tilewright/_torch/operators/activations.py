"""Activations and softmaxes."""

from tilewright._torch.call import Call, Table
from tilewright._torch.operators.arithmetic import scaled
from tilewright._torch.terms import Number, Term, fixed, is_constant, where

table = Table()

table("gelu")(lambda _, x, approximate: x.onnx("Gelu", approximate=approximate))
table("silu")(lambda _, x: x * x.map("sigmoid"))
table("mish")(lambda _, x: x.onnx("Mish"))
table("hardswish")(lambda _, x: x.onnx("HardSwish"))
table("hardsigmoid")(lambda _, x: x.onnx("HardSigmoid", alpha=1 / 6, beta=0.5))
table("leaky_relu _prelu_kernel")(lambda _, x, slope: x.onnx("PRelu", x.like(slope)))
table("celu")(lambda _, x, alpha: x.onnx("Celu", alpha=float(fixed(alpha, "alpha"))))


@table("elu")
def elu(_: Call, x: Term, alpha: Number, scale: Number, input_scale: Number) -> Term:
    if is_constant(input_scale, 1) and isinstance(alpha, int | float):
        return scaled(x.onnx("Elu", alpha=float(alpha)), scale)
    return where(x > 0, x, (x * input_scale).map("expm1") * alpha) * scale


@table("softplus")
def softplus(_: Call, x: Term, beta: Number, threshold: Number) -> Term:
    steep = scaled(x, beta)
    return where(steep > threshold, x, steep.onnx("Softplus") / beta)


@table("_softmax")
def softmax(call: Call, x: Term, axis: int, _half_to_float: bool) -> Term:
    return x.cast(call.dtype).with_axis().onnx("Softmax", axis=axis)


@table("_log_softmax")
def log_softmax(call: Call, x: Term, axis: int, _half_to_float: bool) -> Term:
    return x.cast(call.dtype).with_axis().onnx("LogSoftmax", axis=axis)


@table("_safe_softmax")
def softmax_or_zeros(call: Call, x: Term, axis: int, _dtype: object) -> Term:
    x = x.round_to(call.dtype).with_axis()
    return x.apply("softmax_or_zeros", axis=x.axis(axis))
