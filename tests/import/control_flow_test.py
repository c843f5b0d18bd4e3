"""If, Loop, Scan and functions. One library meets every feed, and ONNX Runtime judges it."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, check_feeds, floats, parse

YES, NO = np.array(True), np.array(False)


def count(value):
    return np.array(value, np.int64)


def test_branches_may_give_different_sizes():
    model = parse("""
        g (bool c, float[n, 3] x) => (float[?, 3] y, float[3] total) <int64[1] first = {0}> {
            y = If(c) <then_branch = t () => (float[?, 3] a) { a = Concat<axis = 0>(x, x) },
                       else_branch = e () => (float[?, 3] b) { b = Relu(x) }>
            total = ReduceSum<keepdims = 0>(y, first)
        }""")
    check_feeds(model, [{"c": c, "x": floats(n, 3)} for c in (YES, NO) for n in (5, 0, 40, 1)])


def test_a_branch_may_hand_on_a_constant_an_input_or_one_value_twice():
    model = parse("""
        g (bool c, float[2] x) => (float[2] y, float[2] z) {
            y, z = If(c) <
                then_branch = t () => (float[2] a, float[2] b) {
                    a = Constant<value = float[2] {7, 8}>()
                    b = Identity(x)
                },
                else_branch = e () => (float[2] p, float[2] q) { p = Neg(x) q = Identity(p) }>
        }""")
    check_feeds(model, [{"c": c, "x": floats(2)} for c in (YES, NO, YES)])


def test_a_branch_that_is_not_taken_cannot_fail():
    model = parse("""
        g (bool c, int64[2] x) => (int64[2] y) <int64[2] top = {6, 8}, int64[2] zero = {0, 0}> {
            y = If(c) <then_branch = t () => (int64[2] a) { [bad] a = Div(top, zero) },
                       else_branch = e () => (int64[2] b) { b = Add(x, top) }>
        }""")
    compiled = tw.compile(model)
    x = np.array([1, 2])
    with pytest.raises(tw.InvalidInput, match=r'"bad".*division by zero'):
        compiled.run({"c": YES, "x": x})
    assert compiled.run({"c": NO, "x": x})[0].tolist() == [7, 10]


def test_a_size_may_choose_between_ranks_that_meet_again():
    model = parse("""
        g (float[n, m] x) => (float[?] y)
                <int64 one = {1}, int64[1] axis = {1}, int64[1] all = {-1}> {
            shape = Shape(x)
            m = Gather(shape, one)
            single = Equal(m, one)
            z = If(single) <then_branch = t () => (float[?] a) { a = Squeeze(x, axis) },
                            else_branch = e () => (float[?, ?] b) { b = Neg(x) }>
            y = Reshape(z, all)
        }""")
    check_feeds(model, [{"x": floats(3, m)} for m in (1, 4)])


def test_carried_values_may_change_places():
    model = parse("""
        g (int64 n, float[3] a0, float[3] b0) => (float[3] a, float[3] b, float[?, 3] all) {
            a, b, all = Loop(n, "", a0, b0) <body = step (int64 i, bool go, float[3] p, float[3] q)
                    => (bool more, float[3] r, float[3] s, float[3] row) {
                more = Identity(go)
                r = Add(p, q)
                s = Identity(p)
                row = Identity(q)
            }>
        }""")
    check_feeds(model, [{"n": count(n), "a0": floats(3), "b0": floats(3)} for n in (1, 9, 0, 2)])


def test_data_may_end_a_loop_whose_state_grows():
    model = parse("""
        g (float[n] x, float limit, bool start) => (float[?] y, int64[?] steps) {
            y, steps = Loop("", start, x) <body = step (int64 i, bool go, float[?] p)
                    => (bool more, float[?] q, int64 row) {
                sizes = Abs(p)
                q = Concat<axis = 0>(p, sizes)
                total = ReduceL1<keepdims = 0>(q)
                more = Less(total, limit)
                row = Identity(i)
            }>
        }""")
    limits = [np.array(limit, np.float32) for limit in (0, 1000, 20)]
    feeds = [{"x": floats(3), "limit": limit, "start": YES} for limit in limits]
    check_feeds(model, [*feeds, feeds[1] | {"start": NO}])


def test_loops_and_branches_nest():
    model = parse("""
        g (int64 n, float[2, 4] x, float[4, 4] w) => (float[2, 4] y) <int64 two = {2}> {
            y = Loop(n, "", x) <body = outer (int64 i, bool go, float[2, 4] p)
                    => (bool more, float[2, 4] q) {
                more = Identity(go)
                q = Loop(i, "", p) <body = inner (int64 j, bool on, float[2, 4] r)
                        => (bool again, float[2, 4] s) {
                    again = Identity(on)
                    parity = Mod(j, two)
                    odd = Cast<to = 9>(parity)
                    s = If(odd) <then_branch = t () => (float[2, 4] a) { a = Add(r, p) },
                                 else_branch = e () => (float[2, 4] b) {
                                     product = MatMul(r, w)
                                     b = Tanh(product)
                                 }>
                }>
            }>
        }""")
    feeds = [{"n": count(n), "x": floats(2, 4), "w": floats(4, 4) / 4} for n in (0, 1, 2, 5)]
    check_feeds(model, feeds)


def test_a_stacked_output_may_have_a_size_that_data_decides():
    model = parse("""
        g (int64 n, float[m] x) => (int64[?, 1, ?] y) {
            y = Loop(n, "") <body = step (int64 i, bool go) => (bool more, int64[1, ?] row) {
                more = Identity(go)
                positive = Relu(x)
                found = NonZero(positive)
                row = Add(found, i)
            }>
        }""")
    check_feeds(model, [{"n": count(n), "x": floats(m)} for n, m in ((3, 9), (1, 30), (4, 2))])


def test_a_scan_runs_along_any_axis_in_either_direction():
    model = parse("""
        g (float[b] start, float[b, t] x, float[t, b] z) => (float[b] last, float[b, t] y) {
            last, y = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0],
                    scan_input_directions = [1, 0], scan_output_axes = [1],
                    scan_output_directions = [1],
                    body = step (float[b] p, float[b] u, float[b] v) => (float[b] q, float[b] row) {
                scaled = Mul(p, u)
                q = Add(scaled, v)
                row = Neg(q)
            }>
        }""")
    sizes = ((2, 5), (9, 1), (1, 3))
    check_feeds(
        model, [{"start": floats(b), "x": floats(b, t), "z": floats(t, b)} for b, t in sizes]
    )


def test_functions_call_each_other_and_hand_on_attributes():
    model = parse("""
        g (float[n] x) => (float[n] y) { a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope: float = 0.25> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <slope> (p) => (q) {
            r = local.Leak<slope: float = @slope>(p)
            q = local.Leak<slope: float = @slope>(r)
        }""")
    x = floats(9)
    assert_agree(tw.compile(model).run({"x": x}), [np.where(x < 0, x / 16, x)])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_one_recurrent_library_serves_every_batch_and_length(op, gates, direction):
    d, width = 1 + (direction == "bidirectional"), gates * 10
    model = parse(f"""
        g (float[t, b, 7] x, int32[b] lengths, float[{d}, {width}, 7] w, float[{d}, {width}, 10] r,
           float[{d}, {2 * width}] bias) => (float[t, {d}, b, 10] y, float[{d}, b, 10] last) {{
            y, last = {op}<hidden_size = 10, direction = "{direction}">(x, w, r, bias, lengths)
        }}""")
    weights = {
        "w": floats(d, width, 7),
        "r": floats(d, width, 10) / 4,
        "bias": floats(d, 2 * width),
    }
    feeds = [
        {"x": floats(max(lengths), len(lengths), 7), "lengths": np.int32(lengths)}
        for lengths in ([1], [6, 2, 4], [3] * 9)
    ]
    check_feeds(model, feeds, constants=weights)
