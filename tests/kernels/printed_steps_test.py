"""A schedule that is printed as Python takes the same steps when it is run."""

import ast
import contextlib
import json
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from kernels import blur, blurred, matmul, run, whole_numbers
from tilewright import te

NAMES = ["compute", "compute", "s", "te", "lambda", "variant_1", "f1", "0", "", "行", "a b", "B"]
NAMES += ['"); raise SystemExit  # \\', "x\nraise SystemExit", "\udcff", "__debug__", "y" * 300]


def rerun(text, inputs, outputs):
    module = {}
    exec(text, module)
    return module["schedule"](inputs, outputs)


def assert_round_trip(s, inputs, outputs):
    again = rerun(s.to_python(), inputs, outputs)
    assert json.loads(again.trace.to_json()) == json.loads(s.trace.to_json())
    assert again.to_python() == s.to_python()
    return again


def product_of_bytes(rows):
    A, B, _ = matmul(rows, 256, 256, "uint8")
    k = te.reduce_axis(256)
    return (
        A,
        B,
        te.compute(
            (rows, 256), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k)
        ),
    )


def softmax(rows, length):
    X, k = te.placeholder((rows, length), name="X"), te.reduce_axis(length)
    E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - te.max(X[i, k], axis=k)))
    return X, te.compute(X.shape, lambda i, j: E[i, j] / te.sum(E[i, k], axis=k))


def total(length):
    X, k = te.placeholder(length, name="X"), te.reduce_axis(length)
    return X, te.compute((), lambda: te.sum(X[k], k))


def stencils(height, width):
    X = te.placeholder((height, width), name="X")
    V = te.compute(X.shape, lambda y, x: te.exp(X[te.clamp(y - 1, 0, height - 1), x] + X[y, x]))
    return X, te.compute(X.shape, lambda y, x: V[te.minimum(y + 1, height - 1), x] * V[y, x])


@pytest.mark.parametrize("target", ["host", "llvm -mtriple=aarch64-linux-gnu", "opencl"])
def test_the_default_schedules(target):
    m, n = te.var("m"), te.var("n")
    for *inputs, output in [
        blur(2560, 1920)[::2],
        matmul(512, 512, 512),
        matmul(m, te.var("depth"), n),
        matmul(64, 256, 256, "int32"),
        product_of_bytes(64),
        product_of_bytes(m),
        softmax(m, n),
        total(1 << 24),
        stencils(m, n),
        stencils(1080, 1920),
    ]:
        s = tw.auto_schedule(inputs, [output], target)
        again = assert_round_trip(s, inputs, [output])
    assert tw.build(again).source("loops") == tw.build(s).source("loops")
    assert tw.build(again).target == tw.build(s).target


def test_the_printed_steps_can_be_edited():
    A, B, C = blur(20, 64)
    s = tw.Schedule([A], [C])
    outer, inner = s.split(s.get_loops(C)[1], [None, 16])
    s.compute_at(B, outer)
    s.vectorize(inner)
    assert s.to_python() == (
        "import tilewright as tw\n\n\n"
        "def schedule(inputs, outputs):\n"
        "    s = tw.Schedule(inputs, outputs)\n"
        '    B = s.stage("B")\n'
        '    C = s.stage("C")\n\n'
        "    C_y, C_x = s.get_loops(C)\n"
        "    C_xo, C_xi = s.split(C_x, factor=16)\n"
        "    s.compute_at(B, C_xo)\n"
        "    s.vectorize(C_xi)\n"
        "    return s\n"
    )
    edited = rerun(s.to_python().replace("16", "8"), [A], [C])
    assert "vectorized for xi in range(8)" in str(edited)
    image = whole_numbers(A.shape, "uint16", 999)
    assert_array_equal(run(edited, image), blurred(image))


def formula(choose, s, depth):
    if depth == 0:
        return choose.choice([*s.sizes, s.threads])
    a, b = formula(choose, s, depth - 1), formula(choose, s, choose.randrange(depth))
    number = choose.randrange(-3, 9)
    return choose.choice(
        [
            lambda: a + b * number,
            lambda: number - (a - b),
            lambda: a * (b // 3) // (number % 5 + 1),
            lambda: (a % 7 << (b & 1)) >> 1 ^ (~b | number),
            lambda: te.minimum(number, a) + te.maximum(-b, a),
            lambda: te.select(condition(choose, s, depth - 1), a, number),
            lambda: te.ceil(a.astype("float64") * 0.1 / 3).astype("int64"),
            lambda: te.round(te.minimum(te.abs(a.astype("float32")), np.inf) * 2).astype("int64"),
            lambda: te.bitcast(a.astype("uint8") + 200, "int8").astype("int64"),
        ]
    )()


def condition(choose, s, depth):
    a, b = formula(choose, s, depth), formula(choose, s, 0)
    both = (a < 3) == (b <= a)
    return choose.choice([a > 4, te.const(2, "int64") == a, ~(a != b) | (b >= 2), both & ~both])


def take_steps(choose, s, count):
    """Most steps are illegal, and are refused."""
    for _ in range(count):
        stage, other = choose.choice(s.stages[2:]), choose.choice(s.stages)
        with contextlib.suppress(tw.ScheduleError, IndexError):
            loops = s.get_loops(stage)
            at = choose.randrange(len(loops))
            loop, axis = loops[at], choose.choice(["blockIdx.y", "threadIdx.x"])
            factor = choose.choice([2, 3, 4, te.maximum(formula(choose, s, 2), 1)])
            order = choose.sample(range(other.ndim), other.ndim)
            name, *arguments = choose.choice(
                [
                    ("split", loop, [None, factor], choose.choice(["peel", "balance"])),
                    ("split", loop, [factor, None]),
                    ("fuse", *loops[at : at + 2]),
                    ("reorder", *reversed(loops[at:])),
                    (choose.choice(["compute_at", "store_at"]), other, loop),
                    (choose.choice(["compute_root", "store_root", "compute_inline"]), stage),
                    ("cache_read", other, choose.choice([None, stage])),
                    ("cache_write", stage),
                    ("rfactor", loops[-1], choose.choice([0, -1])),
                    (choose.choice(["vectorize", "parallel"]), loop),
                    choose.choice([("unroll", loops[-1]), ("bind", loop, axis)]),
                    choose.choice([("pipeline", loop, 3), ("prefetch", s.stages[0], loop)]),
                    ("tensorize", loops[choose.choice([-3, -1])], "pmaddwd"),
                    ("specialize", condition(choose, s, 1)),
                ]
            )
            keywords = {"order": order, "panel": choose.choice([None, 2])}
            made = getattr(s, name)(*arguments, **keywords if name == "cache_read" else {})
            if name == "specialize":
                take_steps(choose, made, count // 4)


def random_case(seed):
    choose = random.Random(seed)
    n, m = te.var(choose.choice(NAMES) + "n"), te.var(choose.choice(NAMES))
    A = te.placeholder((n, 6), "int16", name="a" + choose.choice(NAMES))
    W = te.placeholder((5, m), "int16", name=choose.choice(NAMES[2:]))
    k = te.reduce_axis(5, choose.choice(NAMES))
    D = te.compute((n, 5), lambda i, j: A[i, j + 1] - A[i, j], choose.choice(NAMES))
    P = te.compute(
        (n, m),
        lambda i, j: te.sum(D[i, k].astype("int32") * W[k, j].astype("int32"), k),
        choose.choice(NAMES),
    )
    inputs, outputs = [A, W], [te.compute((n, m), lambda s, 列: P[s, 列] + 1, choose.choice(NAMES))]
    s = tw.Schedule(inputs, outputs)
    take_steps(choose, s, 16)
    return s, inputs, outputs


def test_random_schedules_with_awkward_names():
    methods = set()
    a, w = whole_numbers((7, 6), "int16"), whole_numbers((5, 9), "int16")
    for seed in range(100):
        s, inputs, outputs = random_case(seed)
        again = assert_round_trip(s, inputs, outputs)
        nodes = list(ast.walk(ast.parse(s.to_python())))
        assert not any(isinstance(node, ast.Raise) for node in nodes)
        methods |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        if seed % 10 == 0:
            model = tw.build(again, threads=2)
            assert_array_equal(run(model, a, w), (a[:, 1:] - a[:, :-1]).astype(int) @ w + 1)
            # No name breaks a line of the report either.
            assert all(
                re.match("loops of |  [a-z]+ ", line)
                for line in model.source("report").splitlines()
            )
    unused = {name for name in dir(tw.Schedule) if not name.startswith("_")} - methods
    assert unused == {"narrow_search", "replay", "tile", "to_python", "trace"}


def test_a_long_formula_stays_within_what_python_parses():
    X, Y = total(te.var("n"))
    s = tw.Schedule([X], [Y])
    size = X.shape[0]
    for _ in range(300):
        size = te.maximum(7 - size, 1)
    s.specialize(size > 2)
    assert rerun(s.to_python(), [X], [Y]).trace == s.trace
    assert max(map(len, s.to_python().splitlines())) <= 100
