"""Weights stay as narrow as the file has them, are stored once, and can be narrowed on request."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import tilewright as tw
from encoded_weights import KINDS, model_of, stored, weight_bytes
from onnx_models import assert_agree, floats, make_model, reference_session
from programs import tilewright
from targets import RUNNABLE_TARGETS

pytestmark = pytest.mark.usefixtures("workdir")

MATMUL = [make_node("MatMul", ["x", "w"], ["y"])]


def assert_narrow(model, *weights):
    """Panels are padded to whole vectors, which shows in matrices as small as these."""
    assert weight_bytes(model) <= 1.25 * sum(each.bytes for each in weights)


@pytest.mark.parametrize("kind", [*KINDS, "int4_across"])
def test_any_number_of_rows_reads_one_narrow_copy(kind):
    w = stored(kind, "w", (101, 139))
    model = tw.compile(model_of([w], MATMUL, {"x": floats(1, 101)}, open_rows=True))
    for rows in (1, 3, 50):
        x = floats(rows, 101)
        assert_agree(model.run({"x": x}), [x @ w.floats])
    assert_narrow(model, w)


@pytest.mark.parametrize("target", RUNNABLE_TARGETS[:2])
def test_every_float16_is_widened_exactly(target):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    nodes = [
        make_node("Cast", ["h"], ["w"], to=TensorProto.FLOAT),
        make_node("Mul", ["x", "w"], ["y"]),
    ]
    feeds = {"x": np.ones((256, 256), np.float32)}
    model = tw.compile(make_model(nodes, feeds, ["y"], {"h": halves}), target=target)
    np.testing.assert_array_equal(model.run(feeds)[0], halves.astype(np.float32))
    assert weight_bytes(model) == halves.nbytes


@pytest.mark.parametrize("optimize", ["speed", "none"])
def test_a_deep_product_of_transposed_blocks(optimize):
    w = stored("uint4", "w", (48, 4096), channels=0, depth=1)
    feeds = {"x": floats(20, 4096)}
    gemm = [make_node("Gemm", ["x", "w"], ["y"], transB=1)]
    model = tw.compile(model_of([w], gemm, feeds), optimize=optimize)
    assert_agree(model.run(feeds), [feeds["x"] @ w.floats.T])
    assert_narrow(model, w)


def test_groups_that_are_scaled_and_then_reshaped_are_blocks():
    levels = np.random.randint(-127, 128, (96, 4, 32)).astype(np.int8)
    constants = {"q": levels, "s": floats(96, 4, 1), "shape": np.int64([96, 128])}
    nodes = [
        make_node("Cast", ["q"], ["f"], to=TensorProto.FLOAT),
        make_node("Mul", ["f", "s"], ["g"]),
        make_node("Reshape", ["g", "shape"], ["w"]),
        make_node("Gemm", ["x", "w"], ["y"], transB=1),
    ]
    feeds = {"x": floats(2, 128)}
    source = make_model(nodes, feeds, ["y"], constants)
    model = tw.compile(source)
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))
    assert weight_bytes(model) < 1.25 * levels.size


def projections(kinds):
    """Three products of one operand, of which the first two meet again."""
    weights = [stored(kind, f"w{i}", (64, 96)) for i, kind in enumerate(kinds)]
    nodes = [make_node("MatMul", ["x", f"w{i}"], [f"p{i}"]) for i in range(3)]
    nodes += [make_node("Reshape", [f"p{i}", "heads"], [f"h{i}"]) for i in range(3)]
    nodes += [make_node("Mul", ["h0", "h1"], ["m"]), make_node("Sub", ["m", "h2"], ["y"])]
    feeds = {"x": floats(3, 200, 64)}
    source = model_of(weights, nodes, feeds, {"heads": np.int64([0, 0, 3, 32])}, open_rows=True)
    model = tw.compile(source)
    a, b, c = (feeds["x"] @ each.floats for each in weights)
    assert_agree(model.run(feeds), [(a * b - c).reshape(3, 200, 3, 32)])
    assert_narrow(model, *weights)
    return sum("matmul" in kernel.ops for kernel in model.kernels)


@pytest.mark.parametrize("kind", ["float32", "float16", "per_tensor", "uint4"])
def test_sibling_products_are_joined_and_stored_once(kind):
    assert projections([kind] * 3) == 1


def test_siblings_in_different_encodings_stay_apart():
    assert projections(["int8", "float16", "int8"]) == 2


@pytest.mark.parametrize("kind", ["float16", "uint8", "int4"])
def test_a_batch_norm_goes_into_the_scales_of_a_convolution(kind):
    w = stored(kind, "w", (96, 32, 3, 3), channels=0, depth=1)
    norm = {name: np.abs(floats(96)) + 0.5 for name in ("gain", "bias", "mean", "variance")}
    nodes = [
        make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        make_node("BatchNormalization", ["c", *norm], ["y"]),
    ]
    feeds = {"x": floats(1, 32, 6, 5)}
    original = make_model(nodes, feeds, ["y"], norm | {"w": w.floats})
    model = tw.compile(model_of([w], nodes, feeds, norm), optimize="size")
    assert_agree(model.run(feeds), reference_session(original).run(None, feeds))
    assert_narrow(model, w)
    assert not any("multiply" in kernel.ops for kernel in model.kernels)


@pytest.mark.parametrize("kind", ["uint8", "int8_blocks", "uint4"])
def test_the_zeros_that_fill_up_a_transposed_convolution_are_narrow_too(kind):
    w = stored(kind, "w", (64, 24, 3, 3), channels=1)
    nodes = [make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2])]
    feeds = {"x": floats(1, 64, 4, 5)}
    original = make_model(nodes, feeds, ["y"], {"w": w.floats})
    model = tw.compile(model_of([w], nodes, feeds), optimize="size")
    assert_agree(model.run(feeds), reference_session(original).run(None, feeds))
    assert weight_bytes(model) < 1.25 * w.bytes * 16 / 9


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_a_transposed_convolution_stays_narrow(kind):
    w = stored(kind, "w", (64, 24, 4, 4), channels=1)
    nodes = [make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2])]
    feeds = {"x": floats(1, 64, 4, 5)}
    original = make_model(nodes, feeds, ["y"], {"w": w.floats})
    model = tw.compile(model_of([w], nodes, feeds))
    assert_agree(model.run(feeds), reference_session(original).run(None, feeds))
    assert_narrow(model, w)


TIED = [
    make_node("Gather", ["table", "ids"], ["e"]),
    make_node("Tanh", ["e"], ["h"]),
    make_node("Transpose", ["table"], ["w"]),
    make_node("MatMul", ["h", "w"], ["y"]),
]


@pytest.mark.parametrize("kind", ["float32", "float16", "int8", "uint4"])
def test_a_tied_embedding_is_stored_once(kind):
    table = stored(kind, "table", (4500, 64), channels=0, depth=1)
    feeds = {"ids": np.random.randint(-4500, 4500, (2, 5))}
    model = tw.compile(model_of([table], TIED, feeds, open_rows=True))
    assert_agree(model.run(feeds), [np.tanh(table.floats[feeds["ids"]]) @ table.floats.T])
    assert_narrow(model, table)
    with pytest.raises(tw.InvalidInput, match="out of range"):
        model.run({"ids": np.full((1, 5), 4500)})


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize("kind", ["float32", "float16", "int8"])
def test_a_matrix_and_its_transpose_are_stored_once(kind, rows):
    w = stored(kind, "w", (200, 136))
    nodes = [*MATMUL, make_node("Gemm", ["y", "w"], ["z"], transB=1)]
    feeds = {"x": floats(rows, 200)}
    model = tw.compile(model_of([w], nodes, feeds))
    assert_agree(model.run(feeds), [feeds["x"] @ w.floats @ w.floats.T])
    assert len(model.kernels) == 2
    assert_narrow(model, w)


@pytest.mark.parametrize("kind", ["float32", "float16", "int8"])
def test_a_head_that_reads_most_of_a_table_shares_it(kind):
    table = stored(kind, "table", (4500, 64), channels=0, depth=1)
    head = [make_node("Slice", ["table", "start", "end"], ["w"])]
    head.append(make_node("Gemm", ["h", "w"], ["y"], transB=1))
    feeds, ends = {"ids": np.random.randint(0, 4500, 7)}, {"start": [1], "end": [4400]}
    ends = {name: np.int64(end) for name, end in ends.items()}
    model = tw.compile(model_of([table], [*TIED[:2], *head], feeds, ends, open_rows=True))
    assert_agree(model.run(feeds), [np.tanh(table.floats[feeds["ids"]]) @ table.floats[1:4400].T])
    assert_narrow(model, table)


def test_each_reader_of_unpacked_weights_decodes_its_own():
    w = stored("int8", "w", (200, 136))
    nodes = [make_node("Gemm", [f"h{i}", "w"], [f"h{i + 1}"], transB=i % 2) for i in range(4)]
    feeds = {"h0": floats(2, 200)}
    model = tw.compile(model_of([w], nodes, feeds))
    square = w.floats @ w.floats.T
    assert_agree(model.run(feeds), [feeds["h0"] @ square @ square])
    assert len(model.kernels) == 4
    assert_narrow(model, w)


def test_what_is_computed_from_a_view_of_shared_weights_is_still_folded():
    nodes = [*MATMUL, make_node("Transpose", ["w"], ["t"]), make_node("MatMul", ["y", "t"], ["z"])]
    nodes += [
        make_node("MatMul", ["t", "w"], ["square"]),
        make_node("MatMul", ["y", "square"], ["s"]),
    ]
    x, w = floats(1, 200), floats(200, 136)
    model = tw.compile(make_model(nodes, {"x": x}, ["z", "s"], {"w": w}))
    assert_agree(model.run({"x": x}), [x @ w @ w.T, x @ w @ w.T @ w])
    assert len(model.kernels) == 3


def test_a_larger_view_with_one_reader_is_still_folded():
    nodes = [make_node("Pad", ["narrow", "pads"], ["w"]), *MATMUL]
    constants = {"narrow": floats(256, 90), "pads": np.int64([0, 0, 0, 38])}
    model = tw.compile(make_model(nodes, {"x": floats(3, 256)}, ["y"], constants))
    assert [list(kernel.ops) for kernel in model.kernels] == [["matmul"]]


def test_a_convolution_and_its_transpose_share_their_filters_when_size_counts():
    w, feeds = stored("float32", "w", (64, 32, 3, 3)), {"x": floats(1, 32, 9, 9)}
    nodes = [make_node("Conv", ["x", "w"], ["h"], strides=[2, 2])]
    nodes.append(make_node("ConvTranspose", ["h", "w"], ["y"], strides=[2, 2]))
    source = model_of([w], nodes, feeds)
    model = tw.compile(source, optimize="size")
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))
    assert_narrow(model, w)


def test_filters_with_a_batch_norm_for_each_use_are_stored_once():
    w, feeds = stored("float32", "w", (48, 48, 3, 3)), {"h0": floats(1, 48, 9, 9)}
    nodes, norms = [], {}
    for i in range(2):
        norm = {f"{name}{i}": np.abs(floats(48)) + 0.5 for name in "gbmv"}
        nodes.append(make_node("Conv", [f"h{i}", "w"], [f"c{i}"], pads=[1] * 4))
        nodes.append(make_node("BatchNormalization", [f"c{i}", *norm], [f"h{i + 1}"]))
        norms |= norm
    source = model_of([w], nodes, feeds, norms)
    model = tw.compile(source, optimize="size")
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))
    assert_narrow(model, w)


def test_a_table_of_four_bits_is_read_in_place():
    table = stored("int4", "table", (90, 65), channels=0, depth=1)
    feeds = {"ids": np.random.randint(0, 90, 300)}
    model = tw.compile(model_of([table], TIED[:1], feeds))
    np.testing.assert_array_equal(model.run(feeds)[0], table.floats[feeds["ids"]])
    assert_narrow(model, table)


def test_products_of_different_heights_share_their_panels():
    w = stored("float32", "w", (200, 384))
    nodes = [*MATMUL, make_node("MatMul", ["v", "w"], ["z"]), make_node("Add", ["y", "z"], ["s"])]
    feeds = {"x": floats(40, 200), "v": floats(1, 200)}
    model = tw.compile(model_of([w], nodes, feeds))
    assert_agree(model.run(feeds), [(feeds["x"] + feeds["v"]) @ w.floats])
    assert_narrow(model, w)


def test_one_row_and_many_share_panels_where_their_multipliers_would_differ():
    feeds = {"x": np.ones((40, 256), np.uint8), "v": np.ones((1, 256), np.uint8)}
    w = np.random.randint(-128, 128, (256, 192), np.int8)
    nodes = [make_node("MatMulInteger", [x, "w"], [f"{x}w"]) for x in feeds]
    target = "llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n2"
    model = tw.compile(make_model(nodes, feeds, ["xw", "vw"], {"w": w}), target=target)
    assert weight_bytes(model) < 1.05 * w.size


def test_a_filter_bank_that_serves_several_sizes_is_stored_once():
    def compiled(sides):
        feeds = {f"x{side}": floats(1, 64, side, side) for side in sides}
        nodes = [make_node("Conv", [x, "w"], [f"y{x}"], pads=[1] * 4) for x in feeds]
        model = make_model(nodes, feeds, [f"y{x}" for x in feeds], {"w": floats(64, 64, 3, 3)})
        ours = tw.compile(model)
        assert_agree(ours.run(feeds), reference_session(model).run(None, feeds))
        return ours

    assert weight_bytes(compiled([3, 40, 10, 5, 1])) <= 1.05 * weight_bytes(compiled([40]))


@pytest.mark.parametrize("target", RUNNABLE_TARGETS)
@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    ("dtype", "zero", "spread"),
    [
        *[("int8", 0, 66), ("int8", 0, 128), ("int8", -7, 128), ("uint8", 128, 128)],
        ("uint8", 3, 128),
        ("int8", np.arange(4500) % 200 - 100, 128),
        ("uint8", np.arange(4500) % 256, 66),
        ("uint8", np.full(4500, 128), 128),
    ],
)
def test_an_integer_product_shares_its_table_with_a_gather(target, count, dtype, zero, spread):
    """With a spread of 66, a few pairs of weights are too large for a saturating multiplier."""
    middle = 128 if dtype == "uint8" else 0
    table = (np.random.randint(-spread, spread, (4500, 66)) + middle).astype(dtype)
    feeds = {"x": np.random.randint(0, 256, (count, 66), np.uint8), "ids": np.arange(4500)}
    nodes = [
        make_node("Transpose", ["table"], ["w"]),
        make_node("MatMulInteger", ["x", "w", "", "zero"], ["y"]),
        make_node("Gather", ["table", "ids"], ["rows"]),
    ]
    constants = {"table": table, "zero": np.array(zero, dtype)}
    alone, tied = (
        tw.compile(make_model(nodes, feeds, outputs, constants), target=target)
        for outputs in (["y"], ["y", "rows"])
    )
    y, rows = tied.run(feeds)
    np.testing.assert_array_equal(
        y, feeds["x"].astype(np.int32) @ (table.T.astype(np.int32) - zero)
    )
    np.testing.assert_array_equal(rows, table)
    assert weight_bytes(tied) <= 1.05 * weight_bytes(alone)
    assert weight_bytes(tied) <= 1.2 * table.nbytes


def test_bytes_stay_bytes_on_arm_without_dot_products():
    x, w = np.ones((20, 256), np.uint8), np.random.randint(-128, 128, (256, 192), np.int8)
    source = make_model([make_node("MatMulInteger", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    model = tw.compile(source, target="llvm -mtriple=aarch64-linux-gnu", optimize="size")
    assert weight_bytes(model) < 1.05 * w.size


@pytest.mark.parametrize(
    "cpu", ["x86_64-linux-gnu -mcpu=znver4", "aarch64-linux-gnu -mcpu=neoverse-n2"]
)
def test_a_tied_table_is_not_rounded_into_a_second_copy(cpu):
    table = stored("float32", "table", (4500, 64), channels=0, depth=1)
    source = model_of([table], TIED, {"ids": np.zeros((2, 5), np.int64)}, open_rows=True)
    assert_narrow(tw.compile(source, target=f"llvm -mtriple={cpu}", precision="bfloat16"), table)


def test_a_product_of_a_scaled_table_is_still_rounded():
    nodes = [*TIED[:2], make_node("Mul", ["table", "half"], ["scaled"])]
    nodes += [make_node("Transpose", ["scaled"], ["w"]), TIED[3]]
    constants = {"table": floats(4500, 64), "half": np.float32(0.5)}
    source = make_model(nodes, {"ids": np.zeros(5, np.int64)}, ["y"], constants)
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=znver4"
    model = tw.compile(source, target=target, precision="bfloat16")
    assert model.kernels[-1].implementation.endswith(", bfloat16")


def subgraph(nodes, inputs, outputs):
    def declared(names):
        return [helper.make_empty_tensor_value_info(name) for name in names]

    return helper.make_graph(nodes, "body", declared(inputs), declared(outputs))


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_branches_of_different_heights_share_their_panels(kind):
    w = stored(kind, "w", (200, 384))
    branches = {
        branch: subgraph([make_node("MatMul", [rows, "w"], [branch])], [], [branch])
        for branch, rows in (("then_branch", "x"), ("else_branch", "v"))
    }
    feeds = {"x": floats(40, 200), "v": floats(1, 200), "flag": np.array(True)}
    model = tw.compile(model_of([w], [make_node("If", ["flag"], ["y"], **branches)], feeds))
    for flag, rows in ((True, "x"), (False, "v")):
        assert_agree(model.run(feeds | {"flag": np.array(flag)}), [feeds[rows] @ w.floats])
    assert_narrow(model, w)


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_a_loop_and_both_branches_read_one_narrow_copy(kind):
    w = stored(kind, "w", (96, 96))

    def branch(op):
        product = make_node("Gemm", ["h", "w"], [f"{op}_p"], transB=1)
        return subgraph([product, make_node(op, [f"{op}_p"], [op])], [], [op])

    choice = make_node("If", ["flag"], ["r"], then_branch=branch("Tanh"), else_branch=branch("Sin"))
    body = subgraph([choice], ["i", "going", "h"], ["going", "r"])
    feeds = {"x": floats(2, 96) / 10, "flag": np.array(True), "count": np.array(2)}
    model = tw.compile(
        model_of([w], [make_node("Loop", ["count", "", "x"], ["y"], body=body)], feeds)
    )
    assert_agree(model.run(feeds), [np.tanh(np.tanh(feeds["x"] @ w.floats.T) @ w.floats.T)])
    assert_narrow(model, w)


def test_a_loop_that_starts_from_a_constant_shares_its_panels():
    w = stored("float32", "w", (384, 384))
    w.constants["start"] = floats(1, 384) / 10
    body = subgraph([make_node("MatMul", ["h", "w"], ["r"])], ["i", "going", "h"], ["going", "r"])
    nodes = [
        make_node("MatMul", ["x", "w"], ["p"]),
        make_node("Loop", ["count", "", "start"], ["q"], body=body),
        make_node("Add", ["p", "q"], ["y"]),
    ]
    feeds = {"x": floats(40, 384), "count": np.array(1)}
    model = tw.compile(model_of([w], nodes, feeds))
    assert_agree(model.run(feeds), [(feeds["x"] + w.constants["start"]) @ w.floats])
    assert_narrow(model, w)


def test_four_bit_tensors_are_refused_where_bytes_would_differ():
    constants = {"scale": np.float32(1), "zero": np.zeros((), ml_dtypes.int4)}
    nodes = [make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])]
    with pytest.raises(tw.Unsupported, match='output "y": int4'):
        tw.compile(make_model(nodes, {"x": floats(3)}, ["y"], constants))


def test_too_few_blocked_scales_are_refused():
    w = stored("int4", "w", (96, 40))
    w.constants["w_scale"] = w.constants["w_scale"][:2]
    with pytest.raises(tw.InvalidModel, match="2 scales along axis 0, not 3"):
        tw.compile(model_of([w], MATMUL, {"x": floats(1, 96)}))


@pytest.mark.parametrize("op", ["Tile", "Concat"])
def test_folding_does_not_compound(op):
    table = floats(16_384)
    nodes = [
        make_node("Tile", [f"t{i}", "twice"], [f"t{i + 1}"])
        if op == "Tile"
        else make_node("Concat", [f"t{i}"] * 2, [f"t{i + 1}"], axis=0)
        for i in range(8)
    ]
    nodes.append(make_node("Gather", ["t8", "i"], ["y"]))
    feeds = {"i": np.int64([-1, 70_000])}
    model = tw.compile(make_model(nodes, feeds, ["y"], {"t0": table, "twice": np.int64([2])}))
    np.testing.assert_array_equal(model.run(feeds)[0], np.tile(table, 256)[feeds["i"]])
    assert weight_bytes(model) <= (4 if op == "Tile" else 16) * table.nbytes


def rounded(w, kind):
    """A matrix [depth, columns] as docs/quantization.md says that it is rounded."""
    if kind == "float16":
        return w.astype(np.float16).astype(np.float32)
    if kind == "int8":
        scale = np.abs(w).max(0) / np.float32(127)
        return np.round(w / np.where(scale == 0, 1, scale)) * scale
    blocks = []
    for block in np.split(w, range(32, len(w), 32)):
        extreme = np.where(-block.min(0) > block.max(0), block.min(0), block.max(0))
        scale = (extreme / -8).astype(ml_dtypes.bfloat16).astype(np.float32)
        blocks.append(np.round(block / np.where(scale == 0, 1, scale)).clip(-8, 7) * scale)
    return np.concatenate(blocks)


REQUESTS = {"float16": 16, "int8": 8, "int4": 4.5}


@pytest.mark.parametrize("given", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", REQUESTS)
def test_weights_are_rounded_as_documented(kind, given):
    w = stored(given, "w", (300, 96))
    w.floats[:, 5] = next(iter(w.constants.values()))[:, 5] = 0
    feeds = {"x": floats(9, 300)}
    model = tw.compile(model_of([w], MATMUL, feeds), weights=kind)
    assert_agree(model.run(feeds), [feeds["x"] @ rounded(w.floats, kind)], 1e-5)
    assert weight_bytes(model) < 1.1 * w.floats.size * REQUESTS[kind] / 8


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ("float32", "int8"),
        ("float16", "int8"),
        *((given, "int4") for given in ("bfloat16", "per_tensor", "int8")),
    ],
)
def test_a_rounded_embedding_stays_tied(given, kind):
    table = stored(given, "table", (4500, 64))
    feeds = {"ids": np.random.randint(0, 4500, 7)}
    model = tw.compile(model_of([table], TIED, feeds), weights=kind)
    w = rounded(table.floats.T, kind)
    assert_agree(model.run(feeds), [np.tanh(w.T[feeds["ids"]]) @ w])
    assert weight_bytes(model) < 1.2 * table.floats.size * REQUESTS[kind] / 8


def test_a_rounded_table_of_halves_stays_tied_whatever_reads_its_rows():
    nodes = [TIED[0], make_node("Concat", ["e", "x"], ["h"], axis=0), *TIED[2:]]
    table = floats(4500, 64).astype(np.float16)
    feeds = {"ids": np.random.randint(0, 4500, 7), "x": floats(2, 64).astype(np.float16)}
    model = tw.compile(make_model(nodes, feeds, ["y", "e"], {"table": table}), weights="int8")
    w = rounded(table.astype(np.float32).T, "int8")
    y, rows = model.run(feeds)
    np.testing.assert_allclose(rows, w.T[feeds["ids"]], rtol=1e-3)
    assert_agree([y], [(np.concatenate([rows, feeds["x"]]) @ w).astype(np.float16)], 2e-3)
    assert weight_bytes(model) < 1.2 * table.size


def test_a_rounded_convolution_is_not_enlarged_again():
    w = floats(48, 64, 3, 3)
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    feeds = {"x": floats(1, 64, 16, 16)}
    model = tw.compile(make_model(nodes, feeds, ["y"], {"w": w}), weights="int8")
    expected = rounded(w.reshape(48, -1).T, "int8").T.reshape(w.shape)
    oracle = reference_session(make_model(nodes, feeds, ["y"], {"w": expected}))
    assert_agree(model.run(feeds), oracle.run(None, feeds))
    assert weight_bytes(model) < 1.25 * w.size


@pytest.mark.parametrize("size", [1e-20, 1e20])
def test_rounding_keeps_the_range_of_float32(size):
    w, x = floats(64, 48) * np.float32(size), floats(3, 64)
    source = make_model(MATMUL, {"x": x}, ["y"], {"w": w})
    for kind, tolerance in {"float16": 1e-3, "int4": 0.2}.items():
        (y,) = tw.compile(source, weights=kind).run({"x": x})
        assert_agree([y / np.float32(size)], [x @ w / np.float32(size)], tolerance)


def test_float16_keeps_infinities():
    w = floats(64, 48).astype(np.float16).astype(np.float32)
    w[3, 1], w[4, 2] = np.inf, -np.inf
    x = np.ones((2, 64), np.float32)
    (y,) = tw.compile(make_model(MATMUL, {"x": x}, ["y"], {"w": w}), weights="float16").run(
        {"x": x}
    )
    np.testing.assert_allclose(y, np.tile(w.sum(0), (2, 1)), atol=1e-4)


@pytest.mark.parametrize("kind", ["float16", "int8", "uint4"])
def test_a_cast_of_decoded_weights_rounds_them(kind):
    w = stored(kind, "wide", (64, 48))
    nodes = [
        make_node("Cast", ["wide"], ["rounded"], to=TensorProto.BFLOAT16),
        make_node("Cast", ["rounded"], ["w"], to=TensorProto.FLOAT),
        *MATMUL,
    ]
    feeds = {"x": np.eye(64, dtype=np.float32)}
    (y,) = tw.compile(model_of([w], nodes, feeds)).run(feeds)
    np.testing.assert_array_equal(y, w.floats.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_integers_that_are_cast_to_halves_stay_narrow():
    levels = np.random.randint(-127, 128, (256, 96)).astype(np.int8)
    nodes = [
        make_node("Cast", ["q"], ["halves"], to=TensorProto.FLOAT16),
        make_node("Cast", ["halves"], ["w"], to=TensorProto.FLOAT),
        *MATMUL,
    ]
    feeds = {"x": floats(3, 256)}
    model = tw.compile(make_model(nodes, feeds, ["y"], {"q": levels}))
    assert_agree(model.run(feeds), [feeds["x"] @ levels])
    assert weight_bytes(model) < 1.25 * levels.size


def test_narrower_weights_are_left_as_they_are():
    w = stored("uint4", "w", (64, 48))
    feeds = {"x": floats(3, 64)}
    model = tw.compile(model_of([w], MATMUL, feeds), weights="int8")
    assert_agree(model.run(feeds), [feeds["x"] @ w.floats])


def test_the_command_line_takes_the_option():
    source = model_of([stored("float32", "w", (256, 96))], MATMUL, {"x": floats(1, 256)})
    onnx.save(source, "model.onnx")
    tilewright("compile", "model.onnx", "--weights", "int8", "-o", "model.so")
    assert weight_bytes(tw.load("model.so")) < 1.25 * 256 * 96
    with pytest.raises(tw.InvalidInput, match=r'"int3"; choose one of float16, int8, int4'):
        tw.compile(source, weights="int3")
