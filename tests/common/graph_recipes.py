"""Each recipe takes a RandomGraph, a float tensor's name and its shape, and adds a few nodes."""

import numpy as np
from onnx import TensorProto, helper

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
FAR = 2**63 - 1
RECIPES = []


def recipe(weight=1):
    def register(function):
        RECIPES.extend([function] * weight)
        return function

    return register


@recipe(5)
def activation(g, x, shape):
    if g.chance(0.4):
        return g.move(g.pick("Relu", "Relu", "Abs", "Neg", "Identity"), x)
    smooth = "Sigmoid Tanh Erf Gelu HardSwish HardSigmoid LeakyRelu Elu Selu Softplus Softsign Mish"
    return g.add(g.pick(*smooth.split()), x)


@recipe(6)
def arithmetic(g, x, shape):
    other = g.operand(g.pick(0, 1, -1, 2, 0.5), np.float32) if g.chance(0.2) else g.like(shape)
    operands = g.pick((x, other), (other, x))
    if g.chance(0.2):
        return g.move(g.pick("Max", "Min"), *operands)
    return g.add(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Mean", "PRelu"), *operands)


@recipe()
def divide(g, x, shape):
    return g.add("Div", x, g.add("Add", g.move("Abs", g.like(shape)), g.operand(1, np.float32)))


@recipe()
def clip(g, x, shape):
    low, high = (g.pick("", g.operand(bound, np.float32)) for bound in (g.pick(0, -1, 1), 0.5))
    return g.move("Clip", x, low, high)


@recipe()
def choose(g, x, shape):
    op = g.pick("Less", "Greater", "LessOrEqual", "GreaterOrEqual", "Equal")
    return g.move("Where", g.move(op, g.exact(x), g.exact(g.like(shape))), x, g.like(shape))


@recipe()
def integer_arithmetic(g, x, shape):
    dtype = np.dtype(g.pick("int8", "uint8", "int16", "int32", "int64", "uint32"))
    scaled = g.move("Mul", g.exact(x), g.operand(8, np.float32))
    whole = g.move("Cast", g.move(g.pick("Floor", "Round", "Ceil", "Identity"), scaled), to=INT64)
    whole = g.move("Cast", whole, to=helper.np_dtype_to_tensor_dtype(dtype))
    other = g.operand(g.pick(3, 7, 1) * (g.pick(1, -1) if dtype.kind == "i" else 1), dtype)
    op = g.pick("Div", "Mod", "Mul", "Sub", "BitwiseXor", "Max")
    attributes = {"fmod": g.pick(0, 1)} if op == "Mod" else {}
    return g.move("Cast", g.move(op, whole, other, **attributes), to=FLOAT)


@recipe()
def quantize(g, x, shape):
    axis = g.axis(shape)
    count = g.pick((), (shape[axis],))
    scale = g.operand(2.0 ** -g.numbers.integers(1, 7, count), np.float32)
    zero = g.operand(g.numbers.integers(0, 99, count), g.pick(np.int8, np.uint8))
    levels = g.move("QuantizeLinear", g.exact(x), scale, zero, axis=axis)
    return g.move("DequantizeLinear", levels, scale, zero, axis=axis)


@recipe(3)
def transpose(g, x, shape):
    g.require(shape)
    return g.move("Transpose", x, perm=g.random.sample(range(len(shape)), len(shape)))


@recipe(3)
def reshape(g, x, shape):
    g.require(0 not in shape)
    sizes, rest = [], int(np.prod(shape))
    for _ in range(g.between(0, 3)):
        sizes.append(g.pick(*[size for size in range(1, 33) if rest % size == 0]))
        rest //= sizes[-1]
    sizes.append(rest)
    sizes = [0 if shape[i : i + 1] == (size,) else size for i, size in enumerate(sizes)]
    if g.chance():
        sizes[g.axis(sizes)] = -1
    return g.move("Reshape", x, g.integers(sizes))


@recipe()
def reshape_by_own_shape(g, x, shape):
    g.require(0 not in shape)
    kept = g.move("Gather", g.move("Shape", x), g.integers([g.axis(shape)]))
    return g.move("Reshape", x, g.move("Concat", kept, g.integers([-1]), axis=0))


@recipe(2)
def change_rank(g, x, shape):
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if ones and g.chance():
        return g.move("Squeeze", x, g.integers([g.pick(*ones)]))
    if g.chance(0.7):
        return g.move("Unsqueeze", x, g.integers([g.axis((*shape, 1))]))
    return g.move("Flatten", x, axis=g.between(-len(shape), len(shape)))


@recipe(3)
def slice_(g, x, shape):
    g.require(0 not in shape)
    axes = g.axes(shape)[:2]
    steps = [g.pick(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [g.pick(g.between(-shape[axis] - 1, shape[axis]), 0, 1) for axis in axes]
    ends = [g.pick(g.between(-9, 9), FAR if step > 0 else -FAR) for step in steps]
    y = g.move("Slice", x, *map(g.integers, (starts, ends, axes, steps)))
    g.require(g.values[y].size > 0 or g.chance(0.1))
    return y


@recipe(3)
def concat(g, x, shape):
    axis = g.axis(shape)
    other = list(shape)
    other[axis] = g.pick(0, 1, 3, 8)
    parts = [x, *(g.pick(x, g.weights(*other), g.move("Relu", x)) for _ in range(g.between(1, 2)))]
    g.random.shuffle(parts)
    return g.move("Concat", *parts, axis=axis)


@recipe()
def split(g, x, shape):
    axis = g.axis(shape)
    first = g.between(1, shape[axis])
    return g.move("Split", x, g.integers([first, shape[axis] - first]), axis=axis, outputs=2)


@recipe(2)
def pad(g, x, shape):
    g.require(shape and 0 not in shape)
    mode = g.pick("constant", "constant", "reflect", "edge", "wrap")
    least = -1 if mode == "constant" and min(shape) > 2 else 0
    pads = [min(g.pick(least, 0, 0, 1, 2), size - 1) for size in shape * 2]
    value = g.pick("", g.operand(g.pick(0, 1.5), np.float32))
    return g.move("Pad", x, g.integers(pads), value, mode=mode)


@recipe()
def repeat(g, x, shape):
    if g.chance():
        return g.move("Tile", x, g.integers([g.pick(1, 1, 2, 3) for _ in shape]))
    sizes = [g.size() if size == 1 else g.pick(1, size) for size in (1, *shape)]
    return g.move("Expand", x, g.integers(sizes))


@recipe(2)
def gather(g, x, shape):
    axis = g.axis(shape)
    op = g.pick("Gather", "Gather", "GatherElements", "ScatterElements")
    sizes = g.pick((), (3,), (2, 2)) if op == "Gather" else [g.between(1, n) for n in shape]
    indices = g.integers(g.numbers.integers(-shape[axis], shape[axis], sizes))
    if op == "ScatterElements":
        reduction = g.pick("add", "mul", "max", "min")
        return g.add(op, x, indices, g.weights(*sizes), axis=axis, reduction=reduction)
    return g.move(op, x, indices, axis=axis)


@recipe()
def rearrange_blocks(g, x, shape):
    if g.chance():
        return g.move("SpaceToDepth", x, blocksize=2)
    return g.move("DepthToSpace", x, blocksize=2, mode=g.pick("DCR", "CRD"))


@recipe()
def triangle(g, x, shape):
    return g.move("Trilu", x, g.integers(g.between(-2, 2)), upper=g.pick(0, 1))


@recipe(3)
def reduce(g, x, shape):
    g.require(0 not in shape)
    op = "Reduce" + g.pick("Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "LogSumExp")
    return g.add(op, x, g.integers(g.axes(shape)), keepdims=g.pick(0, 1))


@recipe()
def accumulate(g, x, shape):
    flags = {"exclusive": g.pick(0, 1), "reverse": g.pick(0, 1)}
    return g.add("CumSum", x, g.integers(g.axis(shape)), **flags)


@recipe()
def rank_elements(g, x, shape):
    g.require(0 not in shape)
    axis = g.axis(shape)
    if g.chance():
        count = g.integers([g.between(1, shape[axis])])
        return g.move("TopK", g.exact(x), count, axis=axis, largest=g.pick(0, 1), outputs=2)
    flags = {"keepdims": g.pick(0, 1), "select_last_index": g.pick(0, 1)}
    return g.move(g.pick("ArgMax", "ArgMin"), g.exact(x), axis=axis, **flags)


@recipe()
def select_by_value(g, x, shape):
    g.require(shape and 0 not in shape)
    if g.chance(0.3):
        return g.move("Unique", g.move("Round", g.exact(x)), sorted=g.pick(0, 1), outputs=4)
    if g.chance():
        axis = g.axis(shape)
        return g.move("Compress", x, g.operand(g.floats(shape[axis]) > -0.5), axis=axis)
    found = g.move("NonZero", g.move("Relu", g.exact(x)))
    return g.move("GatherND", x, g.move("Transpose", found))


@recipe(2)
def softmax(g, x, shape):
    return g.add(g.pick("Softmax", "LogSoftmax"), x, axis=g.axis(shape))


@recipe(3)
def normalize(g, x, shape):
    g.require(0 not in shape)
    if g.chance(0.4):
        axis = g.axis(shape)
        scale, bias = g.weights(*shape[axis:]), g.weights(*shape[axis:])
        return g.add("LayerNormalization", x, scale, g.pick("", bias), axis=axis, epsilon=0.01)
    scale, bias = g.weights(shape[1]), g.weights(shape[1])
    if g.chance(0.3):
        return g.add("InstanceNormalization", x, scale, bias, epsilon=0.01)
    variance = g.operand(np.abs(g.floats(shape[1])) + 0.5)
    return g.add("BatchNormalization", x, scale, bias, g.weights(shape[1]), variance)


@recipe()
def spelled_out_norm(g, x, shape):
    g.require(0 not in shape)
    axes = g.integers([g.pick(-1, -1, g.axis(shape))])
    centered = g.add("Sub", x, g.add("ReduceMean", x, axes)) if g.chance(0.7) else x
    variance = g.add("ReduceMean", g.add("Pow", centered, g.operand(2, np.float32)), axes)
    return g.add("Div", centered, g.add("Sqrt", g.add("Add", variance, g.operand(0.1, np.float32))))


@recipe(5)
def multiply(g, x, shape):
    g.require(0 not in shape)
    depth, width = shape[-1], g.pick(g.size(), 33, 64)
    scale = depth**-0.5
    if len(shape) == 2 and g.chance():
        weights = g.weights(width, depth, scale=scale)
        return g.add("Gemm", x, weights, g.like((shape[0], width)), transB=1, beta=g.pick(1.0, 0.5))
    if len(shape) > 1 and g.chance(0.2):
        return g.add("MatMul", g.weights(width, shape[-2], scale=shape[-2] ** -0.5), x)
    batch = [g.pick(1, size) for size in shape[:-2]] if g.chance(0.3) else []
    return g.add("MatMul", x, g.weights(*batch, depth, width, scale=scale))


@recipe(2)
def attend(g, x, shape):
    g.require(len(shape) > 1 and 0 not in shape)
    depth, rank = shape[-1], len(shape)
    query, key, value = (g.add("MatMul", x, g.weights(depth, 8, scale=0.5 / depth)) for _ in "qkv")
    swapped = g.move("Transpose", key, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = g.add("MatMul", query, swapped)
    for op in ("Mul", "Add"):
        scores = g.add(op, scores, g.like(g.values[scores].shape)) if g.chance() else scores
    return g.add("MatMul", g.add("Softmax", scores, axis=g.pick(-1, -1, -1, -2)), value)


@recipe()
def einsum(g, x, shape):
    g.require(shape and 0 not in shape)
    sizes = dict(zip("abcdef", shape, strict=False))
    own = "".join(sizes)
    sizes["z"] = g.size()
    other, result = ("".join(g.random.sample(list(sizes), g.between(1, 2))) for _ in "or")
    weights = g.weights(*(sizes[letter] for letter in other), scale=0.3)
    return g.add("Einsum", x, weights, equation=f"{own},{other}->{result}")


def windows(g, shape, dilates=True):
    g.require(3 <= len(shape) <= 5 and 0 not in shape)
    rank = len(shape) - 2
    kernel = [g.pick(1, 2, 3, 3, 5) for _ in range(rank)] if g.chance() else [g.pick(1, 3)] * rank
    attributes = {"kernel_shape": kernel, "strides": [g.pick(1, 1, 1, 2, 3) for _ in kernel]}
    if g.chance(0.2):
        g.require(all(np.less_equal(attributes["strides"], kernel)))
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER")}
    attributes["pads"] = [g.pick(k // 2, g.between(0, k - 1)) for k in kernel * 2]
    attributes["dilations"] = [g.pick(1, 1, 1, 2) if dilates else 1 for _ in kernel]
    reach = np.multiply(np.subtract(kernel, 1), attributes["dilations"])
    g.require(all(reach < np.add(shape[2:], np.reshape(attributes["pads"], (2, -1)).sum(0))))
    return attributes


@recipe(10)
def convolve(g, x, shape):
    attributes = windows(g, shape)
    kernel = attributes["kernel_shape"]
    groups = g.pick(1, 1, shape[1], g.pick(*[n for n in (1, 2, 3, 4) if shape[1] % n == 0]))
    depth, width = shape[1] // groups, g.pick(1, 1, 2, 8) if groups > 1 else g.pick(g.size(), 32)
    scale = (depth * np.prod(kernel)) ** -0.5
    bias = g.pick("", g.weights(width * groups))
    if g.chance(0.8):
        weights = g.weights(width * groups, depth, *kernel, scale=scale)
        return g.add("Conv", x, weights, bias, group=groups, **attributes)
    attributes["output_padding"] = [g.between(0, stride - 1) for stride in attributes["strides"]]
    g.require("pads" in attributes or not any(attributes["output_padding"]))
    weights = g.weights(shape[1], width, *kernel, scale=scale)
    return g.add("ConvTranspose", x, weights, bias, group=groups, **attributes)


@recipe(4)
def pool(g, x, shape):
    if g.chance(0.2):
        g.require(len(shape) > 2 and 0 not in shape)
        return g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    attributes = windows(g, shape, dilates=False)
    if g.chance():
        return g.add("AveragePool", x, count_include_pad=g.pick(0, 1), **attributes)
    ceil_mode = g.pick(0, 1) if "pads" in attributes else 0
    outputs = g.pick(1, 1, 2) if x not in g.rounded else 1
    return g.move("MaxPool", x, ceil_mode=ceil_mode, outputs=outputs, **attributes)


@recipe(2)
def resize(g, x, shape):
    g.require(len(shape) == 4 and 0 not in shape)
    attributes = {
        "mode": g.pick("nearest", "linear", "cubic"),
        "nearest_mode": g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "coordinate_transformation_mode": g.pick("half_pixel", "asymmetric", "pytorch_half_pixel"),
    }
    if attributes["mode"] == "nearest" or g.chance():
        scales = g.operand([1, 1, g.pick(0.5, 2, 4), g.pick(1, 2, 2)], np.float32)
        return g.add("Resize", x, "", scales, **attributes)
    if g.chance():
        attributes["coordinate_transformation_mode"] = "align_corners"
    sizes = g.integers([*shape[:2], g.size() + 1, g.size() + 1])
    return g.add("Resize", x, "", "", sizes, **attributes)


@recipe()
def sample(g, x, shape):
    g.require(len(shape) == 4 and min(shape) > 0 and min(shape[2:]) > 1)
    if g.chance(0.3):
        corners = np.sort(np.abs(g.floats((3, 2, 2))) * 4, axis=1).reshape(3, 4)
        images = g.integers(g.numbers.integers(0, shape[0], 3))
        options = {"output_height": 2, "output_width": 3, "sampling_ratio": g.pick(0, 2)}
        return g.add("RoiAlign", x, g.operand(corners), images, **options)
    options = {
        "mode": g.pick("linear", "nearest", "cubic"),
        "padding_mode": g.pick("zeros", "border", "reflection"),
        "align_corners": g.pick(0, 1),
    }
    return g.add("GridSample", x, g.weights(shape[0], 3, 5, 2), **options)


@recipe(2)
def recur(g, x, shape):
    g.require(len(shape) == 3 and 0 not in shape)
    op, gates = g.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, count = g.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden, batch = g.size(), shape[1]
    lengths = g.operand(g.numbers.integers(1, shape[0] + 1, batch), np.int32)
    optional = [g.weights(count, 2 * gates * hidden), lengths, g.weights(count, batch, hidden)]
    attributes = {"hidden_size": hidden, "direction": direction}
    if op == "LSTM":
        optional += [g.weights(count, batch, hidden), g.weights(count, 3 * hidden, scale=0.3)]
    if op == "GRU":
        attributes["linear_before_reset"] = g.pick(0, 1)
    weights = [g.weights(count, gates * hidden, n, scale=0.5 / n) for n in (shape[2], hidden)]
    inputs = [x, *weights, *(g.pick("", name) for name in optional)]
    return g.add(op, *inputs, outputs=g.between(1, 2 + (op == "LSTM")), **attributes)


def subgraph(nodes, inputs, outputs):
    def values(types):
        return [helper.make_tensor_value_info(n, t, None if t == FLOAT else []) for n, t in types]

    nodes = [
        helper.make_node(op, reads, [name], **(rest[0] if rest else {}))
        for name, op, reads, *rest in nodes
    ]
    return helper.make_graph(nodes, "body", values(inputs), values(outputs))


@recipe()
def branch(g, x, shape):
    a, b = f"then{len(g.values)}", f"else{len(g.values)}"
    doubled = (b, "Concat", [x, x], {"axis": 0}) if shape else (b, "Neg", [x])
    then = subgraph([(a, "Add", [x, g.like(shape)])], [], [(a, FLOAT)])
    otherwise = subgraph([g.pick(doubled, (b, "Identity", [x]))], [], [(b, FLOAT)])
    return g.add("If", g.operand(g.chance()), then_branch=then, else_branch=otherwise)


@recipe()
def loop(g, x, shape):
    i, go, a, b, more, grown, swapped, row = (f"loop{len(g.values)}_{n}" for n in range(8))
    step = (grown, "Concat", [b, x], {"axis": 0}) if shape and g.chance(0.3) else None
    nodes = [
        g.pick((more, "Identity", [go]), (more, "Less", [i, g.integers(g.between(0, 2))])),
        step or (grown, "Add", [b, g.like(shape)]),
        (swapped, "Identity", [a]),
        (row, "Tanh", [x if step else a]),
    ]
    inputs = [(i, INT64), (go, TensorProto.BOOL), (a, FLOAT), (b, FLOAT)]
    outputs = [(more, TensorProto.BOOL), (grown, FLOAT), (swapped, FLOAT), (row, FLOAT)]
    start = [g.integers(g.between(1, 4)), g.operand(True), x, g.move("Relu", x)]
    return g.add("Loop", *start, body=subgraph(nodes, inputs, outputs), outputs=3)
