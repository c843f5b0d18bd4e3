"""What the kit holds. Each case is made only when it is asked for."""

import io
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import gpus
import tilewright as tw
from onnx_models import parse, reference_session
from tilewright import te

Step = tuple[dict[str, Any], list[Any]]

# Of the largest element, by the type that products round to.
TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "float16": 5e-3, "bfloat16": 4e-2}

# The type of each one's data, and the oldest architecture that has it.
MULTIPLIERS = {
    "mma.m16n8k16.f16": ("float16", 80),
    "mma.m16n8k16.bf16": ("bfloat16", 80),
    "mma.m16n8k8.tf32": ("float32", 80),
    "mma.m16n8k32.s8": ("int8", 80),
    "mma.m16n8k32.u8": ("uint8", 80),
    "mma.m16n8k8.f16": ("float16", 75),
    "mma.m8n8k16.s8": ("int8", 75),
    "mma.m8n8k16.u8": ("uint8", 75),
}


@dataclass
class Case:
    model: tw.Model
    steps: list[Step]  # The feeds and the right outputs of each run of one stream.
    tolerance: float
    timing: dict[str, Any] = field(default_factory=dict)  # As in `build.DEFAULTS`.


Cases = Iterator[tuple[str, Callable[[], Case]]]


def whole_numbers(dtype: str, *shape: int) -> Any:
    """Small enough that every type holds them and their sums exactly."""
    random = np.random.default_rng(shape)
    return random.integers(0 if dtype == "uint8" else -3, 4, shape).astype(dtype)


def exact(text: str, feeds: dict[str, Any], right: Any, **options: Any) -> Case:
    return Case(tw.compile(parse(text), **options), [(feeds, [right])], 0)


def one_instruction(target: str, multiplier: str) -> Case:
    """One warp gathers its operands, so nothing else that is special runs."""
    rows, columns, depth = map(int, re.findall(r"\d+", multiplier.split(".")[1]))
    data = MULTIPLIERS[multiplier][0]
    weights, total = (data, "float32") if "float" in data else ("int8", "int32")
    feeds = {"a": whole_numbers(data.replace("bfloat16", "float32"), rows, depth)}
    feeds["b"] = whole_numbers(weights.replace("bfloat16", "float32"), depth, columns)
    a, b = (te.placeholder(x.shape, x.dtype, name=name) for name, x in feeds.items())
    k = te.reduce_axis(depth)

    def element(i: Any, j: Any) -> Any:
        term = a[i, k].astype(data).astype(total) * b[k, j].astype(weights).astype(total)
        return te.sum(term, axis=k)

    c = te.compute((rows, columns), element)
    s = tw.Schedule([a, b], [c])
    s.tensorize(s.get_loops(c)[0], multiplier)
    right = feeds["a"].astype(total) @ feeds["b"].astype(total)
    return Case(tw.build(s, target=target), [(feeds, [right])], 0)


def much_shared_memory(target: str) -> Case:
    x = te.placeholder((2, 14_000), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] + x[i, 13_999 - j])
    s = tw.Schedule([x], [y])
    rows, columns = s.get_loops(y)
    s.bind(rows, "blockIdx.x")
    s.bind(s.split(columns, [None, 50])[1], "threadIdx.x")
    s.compute_at(s.cache_read(x), rows)
    given = whole_numbers("float32", *x.shape)
    return Case(tw.build(s, target=target), [({"x": given}, [given + given[:, ::-1]])], 0)


def graph_with_a_copy(target: str) -> Case:
    """Launches enough for a graph. What is copied is too large to share its pages."""
    feeds = {"x": whole_numbers("float32", 8), "z": np.resize(np.arange(7, dtype=np.int8), 4 << 20)}
    text = f"""m (float[8] x, int8[{feeds["z"].size}] z) => (y, same) <int64 axis = {{0}}> {{
        a = CumSum(x, axis) b = CumSum(a, axis) c = CumSum(b, axis) y = CumSum(c, axis)
        same = Identity(z) }}"""
    right = [feeds["x"].cumsum().cumsum().cumsum().cumsum(), feeds["z"]]
    return Case(tw.compile(parse(text), target=target), [(feeds, right)], 0)


def small_product(
    target: str, dtype: str, precision: str | None = None, known: bool = False
) -> Case:
    """One tile. The second operand is `known` weights, or else an input."""
    is_float = dtype.startswith("float")
    a, b = whole_numbers(dtype, 64, 128), whole_numbers(dtype if is_float else "int8", 128, 64)
    types = [str(x.dtype).replace("float32", "float") for x in (a, b)]
    text = f"""m ({types[0]}[64, 128] a, {types[1]}[128, 64] b) => (c) {{
        c = {"MatMul" if is_float else "MatMulInteger"}(a, b) }}"""
    right = (a.astype(np.int32) @ b.astype(np.int32)).astype(dtype if is_float else np.int32)
    feeds, constants = ({"a": a}, {"b": b}) if known else ({"a": a, "b": b}, {})
    return exact(text, feeds, right, target=target, precision=precision, constants=constants)


def widening(target: str) -> Case:
    x = whole_numbers("float16", 8, 256)
    text = "m (float16[8, 256] x) => (y) { y = Cast<to = 1>(x) }"
    return exact(text, {"x": x}, x.astype(np.float32), target=target)


def even_attention(target: str) -> Case:
    """Its scores are all 0, so that it gives the mean of the values."""
    q, k = np.zeros((1, 64, 64), np.float32), whole_numbers("float32", 1, 64, 64)
    text = """m (float[1, 64, 64] q, float[1, 64, 64] k, float[1, 64, 64] v) => (y) {
        s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }"""
    right = np.broadcast_to(k.mean(1), q.shape)
    case = exact(text, {"q": q, "k": k, "v": k}, right, target=target, precision="float16")
    return replace(case, tolerance=1e-6)  # Its powers are approximate.


def instructions(target: str) -> Cases:
    """The least that uses each kind. A newer GPU runs those of sm_75 through their PTX."""
    x = whole_numbers("float32", 8, 256)

    def unary(line: str, right: Any) -> Case:
        return exact(f"m (float[8, 256] x) => (y) {{ {line} }}", {"x": x}, right, target=target)

    yield "launch", partial(unary, "y = Neg(x)", -x)
    yield "reduce", partial(unary, "y = ReduceMax<keepdims = 0>(x)", np.asarray(x.max()))
    yield "narrow", partial(unary, "y = Cast<to = 10>(x)", x.astype(np.float16))
    yield "widen", partial(widening, target)
    yield "shared_memory", partial(much_shared_memory, target)
    yield "graph", partial(graph_with_a_copy, target)
    for multiplier, (_, oldest) in MULTIPLIERS.items():
        if oldest <= int(re.findall(r"\d+", target)[0]):
            yield multiplier, partial(one_instruction, target, multiplier)
    for suffix, each in {"": target, "_sm_75": "cuda -arch=sm_75"}.items():
        for dtype in ("float16", "int8", "uint8"):
            yield f"tile_{dtype}{suffix}", partial(small_product, each, dtype, known=True)
    yield "tile_float16_inputs", partial(small_product, target, "float16")
    for precision in ("float16", "bfloat16", "tf32"):
        yield f"round_to_{precision}", partial(small_product, target, "float32", precision, True)
    yield "even_attention", partial(even_attention, target)


def kernel(target: str, case: gpus.Case, precision: str | None = None) -> Case:
    right = reference_session(case.model).run(None, case.feeds)
    model = tw.compile(case.model, target=target, precision=precision)
    return Case(model, [(case.feeds, right)], TOLERANCES[precision or "float32"])


def large_product(target: str, size: int, dtype: str, precision: str | None = None) -> Case:
    """Its operands are too large to travel, so they are made where it runs."""
    graph = tw.Graph()
    a, b = (graph.input(name, (size, size), dtype) for name in "ab")
    graph.output("c", tw.ops.matmul(a, b))
    timing = {"peer": "matmul", "product_size": size, "flops": 2 * size**3}
    timing |= {"dtype": dtype, "precision": precision}
    model = tw.compile(graph, target=target, precision=precision)
    return Case(model, [], TOLERANCES[precision or dtype], timing)


def kernels(target: str, is_small: bool) -> Cases:
    for name, case in gpus.CASES.items():
        yield name, partial(kernel, target, case)
        if case.implementation.endswith(("matmul", "attention")) and name != "quantized":
            yield f"{name}_float16", partial(kernel, target, case, "float16")
    size = 32 if is_small else 4096
    yield "product_float16", partial(large_product, target, size, "float16")
    yield "product_tf32", partial(large_product, target, size, "float32", "tf32")
    yield "product_float32", partial(large_product, target, size, "float32")


@cache
def exported(name: str, is_small: bool) -> tuple[bytes, Step]:
    import networks
    import torch

    network, inputs = networks.create(name, is_small)
    feeds = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": list(feeds), "opset_version": 17, "dynamo": False}
        torch.onnx.export(network, tuple(inputs), file, **options)
    return file.getvalue(), (feeds, [network(*inputs).numpy()])


def in_halves(source: bytes) -> onnx.ModelProto:
    model = onnx.load_from_string(source)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type == TensorProto.FLOAT:
            halves = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(halves, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.FLOAT16
    for value in [*graph.input, *graph.output, *graph.value_info]:
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    return model


def network(target: str, name: str, is_small: bool, form: str) -> Case:
    source, (feeds, right) = exported(name, is_small)
    dtype, precision = ("float32", form) if form == "tf32" else (form, None)
    if form == "float16":
        feeds = {key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in feeds.items()}
    given = in_halves(source) if form == "float16" else source
    model = tw.compile(given, target=target, precision=precision)
    timing = {"peer": name, "is_small": is_small, "dtype": dtype, "precision": precision}
    return Case(model, [(feeds, [y.astype(dtype) for y in right])], TOLERANCES[form], timing)


def language_model(target: str, is_small: bool, weights: str | None) -> Case:
    """A prompt, and then a token at a time. Narrowed weights are checked against the CPU's run."""
    from checkpoints import import_transformers

    import_transformers()
    import networks

    decoder, (tokens,) = networks.create("llama", is_small)
    prompt = tokens.shape[1] * 2 // 3
    logits = decoder(tokens).logits[0, prompt - 1 :, None].numpy()
    pieces = np.split(tokens[0].numpy().astype(np.int32), range(prompt, tokens.shape[1]))
    feeds = [{"tokens": piece, "wanted": np.int32([len(piece) - 1])} for piece in pieces]
    with tempfile.TemporaryDirectory() as folder:
        decoder.half().save_pretrained(folder)
        options = {"weights": weights, "cache": False}
        model = tw.compile(folder, target=target, precision="float16", **options)
        if weights:
            session = tw.compile(folder, **options).session()
            logits = [session.run(given)[0] for given in feeds]
    steps = [(given, [right]) for given, right in zip(feeds, logits, strict=True)]
    timing = {"peer": "llama", "is_small": is_small, "dtype": "float16"}
    return Case(model, steps, 5e-2 if weights else TOLERANCES["float16"], timing)


def whole_networks(target: str, is_small: bool) -> Cases:
    for form in ("float16", "tf32", "float32"):
        for name in ("resnet50", "vit_s16", "minilm"):
            yield f"{name}_{form}", partial(network, target, name, is_small, form)
    yield "llama_float16", partial(language_model, target, is_small, None)
    yield "llama_int4", partial(language_model, target, is_small, "int4")
