"""Single TFLite operators against LiteRT's reference kernels."""

import numpy as np
import pytest

import tilewright as tw
from tflite_models import (
    SAME,
    VALID,
    Tensor,
    Writer,
    assert_agree,
    constant,
    options,
    random_feeds,
    run_litert,
    schema,
    single,
)

rng = np.random.default_rng(0)
INT, LONG, BOOL = Tensor("int32"), Tensor("int64"), Tensor("bool")


def real(*shape):
    return Tensor("float32", shape)


def weights(*shape):
    return constant(rng.standard_normal(shape).astype(np.float32))


def check(writer, feeds=None):
    model = writer.finish()
    feeds = feeds or random_feeds(model)
    assert_agree(tw.compile(model).run(feeds), run_litert(model, feeds))


def check_all(*cases):
    """Compiles several operators as one model, which is quicker."""
    writer = Writer()
    outputs = [np.atleast_1d(writer.add(*case)) for case in cases]
    writer.graph.outputs = np.concatenate(outputs)
    check(writer)


def test_unary_operators():
    anywhere = """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6
        RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"""
    writer = Writer()
    x = writer.add("MUL", [real(3, 21), constant(np.float32(4))], None, options("Mul"))
    size = writer.add("ABS", [x])
    outputs = [writer.add(name, [x]) for name in anywhere.split()]
    outputs += [writer.add(name, [size]) for name in ("LOG", "RSQRT", "SQRT")]
    outputs.append(writer.add("POW", [size, real(21)]))
    writer.graph.outputs = outputs
    check(writer)


def test_activations_with_options():
    check_all(
        ("GELU", [real(40)], None, options("Gelu")),
        ("GELU", [real(40)], None, options("Gelu", approximate=True)),
        ("LEAKY_RELU", [real(40)], None, options("LeakyRelu", alpha=0.3)),
        ("PRELU", [real(1, 2, 3, 5), weights(1, 1, 5)]),
        ("SOFTMAX", [real(3, 9)], None, options("Softmax", beta=0.7)),
        ("L2_NORMALIZATION", [real(3, 9)], None, options("L2Norm")),
        (
            "LOCAL_RESPONSE_NORMALIZATION",
            [real(1, 2, 3, 9)],
            None,
            options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75),
        ),
    )


def test_binary_operators_broadcast():
    pair = [real(2, 1, 5), real(3, 1)]
    integers = [Tensor("int32", (9, 1)), constant([3, -7])]
    truths = [Tensor("bool", (9,))] * 2
    check_all(
        *[
            (name.upper(), pair, None, options(name, fusedActivationFunction=activation))
            for activation, name in enumerate(["Add", "Sub", "Mul", "Div"])
        ],
        *[
            (n, pair)
            for n in ("FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
        ],
        *[(name, pair, BOOL) for name in ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")],
        *[(name, integers, BOOL) for name in ("EQUAL", "NOT_EQUAL")],
        *[(name, integers, INT) for name in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")],
        *[(name, truths, BOOL) for name in ("LOGICAL_AND", "LOGICAL_OR")],
        ("DIV", integers, INT, options("Div")),
        ("RIGHT_SHIFT", [integers[0], constant([2])], INT),
        ("LOGICAL_NOT", truths[:1], BOOL),
        ("ATAN2", [real(20), real(20)]),
        ("ADD_N", [real(4)] * 3),
        ("SELECT", [truths[0], real(9, 9), real(9, 9)]),
        ("SELECT_V2", [truths[0], real(9, 9), real(1)]),
        ("CAST", [real(20)], INT),
    )


@pytest.mark.parametrize(
    ("padding", "stride", "dilation", "activation"),
    [(SAME, (1, 1), (1, 1), 0), (SAME, (2, 3), (1, 1), 3), (VALID, (1, 2), (2, 1), 1)],
)
def test_convolutions(padding, stride, dilation, activation):
    common = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
    common["fusedActivationFunction"] = activation
    dilated = common | {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    x = real(2, 8, 9, 6)
    pool = options("Pool2D", filterHeight=3, filterWidth=2, **common)
    size = (np.array([3, 4]) - 1) * stride + (stride if padding == SAME else (3, 2))
    check_all(
        ("CONV_2D", [x, weights(5, 3, 2, 6), weights(5)], None, options("Conv2D", **dilated)),
        ("CONV_2D", [x, weights(4, 3, 3, 3), weights(4)], None, options("Conv2D", **dilated)),
        (
            "DEPTHWISE_CONV_2D",
            [x, weights(1, 3, 2, 12), weights(12)],
            None,
            options("DepthwiseConv2D", depthMultiplier=2, **dilated),
        ),
        (
            "TRANSPOSE_CONV",
            [constant([1, *size, 5]), weights(5, 3, 2, 6), real(1, 3, 4, 6), weights(5)],
            None,
            options("TransposeConv", **common),
        ),
        (
            "CONV_3D",
            [real(1, 4, 8, 9, 2), weights(2, 3, 2, 2, 3), weights(3)],
            None,
            options("Conv3D", strideD=2, **dilated),
        ),
        *[(f"{kind}_POOL_2D", [x], None, pool) for kind in ("AVERAGE", "L2", "MAX")],
    )


def test_matrix_products():
    dense = options("FullyConnected", fusedActivationFunction=1)
    check_all(
        ("FULLY_CONNECTED", [real(2, 3, 4), weights(5, 12), weights(5)], None, dense),
        (
            "FULLY_CONNECTED",
            [real(2, 3, 4), real(5, 4), None],
            None,
            options("FullyConnected", keepNumDims=True),
        ),
        ("BATCH_MATMUL", [real(2, 1, 3, 4), real(5, 4, 6)], None, options("BatchMatMul")),
        (
            "BATCH_MATMUL",
            [real(2, 4, 3), weights(6, 4)],
            None,
            options("BatchMatMul", adjX=True, adjY=True),
        ),
    )


@pytest.mark.parametrize(("corners", "centers"), [(False, False), (True, False), (False, True)])
def test_resizing(corners, centers):
    check_all(
        *[
            (name, [real(1, 4, 6, 3), constant(size)], None, settings)
            for name, kind in [
                ("RESIZE_BILINEAR", "ResizeBilinear"),
                ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
            ]
            for settings in [options(kind, alignCorners=corners, halfPixelCenters=centers)]
            for size in ([8, 18], [7, 4], [1, 6])
        ]
    )


@pytest.mark.parametrize(("corners", "centers"), [(False, False), (True, False), (False, True)])
def test_nearest_ties_fall_as_in_litert(corners, centers):
    settings = options("ResizeNearestNeighbor", alignCorners=corners, halfPixelCenters=centers)
    check_all(
        *[
            ("RESIZE_NEAREST_NEIGHBOR", [real(1, *before, 1), constant(after)], None, settings)
            for before, after in [((14, 2), [19, 82]), ((20, 26), [6, 22]), ((4, 14), [47, 23])]
        ]
    )


def test_movement():
    x = real(2, 4, 6, 4)
    margins = constant([[0, 0], [1, 2], [3, 0], [0, 1]])
    check_all(
        ("RESHAPE", [x, constant([4, -1])]),
        ("RESHAPE", [x], None, options("Reshape", newShape=[-1, 3, 2])),
        ("SQUEEZE", [real(1, 3, 1)], None, options("Squeeze")),
        ("SQUEEZE", [real(1, 3, 1)], None, options("Squeeze", squeezeDims=[-1])),
        ("EXPAND_DIMS", [x, constant(-2)]),
        ("TRANSPOSE", [x, constant([3, 0, 2, 1])]),
        ("CONCATENATION", [x, real(2, 4, 1, 4)], None, options("Concatenation", axis=-2)),
        ("PACK", [x, x], None, options("Pack", valuesCount=2, axis=-1)),
        ("UNPACK", [x], [None] * 4, options("Unpack", num=4, axis=1)),
        ("SPLIT", [constant(2), x], [None] * 3, options("Split", numSplits=3)),
        (
            "SPLIT_V",
            [x, constant([1, -1]), constant(2)],
            [None] * 2,
            options("SplitV", numSplits=2),
        ),
        ("SLICE", [x, constant([0, 1, 2, 0]), constant([1, -1, 3, 4])]),
        ("PAD", [x, margins]),
        ("PADV2", [x, margins, weights(1)]),
        *[("MIRROR_PAD", [x, margins], None, options("MirrorPad", mode=mode)) for mode in (0, 1)],
        ("TILE", [real(2, 3), constant([2, 3])]),
        ("REVERSE_V2", [x, constant([2])]),
        ("BROADCAST_TO", [real(3, 1), constant([2, 3, 4])]),
        ("SPACE_TO_DEPTH", [x], None, options("SpaceToDepth", blockSize=2)),
        ("DEPTH_TO_SPACE", [real(1, 2, 3, 8)], None, options("DepthToSpace", blockSize=2)),
        ("SPACE_TO_BATCH_ND", [x, constant([3, 2]), constant([[1, 1], [0, 2]])]),
        ("SPACE_TO_BATCH_ND", [real(2, 5, 3), constant([3]), constant([[1, 0]])]),
        ("BATCH_TO_SPACE_ND", [real(12, 2, 3, 2), constant([3, 2]), constant([[1, 1], [0, 2]])]),
    )


def test_strided_slices():
    def case(begin, end, step, **masks):
        lists = [constant(values) for values in (begin, end, step)]
        return "STRIDED_SLICE", [real(4, 5, 6), *lists], None, options("StridedSlice", **masks)

    check_all(
        case([1, -4, 0], [3, 100, 5], [1, 2, 3]),
        case([3, -1, 0], [0, -100, 0], [-2, -1, -4], beginMask=4, endMask=4),
        case([-1, 0, 2], [0, 0, 3], [1, 1, 1], endMask=2, shrinkAxisMask=5),
        case([0, 0, 1], [0, 0, 4], [1, 1, 2], ellipsisMask=1, newAxisMask=2),
        case([1, 2, 1], [2, 2, 3], [1, 1, 1], offset=True),
    )


def test_indexing_and_making():
    indices = constant([[2, 0], [1, 1], [0, 2]])
    one = constant(np.float32(1.5))
    check_all(
        ("GATHER", [real(2, 3, 4), indices], None, options("Gather", axis=-2)),
        ("GATHER", [real(3, 2, 3, 4), indices], None, options("Gather", axis=2, batchDims=1)),
        ("GATHER_ND", [real(3, 3, 2), indices]),
        ("SCATTER_ND", [constant([[1], [3], [1]]), real(3, 2), constant([4, 2])]),
        ("EMBEDDING_LOOKUP", [constant([2, 0, 2]), real(3, 4)]),
        ("ONE_HOT", [indices, constant(4), one, real()], None, options("OneHot", axis=1)),
        ("FILL", [constant([2, 3]), real()]),
        ("RANGE", [constant(9), constant(-2), constant(-3)], INT),
        ("RANGE", [one, constant(np.float32(7)), one]),
        ("RANK", [real(2, 3)], INT),
        ("SHAPE", [real(2, 3)], LONG, options("Shape", outType=schema.TensorType.INT64)),
        ("BROADCAST_ARGS", [constant([2, 1]), constant([5, 1, 3])], INT),
        ("WHERE", [Tensor("bool", (3, 4, 2))], LONG),
    )


def test_reductions():
    x, axes, axis = real(3, 4, 5), constant([-1, 0, 2]), constant(1)
    check_all(
        *[
            (name, [x, axes], None, options("Reducer", keepDims=keep))
            for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
            for keep in (False, True)
        ],
        *[
            (name, [Tensor("bool", (20, 2)), axis], BOOL, options("Reducer"))
            for name in ("REDUCE_ALL", "REDUCE_ANY")
        ],
        ("ARG_MAX", [x, axis], LONG, options("ArgMax", outputType=schema.TensorType.INT64)),
        ("ARG_MIN", [x, axis], INT, options("ArgMin", outputType=schema.TensorType.INT32)),
        ("CUMSUM", [x, axis], None, options("Cumsum", exclusive=True, reverse=True)),
        ("TOPK_V2", [x, constant(3)], [None, INT]),
    )


@pytest.mark.parametrize("lengths", [(1, 16), (4, 8)])
def test_spectra(lengths):
    writer = Writer()
    spectrum = writer.add("RFFT2D", [real(2, 3, 12), constant(lengths)], Tensor("complex64"))
    flat = writer.add("RESHAPE", [spectrum, constant([2, -1])], Tensor("complex64"))
    writer.graph.outputs = [writer.add(name, [flat]) for name in ("COMPLEX_ABS", "REAL", "IMAG")]
    check(writer)


@pytest.mark.parametrize("count", [0, 3])
def test_loops_and_branches(count):
    main = Writer()
    condition, body, negate, square = (Writer(main.model) for _ in range(4))
    condition.add("GREATER", [Tensor("int32", (1,)), constant([0])], Tensor("bool", (1,)))
    condition.operand(real(4))
    less = body.add("SUB", [Tensor("int32", (1,)), constant([1])], INT, options("Sub"))
    body.graph.outputs = [less, body.add("COS", [real(4)])]
    negate.add("NEG", [real(4)])
    square.add("SQUARE", [real(4)])
    trips = main.operand(Tensor("int32", (1,)))
    loop = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    _, y = main.add("WHILE", [trips, real(4)], [INT, None], loop)
    test = main.add("GREATER", [trips, constant([1])], BOOL)
    main.add("IF", [test, y], None, options("If", thenSubgraphIndex=3, elseSubgraphIndex=4))
    check(main, {"t0": np.int32([count]), "t1": np.float32([0.1, 1, -2, 3])})


def test_a_composite_runs_its_definition():
    main = Writer()
    body = Writer(main.model)
    body.add("SUB", [real(4), real(4)], real(4), options("Sub"))
    main.add("STABLEHLO_COMPOSITE", [real(4), real(4)], real(4))
    operator = main.graph.operators[0]
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = options(
        "StableHLOComposite", name="difference", decompositionSubgraphIndex=1
    )
    operator.builtinOptions2.compositeAttributes = [0]
    check(main)


def test_operators_that_training_and_streaming_leave_behind():
    writer = Writer()
    x, start = writer.operand(real(3, 5, 4)), writer.operand(Tensor("int32", (3,)))
    reversal = options("ReverseSequence", seqDim=1, batchDim=0)
    writer.graph.outputs = [
        writer.add("FAKE_QUANT", [x], None, options("FakeQuant", min=-0.7, max=1.5, numBits=6)),
        writer.add("REVERSE_SEQUENCE", [x, constant([5, 0, 3])], None, reversal),
        writer.add("DYNAMIC_UPDATE_SLICE", [x, weights(3, 2, 3), start]),
        writer.add("DYNAMIC_UPDATE_SLICE", [x, weights(1, 2, 4), constant([-1, 9, 0])]),
    ]
    check(writer, {"t0": weights(3, 5, 4).data, "t1": np.int32([1, 2, 1])})


@pytest.mark.parametrize(("padding", "size"), [(SAME, (10, 12)), (VALID, (11, 13))])
def test_mediapipes_transposed_convolution_is_the_builtin_one(padding, size):
    x, w, bias = real(1, 5, 4, 3), weights(6, 3, 4, 3), weights(6)
    packed = np.int32([padding + 1, 3, 2]).tobytes()
    custom = single("Convolution2DTransposeBias", [x, w, bias], None, packed)
    settings = options("TransposeConv", padding=padding, strideH=2, strideW=3)
    builtin = single("TRANSPOSE_CONV", [constant([1, *size, 6]), w, x, bias], None, settings)
    image = weights(*x.shape).data
    assert_agree(tw.compile(custom).run({"t0": image}), run_litert(builtin, {"t2": image}))


def test_half_precision_weights_are_widened():
    writer = Writer()
    wide = writer.add("DEQUANTIZE", [constant(rng.standard_normal((4, 3, 3, 2)).astype("float16"))])
    settings = options("Conv2D", strideH=1, strideW=1)
    writer.add("CONV_2D", [real(1, 5, 5, 2), wide, weights(4)], None, settings)
    writer.graph.tensors[wide].shape = [4, 3, 3, 2]
    check(writer)


def test_sparse_weights_in_blocks_are_filled_in():
    def level(size=0, rows=None, indices=None):
        table = schema.DimensionMetadataT()
        table.denseSize = size
        if rows:
            table.format = schema.DimensionType.SPARSE_CSR
            table.arraySegmentsType = schema.SparseIndexVector.Uint16Vector
            table.arrayIndicesType = schema.SparseIndexVector.Uint8Vector
            table.arraySegments, table.arrayIndices = schema.Uint16VectorT(), schema.Uint8VectorT()
            table.arraySegments.values, table.arrayIndices.values = rows, indices
        return table

    writer = Writer()
    writer.add("DENSIFY", [constant(np.arange(1, 7, dtype=np.float32))])
    tensor = writer.graph.tensors[0]
    tensor.shape = [3, 4]
    tensor.sparsity = schema.SparsityParametersT()
    tensor.sparsity.traversalOrder, tensor.sparsity.blockMap = [0, 1, 2], [1]
    tensor.sparsity.dimMetadata = [level(3), level(0, [0, 1, 1, 3], [1, 0, 1]), level(2)]
    (dense,) = tw.compile(writer.finish()).run({})
    assert dense.tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]


def test_open_sizes_stay_symbolic_through_int32_arithmetic():
    writer = Writer()
    settings = options("Conv2D", strideH=2, strideW=2)
    y = writer.add("CONV_2D", [real(-1, -1, 6, 2), weights(4, 3, 3, 2), weights(4)], None, settings)
    shape = writer.add("SHAPE", [y], INT, options("Shape", outType=schema.TensorType.INT32))
    batch = writer.add("SLICE", [shape, constant([0]), constant([1])], INT)
    twice = writer.add("MUL", [batch, constant([2])], INT, options("Mul"))
    target = writer.add("CONCATENATION", [twice, constant([-1])], INT, options("Concatenation"))
    writer.add("RESHAPE", [y, target])
    compiled = tw.compile(writer.finish())
    assert compiled.inputs[0].shape == ("batch", "t0_dim1", 6, 2)
    for size in (4, 5):
        feeds = {"t0": rng.standard_normal((size - 2, size, 6, 2)).astype(np.float32)}
        assert_agree(compiled.run(feeds), run_litert(writer.finish(), feeds))


def test_constants_replace_weights_by_name():
    model = single("ADD", [real(2), weights(2)], None, options("Add"))
    compiled = tw.compile(model, constants={"t1": np.float32([10, 20])})
    assert compiled.run({"t0": np.float32([1, 2])})[0].tolist() == [11, 22]
