"""Integer products in ONNX, each with inputs and with its exact result from numpy."""

import numpy as np
from onnx import helper, numpy_helper


def assemble(nodes, feeds, outputs, constants, symbolic=False):
    """The first size of each input is left open if `symbolic`."""

    def describe(name, x):
        shape = ("n", *x.shape[1:]) if symbolic and x.ndim else x.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [describe(name, x) for name, x in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def random_bytes(rng, dtype, shape=()):
    """Half of them are at the ends of the range, where a saturating instruction would show."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.asarray(rng.integers(low - 128, high + 128, shape).clip(low, high), dtype)


def convolve(x, w, strides, dilations, pads, group):
    rank = x.ndim - 2
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    reach = (np.array(w.shape[2:]) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    summed = [1, *range(-rank, 0)]
    parts = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.moveaxis(
        np.concatenate([np.tensordot(*p, (summed, summed)) for p in parts], -1), -1, 1
    )


def random_product(seed, off_centre=False):
    """A model of one ConvInteger or MatMulInteger, its inputs and its result. If the zero points of
    its weights are sure to be `off_centre`, there are also too many weights to fold."""
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    kind = ("matmul", "convolution", "depthwise", "convolution")[seed % 4]
    data_type, weight_type = pick(np.int8, np.uint8), pick(np.int8, np.int8, np.uint8)
    columns, depth = pick(1, 5, 16, 40, 70), pick(1, 3, 16, 22, 64)
    if off_centre:
        kind, columns, depth = kind.replace("depthwise", "matmul"), pick(96, 125), pick(86, 128)
    if kind == "matmul":
        batch = pick((), (2,))
        data, attributes = (*batch, pick(1, 7, 50), depth), {}
        weights = (depth, columns) if off_centre else (*batch, depth, columns)
    else:
        rank = pick(1, 2, 2, 2, 3)
        group = columns + 1 if kind == "depthwise" else pick(1, 1, 1 if off_centre else 2)
        if kind == "depthwise":
            columns, depth = pick(1, 1, 2), 1
        window = [pick(1, 2, 3, 3)] * rank
        data = (pick(1, 2), group * depth, *rng.integers(5, 7 if rank == 3 else 15, rank).tolist())
        weights = (group * columns, depth, *window)
        attributes = {
            "strides": [pick(1, 1, 2)] * rank,
            "dilations": [pick(1, 1, 2)] * rank,
            "pads": rng.integers(0, window[0], 2 * rank).tolist(),
            "group": group,
        }
    x, w = random_bytes(rng, data_type, data), random_bytes(rng, weight_type, weights)
    x_zero = random_bytes(rng, data_type)
    channels = weights[-1 if kind == "matmul" else 0]
    middle = np.asarray(128 * (weight_type == np.uint8), weight_type)
    w_zero = pick(middle, middle, random_bytes(rng, weight_type, channels))
    if off_centre:
        w_zero = random_bytes(rng, weight_type, pick((), channels))
    if w_zero is middle and pick(False, True):
        w = (w.astype(int) // 2 + middle // 2).astype(weight_type)  # Seven bits.

    if kind == "matmul":
        expected = (x.astype(int) - x_zero) @ (w.astype(int) - w_zero)
    else:
        expected = convolve(x.astype(int) - x_zero, (w.T.astype(int) - w_zero).T, **attributes)
    op = "MatMulInteger" if kind == "matmul" else "ConvInteger"
    node = helper.make_node(op, ["x", "w", "x_zero", "w_zero"], ["y"], **attributes)
    feeds, constants = {"x": x}, {"w": w, "x_zero": x_zero, "w_zero": w_zero}
    for name in pick((), (), ("x_zero",), ("w", "x_zero")):
        feeds[name] = constants.pop(name)
    symbolic = "w" not in feeds and pick(False, True)
    return assemble([node], feeds, ["y"], constants, symbolic), feeds, expected.astype(np.int32)
