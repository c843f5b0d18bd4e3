"""Sequences and optionals. One library meets every feed, and ONNX Runtime judges it."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session

YES, NO = np.array(True), np.array(False)


def check(text, all_feeds):
    model = parse(text)
    compiled, reference = tw.compile(model), reference_session(model)
    for feeds in all_feeds:
        feeds = {name: np.asarray(value) for name, value in feeds.items()}
        assert_agree(compiled.run(feeds), reference.run(None, feeds))
    return compiled


def test_a_list_that_the_graph_spells_out_leaves_no_trace():
    compiled = check(
        """g (float[n, 2] x, float[3] v) => (float[?, 2] y, float[3] z, int64 count)
                <int64 zero = {0}, int64 one = {1}> {
            a = SequenceConstruct(x, v)
            b = SequenceInsert(a, x)
            z = SequenceAt(b, one)
            c = SequenceErase(b, one)
            d = SequenceInsert(c, x, zero)
            count = SequenceLength(d)
            y = ConcatFromSequence<axis = 0>(d)
        }""",
        [{"x": floats(n, 2), "v": floats(3)} for n in (3, 1)],
    )
    assert "if(" not in compiled.source("graph")


def test_positions_may_arrive_at_run_time():
    compiled = check(
        """g (float[2, a] x, float[2, b] z, int64 i, int64 j) => (float[2, ?] y, float[2, ?] item) {
            w = Neg(x)
            s = SequenceConstruct(x, z, w)
            item = SequenceAt(s, j)
            more = SequenceInsert(s, z, i)
            fewer = SequenceErase(more, j)
            y = ConcatFromSequence<axis = -1>(fewer)
        }""",
        [
            {"x": floats(2, 3), "z": floats(2, 5), "i": i, "j": j}
            for i, j in ((0, 0), (3, -1), (-2, 2), (1, -3))
        ],
    )
    feeds = {"x": floats(2, 1), "z": floats(2, 1), "i": np.array(0), "j": np.array(3)}
    with pytest.raises(tw.InvalidInput, match="position 3 is outside a sequence of 3 items"):
        compiled.run(feeds)


@pytest.mark.parametrize(
    ("split", "join"),
    [
        ("<axis = 1, keepdims = 0>(x)", "axis = 2, new_axis = 1"),
        ("<axis = 1, keepdims = 0>(x, one)", "axis = 1"),
        ("<axis = 1>(x)", "axis = 0"),
        ("<axis = 1>(x, two)", "axis = 1"),
        ("<axis = -2>(x, sizes)", "axis = 1"),
    ],
)
def test_an_open_axis_is_split_and_joined(split, join):
    check(
        f"""g (float[2, n, 3] x, int64[k] sizes) => (y, last, int64 count)
                <int64 one = {{1}}, int64 two = {{2}}, int64 end = {{-1}}> {{
            s = SplitToSequence{split}
            last = SequenceAt(s, end)
            count = SequenceLength(s)
            y = ConcatFromSequence<{join}>(s)
        }}""",
        [{"x": floats(2, sum(sizes), 3), "sizes": sizes} for sizes in ([1, 4, 2], [4], [1])],
    )


def test_rows_are_repeated_as_pytorch_exports_it():
    compiled = check(
        """g (float[n, 3] x, int64[m] repeats) => (float[?, 3] y, int64[?, ?] steps)
                <int64[1] three = {3}, bool yes = {1}> {
            count = Shape(repeats)
            ones = ConstantOfShape<value = int64[1] {1}>(count)
            times = SplitToSequence(repeats, ones)
            rows = SplitToSequence(x, ones)
            none = SequenceEmpty()
            all, steps = Loop(count, yes, none)<body = b (int64[1] i, bool go, seq(float[?, ?]) s)
                    => (bool again, seq(float[?, ?]) more, int64[1] step) {
                again = Identity(go)
                step = Identity(i)
                often = SequenceAt(times, i)
                row = SequenceAt(rows, i)
                shape = Concat<axis = 0>(often, three)
                copies = Expand(row, shape)
                more = SequenceInsert(s, copies)
            }>
            y = ConcatFromSequence<axis = 0>(all)
        }""",
        [{"x": floats(len(repeats), 3), "repeats": repeats} for repeats in ([2, 0, 3], [1])],
    )
    with pytest.raises(tw.InvalidInput, match="add up to 2 but the axis has the size 3"):
        compiled.run({"x": floats(3, 3), "repeats": [1, 1]})


@pytest.mark.parametrize(
    ("item", "join"),
    [
        ("Gather(x, i)", "axis = 1, new_axis = 1"),
        ("Slice(x, first, end)", "axis = 0"),
        ("Slice(x, first, end, one)", "axis = 1"),
    ],
)
def test_a_loop_appends_in_place(item, join):
    compiled = check(
        f"""g (int64 n, float[6, 7] x) => (y) <int64[1] first = {{0}}, int64[1] one = {{1}}> {{
            none = SequenceEmpty()
            s = Loop(n, "", none) <body = step (int64 i, bool go, p) => (bool more, q) {{
                more = Identity(go)
                end = Add(one, i)
                item = {item}
                q = SequenceInsert(p, item)
            }}>
            y = ConcatFromSequence<{join}>(s)
        }}""",
        [{"n": n, "x": floats(6, 7)} for n in (1, 6, 2)],
    )
    assert "appends=[0" in compiled.source("graph")
    with pytest.raises(tw.InvalidInput, match="the sequence is empty"):
        compiled.run({"n": np.array(0), "x": floats(6, 7)})


def test_nested_loops_and_branches_read_and_extend_one_list():
    compiled = check(
        """g (int64 n, float[m] x) => (float[?, m] y) <int64 two = {2}, int64 last = {-1}> {
            start = SequenceConstruct(x)
            s = Loop(n, "", start) <body = outer (int64 i, bool go, p) => (bool more, q) {
                more = Identity(go)
                q = Loop(i, "", p) <body = inner (int64 j, bool on, r) => (bool again, t) {
                    again = Identity(on)
                    parity = Mod(j, two)
                    odd = Cast<to = 9>(parity)
                    t = If(odd) <then_branch = a () => (same) { same = Identity(r) },
                                 else_branch = b () => (longer) {
                                     previous = SequenceAt(r, last)
                                     next = Add(previous, x)
                                     longer = SequenceInsert(r, next)
                                 }>
                }>
            }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(s)
        }""",
        [{"n": n, "x": floats(m)} for n, m in ((0, 2), (2, 5), (7, 3))],
    )
    assert compiled.source("graph").count("appends=[0]") == 2


def test_a_loop_may_keep_a_window():
    check(
        """g (int64 n, float[a] x, float[b] z) => (float[?] y) <int64 zero = {0}> {
            start = SequenceConstruct(x, z, x)
            s = Loop(n, "", start) <body = step (int64 i, bool go, p) => (bool more, q) {
                more = Identity(go)
                oldest = SequenceAt(p, zero)
                rest = SequenceErase(p, zero)
                next = Add(oldest, oldest)
                q = SequenceInsert(rest, next)
            }>
            y = ConcatFromSequence<axis = 0>(s)
        }""",
        [{"n": n, "x": floats(2), "z": floats(3)} for n in (0, 1, 5)],
    )


@pytest.mark.parametrize("source", ["SequenceConstruct(x, x)", "SplitToSequence(x, two)"])
def test_a_graph_is_mapped_over_items(source):
    check(
        f"""g (float[n, 3] x, float[3] v) => (float[?, 3] y, int64[?] sizes) <int64 two = {{2}}> {{
            s = {source}
            sums, shapes = SequenceMap(s, s, v) <body = each (float[?, 3] a, float[?, 3] b,
                    float[3] c) => (float[?, 3] sum, int64[2] shape) {{
                sum = Sum(a, b, c)
                shape = Shape(a)
            }}>
            y = ConcatFromSequence<axis = 0>(sums)
            sizes = ConcatFromSequence<axis = 0>(shapes)
        }}""",
        [{"x": floats(n, 3), "v": floats(3)} for n in (5, 4, 1)],
    )


OPTIONAL = """g (bool c, int64 n, float[m] x) => (float[m] y, bool has) {
    maybe = If(c) <then_branch = t () => (optional(float[m]) a) { a = Optional(x) },
                   else_branch = e () => (optional(float[m]) b) {
                       b = Optional<type = float[m]>()
                   }>
    kept = Loop(n, "", maybe) <body = step (int64 i, bool go, optional(float[m]) p)
            => (bool more, optional(float[m]) q) {
        more = Identity(go)
        known = OptionalHasElement(p)
        value = If(known) <then_branch = t () => (float[m] twice) {
                               old = OptionalGetElement(p)
                               twice = Add(old, old)
                           },
                           else_branch = e () => (float[m] fresh) { fresh = Neg(x) }>
        q = Optional(value)
    }>
    has = OptionalHasElement(maybe)
    y = OptionalGetElement(kept)
}"""


def test_an_optional_passes_through_a_branch_and_a_loop():
    compiled, x = tw.compile(parse(OPTIONAL)), floats(4)
    for c, n, factor in ((YES, 0, 1), (YES, 2, 4), (NO, 1, -1), (NO, 3, -4)):
        assert_agree(compiled.run({"c": c, "n": np.array(n), "x": x}), [x * factor, c])
    with pytest.raises(tw.InvalidInput, match="the optional is empty"):
        compiled.run({"c": NO, "n": np.array(0), "x": x})


def test_a_model_takes_and_gives_only_tensors():
    with pytest.raises(tw.Unsupported, match=r'output "s".*must be tensors'):
        tw.compile(parse("g (float[2] x) => (seq(float[2]) s) { s = SequenceConstruct(x) }"))
    with pytest.raises(tw.Unsupported, match=r'input "s".*must be tensors'):
        tw.compile(parse("g (seq(float[2]) s) => (int64 n) { n = SequenceLength(s) }"))
    with pytest.raises(tw.InvalidModel, match="expected a tensor"):
        tw.compile(parse("g (float[2] x) => (y) { s = SequenceConstruct(x) y = Relu(s) }"))
