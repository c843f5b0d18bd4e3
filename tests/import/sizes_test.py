"""Sizes that arrive at run time or that data decides. One library meets every feed."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import check_feeds, floats, parse
from tilewright import onnx_backend


def test_either_of_two_symbolic_sizes_may_be_the_one_that_broadcasts():
    model = parse("g (float[a, b] x, float[c, d] z) => (float[?, ?] y) { y = Sub(x, z) }")
    shapes = [((3, 9), (3, 9)), ((1, 9), (3, 1)), ((3, 1), (1, 9)), ((0, 1), (1, 4))]
    check_feeds(model, [{"x": floats(*x), "z": floats(*z)} for x, z in shapes])


def test_a_symbolic_size_may_meet_the_fixed_size_of_weights():
    model = parse("g (float[n, k] x, float[5, 20] w) => (float[n, 20] y) { y = MatMul(x, w) }")
    check_feeds(model, [{"x": floats(7, 5)}], constants={"w": floats(5, 20)})


def test_shapes_may_arrive_as_values():
    model = parse("""
        g (float[n] x, int64[2] shape, int64[2] repeats, int64[4] pads) => (float[?, ?] y) {
            matrix = Reshape(x, shape)
            tiled = Tile(matrix, repeats)
            y = Pad(tiled, pads)
        }""")
    values = [(12, [3, -1], [1, 2], [0, 1, 2, 0]), (6, [0, 1], [3, 1], [-1, 0, 0, 4])]
    feeds = [
        {"x": floats(n), "shape": np.array(s), "repeats": np.array(r), "pads": np.array(p)}
        for n, s, r, p in values
    ]
    check_feeds(model, feeds)


def test_rows_that_data_selects_flow_on_through_a_product():
    model = parse("""
        g (float[n, 8] x, float[n] scores, float[8, 20] w) => (float[?, 20] y, float[?] best)
                <float zero = {0}, int64[1] last = {1}> {
            keep = Greater(scores, zero)
            rows = Compress<axis = 0>(x, keep)
            product = MatMul(rows, w)
            y = Softmax(product)
            best = ReduceMax<keepdims = 0>(y, last)
        }""")
    scores = [floats(50), -np.ones(4, np.float32), np.ones(1, np.float32), floats(200)]
    feeds = [{"x": floats(len(each), 8), "scores": each} for each in scores]
    check_feeds(model, feeds, constants={"w": floats(8, 20)})


def test_the_boxes_that_survive_suppression_are_gathered_and_ranked():
    model = parse("""
        g (float[1, n, 4] boxes, float[1, 3, n] scores, float[1] least)
                => (float[1, ?, 4] kept, float[?] ranked, int64[?] order)
                <int64[1] limit = {20}, float[1] overlap = {0.3}, int64 two = {2}> {
            found = NonMaxSuppression(boxes, scores, limit, overlap, least)
            which = Gather<axis = 1>(found, two)
            kept = Gather<axis = 1>(boxes, which)
            chosen = GatherND(scores, found)
            total = Shape(chosen)
            ranked, order = TopK(chosen, total)
        }""")
    feeds = [
        {"boxes": floats(1, n, 4), "scores": floats(1, 3, n), "least": np.float32([least])}
        for n, least in ((100, 0), (7, -9), (30, 99))
    ]
    check_feeds(model, feeds)


def test_an_encoder_and_a_decoder_of_images_take_any_height_and_width():
    model = parse("""
        g (float[n, 3, h, w] x, float[16, 3, 3, 3] down, float[16, 8, 4, 4] up)
                => (float[n, 11, h, w] y) {
            small = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, down)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(small)
            grown = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(pooled, up)
            size = Shape<start = 2>(x)
            fitted = Resize<mode = "linear", axes = [2, 3]>(grown, "", "", size)
            y = Concat<axis = 1>(x, fitted)
        }""")
    weights = {"down": floats(16, 3, 3, 3), "up": floats(16, 8, 4, 4)}
    shapes = [(1, 3, 16, 16), (2, 3, 13, 31), (1, 3, 3, 4)]
    check_feeds(model, [{"x": floats(*shape)} for shape in shapes], constants=weights)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, z)", "size [34] cannot be broadcast to [34]"),
        ("MatMul(x, z)", "3 columns but the second has 5 rows"),
        ("Concat<axis = 0>(x, z)", "sizes 3 and 4"),
    ],
)
def test_sizes_that_contradict_each_other_name_the_node(node, message):
    model = tw.compile(
        parse(f"g (float[a, b] x, float[c, d] z) => (float[?, ?] y) {{ [meet] y = {node} }}")
    )
    with pytest.raises(tw.InvalidInput, match=f'"meet".*{message}'):
        model.run({"x": floats(5, 3), "z": floats(5, 4)})
    assert model.run({"x": floats(2, 2), "z": floats(2, 2)})[0].shape[1] == 2


def test_an_axis_that_an_input_gives_must_be_fixed():
    model = parse("g (float[2, 3] x, int64[1] axes) => (float[?, ?] y) { y = ReduceSum(x, axes) }")
    with pytest.raises(tw.Unsupported, match='--constant "axes"'):
        tw.compile(model)
    x, prepared = floats(2, 3), onnx_backend.prepare(model)
    for axis in (0, 1, 0):
        (y,) = prepared.run([x, np.array([axis])])
        np.testing.assert_allclose(y, x.sum(axis, keepdims=True), atol=1e-6)


def test_sizes_may_decide_the_rank_of_an_output():
    model = parse("g (float[n, 1, m] x) => (y) { s = Squeeze(x) y = Neg(s) }")
    check_feeds(model, [{"x": floats(n, 1, m)} for n in (1, 2, 0) for m in (1, 3)])
    compiled, x = tw.compile(model), floats(1, 1, 3)
    for shape in ((3,), (1, 3)):
        (y,) = compiled.run({"x": x}, out=[np.empty(shape, np.float32)])
        np.testing.assert_array_equal(y, -x.reshape(shape))


def test_squeezes_whose_ranks_meet_again_do_not_copy_the_rest_of_the_graph():
    steps = "".join(
        f"""keep{i} = Greater(x{i}, zero) at{i} = NonZero(keep{i}) flat{i} = Squeeze(at{i})
            rows{i} = Gather(x{i}, flat{i}) list{i} = Reshape(rows{i}, all)
            x{i + 1} = Sub(list{i}, one)
        """
        for i in range(8)
    )
    constants = "<float zero = {0}, float one = {1}, int64[1] all = {-1}>"
    model = parse(f"g (float[n] x0) => (float[?] x8) {constants} {{ {steps} }}")
    compiled = tw.compile(model)
    assert compiled.source("graph").count("if(") == 8
    for x in (np.arange(12), np.array([0, 9]), np.arange(3)):
        assert compiled.run({"x0": x.astype(np.float32)})[0].tolist() == (x[x > 7] - 8).tolist()


def test_squeezed_outputs_do_not_multiply_each_others_cases():
    heads = range(10)
    inputs = ", ".join(f"float[n{i}, 2] x{i}" for i in heads)
    steps = " ".join(f"y{i} = Squeeze(x{i})" for i in heads)
    model = parse(f"g ({inputs}) => ({', '.join(f'y{i}' for i in heads)}) {{ {steps} }}")
    check_feeds(model, [{f"x{i}": floats(1 + i % period, 2) for i in heads} for period in (1, 3)])


def test_a_squeezed_tensor_may_go_into_a_sequence():
    model = parse("""g (float[n, 3] x) => (y) {
        row = Squeeze(x)
        both = SequenceConstruct(row, row)
        y = ConcatFromSequence<axis = 0, new_axis = 1>(both)
    }""")
    check_feeds(model, [{"x": floats(n, 3)} for n in (1, 4)])


def test_sizes_of_one_name_may_differ_unless_an_operator_equates_them():
    model = parse("""
        g (float[batch, length] a, float[batch, length] mask, float[batch, length] b)
                => (float[batch, ?] y) {
            masked = Mul(a, mask)
            y = Concat<axis = 1>(masked, b)
        }""")
    feeds = {"a": floats(2, 3), "mask": floats(2, 3), "b": floats(2, 5)}
    check_feeds(model, [feeds])
    compiled = tw.compile(model)
    assert [list(each.shape) for each in compiled.inputs] == [["batch", "length"]] * 3
    assert "select" not in compiled.source("graph")
    with pytest.raises(tw.InvalidInput, match='"length" is 3 in input "a", but 4 on axis 1 of'):
        compiled.run(feeds | {"mask": floats(2, 4)})
    with pytest.raises(tw.InvalidInput, match='"batch" is 2 in input "a", but 1 on axis 0 of'):
        compiled.run(feeds | {"b": floats(1, 5)})
    pinned = tw.compile(model, shapes={name: x.shape for name, x in feeds.items()})
    assert pinned.run(feeds)[0].shape == (2, 8)


def test_two_axes_of_one_input_may_share_a_name():
    model = parse("g (float[n, n] x) => (float[n, n] y) { t = Transpose(x) y = MatMul(x, t) }")
    check_feeds(model, [{"x": floats(2, 5)}, {"x": floats(3, 3)}])


def test_corners_of_a_fractional_size_are_aligned_only_where_the_meaning_is_known():
    model = parse("""g (float[1, 1, h, w] x) => (y) <float[4] s = {1, 1, 0.6, 1.5}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , s) }""")
    feeds = {"x": floats(1, 1, 7, 5)}
    with pytest.raises(tw.InvalidInput, match="runtimes disagree"):
        tw.compile(model).run(feeds)
    model.producer_name = "pytorch"
    check_feeds(model, [feeds])


def test_a_sum_of_one_repeated_integer_is_a_size():
    model = parse("""g (float[a, b] x) => (int32[?] rows, float[?] y) <int64[1] one = {1}> {
        shape = Shape(x)
        threes = ConstantOfShape<value = int64[1] {3}>(shape)
        narrow = Cast<to = 6>(threes)
        rows = ReduceSum<keepdims = 0>(narrow, one)
        all = ReduceSum(threes)
        count = Reshape(all, one)
        y = ConstantOfShape(count) }""")
    check_feeds(model, [{"x": floats(*shape)} for shape in [(2, 5), (1, 1), (3, 0)]])
    assert "read_sizes" not in tw.compile(model).source("graph")
