"""Results that start as another tensor, and arrays for outputs that overlap the inputs."""

import ctypes
import mmap

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import tilewright as tw
from gpus import require
from kernels import run, whole_numbers
from standin import Standin
from targets import IS_X86
from tilewright import _operators, ops, te

BOTH = pytest.mark.parametrize("target", ["host", "opencl"])


@pytest.fixture(autouse=True)
def forget_registered_operators():
    yield
    _operators.registered.clear()


def with_row(X, row, element, name=""):
    """`element` takes the result and a column."""
    b = te.Builder()
    out = b.update(X, name)
    with b.loop(X.shape[1], independent=True) as j:
        out[row, j] = element(out, j)
    return b.finish()[0]


def row_writer(shape):
    X, V = te.placeholder(shape, name="X"), te.placeholder(shape[1], name="V")
    row = te.scalar("row", "int64")
    return [X, V, row], [with_row(X, row, lambda _, j: V[j])]


def replaced(x, row, values):
    result = x.copy()
    result[row] = values
    return result


def run_beside_a_cliff(model, x, **feeds):
    """Updates x as the first rows of a tensor whose others cannot be touched. Gives them."""
    memory = mmap.mmap(-1, 4 * mmap.PAGESIZE)
    whole = np.frombuffer(memory, x.dtype).reshape(-1, x.shape[1])
    whole[: len(x)] = x
    rest = ctypes.c_void_p(whole.ctypes.data + mmap.PAGESIZE)
    protect = ctypes.CDLL(None).mprotect
    assert protect(rest, ctypes.c_size_t(3 * mmap.PAGESIZE), 0) == 0
    model.run({"X": whole, **feeds}, out=[whole])
    return whole[: len(x)].copy()


OPEN = te.var("rows"), te.var("columns")


@BOTH
@pytest.mark.parametrize("schedule", [tw.Schedule, tw.auto_schedule])
@pytest.mark.parametrize("shape", [(6, 20), OPEN])
def test_an_update_changes_its_input_only_if_that_is_out(target, schedule, shape):
    arguments = [target] * (schedule is tw.auto_schedule)
    model = tw.build(schedule(*row_writer(shape), *arguments), target)
    x, v = whole_numbers((6, 20)), whole_numbers(20, seed=1)
    feeds = {"X": x.copy(), "V": v, "row": 4}
    for out in (None, [np.empty_like(x)]):
        assert_array_equal(model.run(feeds, out)[0], replaced(x, 4, v))
        assert_array_equal(feeds["X"], x)
    model.run(feeds, out=[feeds["X"]])
    assert_array_equal(feeds["X"], replaced(x, 4, v))
    with pytest.raises(tw.InvalidInput, match='writes "X_updated" at an index that is out of'):
        model.run(feeds | {"row": 6}, out=[feeds["X"]])
    assert_array_equal(feeds["X"], replaced(x, 4, v))


def reads_the_old_element(X):
    return with_row(X, 1, lambda _, j: X[1, j] * 2), lambda x: replaced(x, 1, x[1] * 2)


def reads_the_result(X):
    return with_row(X, 1, lambda y, j: y[1, j] + y[2, j]), lambda x: replaced(x, 1, x[1] + x[2])


def reads_in_an_earlier_stage(X):
    k = te.reduce_axis(3)
    sums = te.compute(X.shape[1], lambda j: te.sum(X[k, j], k))
    return with_row(X, 0, lambda _, j: sums[j]), lambda x: replaced(x, 0, x[:3].sum(0))


def updates_twice(X):
    Y = with_row(with_row(X, 0, lambda _, j: 7), 2, lambda y, j: y[0, j] + 1)
    return Y, lambda x: replaced(replaced(x, 0, 7), 2, 8)


@pytest.mark.parametrize(
    "case", [reads_the_old_element, reads_the_result, reads_in_an_earlier_stage, updates_twice]
)
def test_in_place_it_touches_no_other_row(case, workdir):
    X = te.placeholder((te.var("rows"), 32), name="X")
    Y, expected = case(X)
    tw.build(tw.auto_schedule([X], [Y], "x86-64" if IS_X86 else "host")).save("update.so")
    model, x = tw.load("update.so"), whole_numbers((4, 32))
    assert_array_equal(run(model, x), expected(x))
    assert_array_equal(run_beside_a_cliff(model, x), expected(x))


def reverses_a_row(X):
    Y = with_row(X, 1, lambda _, j: X[1, 39 - j])
    return [Y], lambda x: [replaced(x, 1, x[1, ::-1])]


def writes_an_element_again(X):
    b = te.Builder()
    out = b.update(X)
    with b.loop(3):
        out[0, 0] = X[0, 0] + 1
    return b.finish(), lambda x: [replaced(x, (0, 0), x[0, 0] + 1)]


def reads_in_a_later_stage(X):
    Y = with_row(X, 1, lambda _, j: 9)
    change = te.compute(X.shape, lambda i, j: Y[i, j] - X[i, j])
    return [Y, change], lambda x: [replaced(x, 1, 9), replaced(x, 1, 9) - x]


def updates_in_two_ways(X):
    results = [with_row(X, 0, lambda _, j: 9, "a"), with_row(X, 1, lambda _, j: 8, "b")]
    return results, lambda x: [replaced(x, 0, 9), replaced(x, 1, 8)]


def gives_both_steps(X):
    Y = with_row(X, 0, lambda _, j: 9)
    results = [with_row(Y, 1, lambda _, j: 8), Y]
    return results, lambda x: [replaced(replaced(x, 0, 9), 1, 8), replaced(x, 0, 9)]


def lies_between_stages(X):
    Y = with_row(te.compute(X.shape, lambda i, j: X[i, 39 - j] * 3 + 1), 2, lambda _, j: 5)
    Z = te.compute(X.shape, lambda i, j: Y[i, j] - 1)
    return [Z], lambda x: [replaced(x[:, ::-1] * 3, 2, 4)]


@BOTH
@pytest.mark.parametrize(
    "case",
    [
        reverses_a_row,
        writes_an_element_again,
        reads_in_a_later_stage,
        updates_in_two_ways,
        gives_both_steps,
        lies_between_stages,
    ],
)
def test_the_old_tensor_keeps_its_values_for_all_readers(case, target):
    X = te.placeholder((te.var("rows"), 40), name="X")
    outputs, expected = case(X)
    model = tw.build(tw.auto_schedule([X], outputs, target))
    x = whole_numbers((5, 40))
    for shared in range(len(outputs)):
        out = [x.copy() for _ in outputs]
        assert_array_equal(model.run({"X": out[shared]}, out), expected(x))


def views(memory):
    """Ways to lay a [6, 20] tensor over 2,000 bytes."""
    floats = memory.view(np.float32)
    yield floats[:120].reshape(6, 20)
    yield floats[20:140].reshape(6, 20)
    yield floats[:240:2].reshape(6, 20)
    yield floats[:120].reshape(20, 6).T
    yield floats[:120].reshape(6, 20)[::-1]
    yield memory[1:481].view(np.float32).reshape(6, 20)


@BOTH
def test_out_may_overlap_any_input_in_any_way(target):
    model = tw.build(tw.auto_schedule(*row_writer((6, 20)), target))
    memory = np.zeros(2000, np.uint8)
    for x in views(memory):
        for out in views(memory):
            x[...] = whole_numbers(x.shape)
            for v in (x[3], whole_numbers(20, seed=1)):
                expected = replaced(x, 2, v)
                model.run({"X": x, "V": v, "row": 2}, out=[out])
                assert_array_equal(out.view(np.uint32), expected.view(np.uint32))


@BOTH
def test_elements_of_out_that_nothing_writes_stay(target):
    X = te.placeholder((6, 20), name="X")
    b = te.Builder(20)
    b.output(X.shape)[2, b.axes[0]] = X[2, b.axes[0]] + 1
    model = tw.build(tw.auto_schedule([X], b.finish(), target))
    for out in views(np.zeros(2000, np.uint8)):
        for x in (out, np.empty((6, 20), np.float32)):
            out[...] = x[...] = whole_numbers(x.shape)
            expected = replaced(x, 2, x[2] + 1)
            assert_array_equal(model.run({"X": x}, out=[out])[0], expected)


def test_outputs_may_interleave_but_not_share_an_element():
    X = te.placeholder(6, name="X")
    model = tw.build(tw.Schedule([X], te.compute(6, lambda i: (X[i] + 1, X[i] * 2))))
    x, both = whole_numbers(6), np.zeros(12, np.float32)
    model.run({"X": x}, out=[both[::2], both[1::2]])
    assert_array_equal(both, np.stack([x + 1, x * 2], 1).ravel())
    before = both.copy()
    for out, message in [
        ([both[::2], both[::2]], "1 overlaps that of another output"),
        ([both[::-2], both[6:]], "1 overlaps that of another output"),
        ([as_strided(both, (6,), (0,)), both[6:]], "0 overlaps itself"),
    ]:
        with pytest.raises(tw.InvalidInput, match=message):
            model.run({"X": x}, out=out)
    assert_array_equal(both, before)


def graph_of(outputs):
    tw.register_op("Put", lambda X, V, row: with_row(X, row[()], lambda _, j: V[j]))
    graph = tw.Graph()
    x, v = graph.input("X", ("rows", 32)), graph.input("V", (32,))
    for name, value in outputs(x, v, graph.input("row", (), "int64")).items():
        graph.output(name, value)
    return graph


def test_an_operator_updates_a_models_input_in_place():
    model = tw.compile(graph_of(lambda x, v, row: {"y": ops.Put(x, ops.relu(v), row)}))
    x, v = whole_numbers((4, 32)), whole_numbers(32, seed=1)
    assert_array_equal(run_beside_a_cliff(model, x, V=v, row=3), replaced(x, 3, v.clip(0)))


@BOTH
def test_later_nodes_read_the_old_input(target):
    def outputs(x, v, row):
        y = ops.Put(x, v, row)
        return {"y": y, "z": ops.subtract(ops.Put(ops.relu(y), v, row), x)}

    x, v = whole_numbers((4, 32)), whole_numbers(32, seed=1)
    y = replaced(x, 3, v)
    expected = [y, replaced(y.clip(0), 3, v) - x]
    model = tw.compile(graph_of(outputs), target=target)
    assert_array_equal(model.run({"X": x, "V": v, "row": 3}, [x, np.empty_like(x)]), expected)


def test_an_update_of_constants_is_folded():
    x, v = whole_numbers((4, 32)), whole_numbers(32, seed=1)
    graph = graph_of(lambda given, *_: {"y": ops.Put(given.graph.constant(x), v, np.int64(1))})
    assert graph.nodes == []
    assert_array_equal(run(tw.compile(graph), x, v, 0), replaced(x, 1, v))


def test_cuda_updates_a_tensor_on_the_device_without_a_copy(workdir):
    def script(model):
        from device_tensors import DeviceTensor, calls

        x = DeviceTensor(np.ones((6, 20), np.float32))
        feeds = {"X": x, "V": np.zeros(20, np.float32), "row": 1}
        assert "copy" not in calls(lambda: model.run(feeds, out=[x]))
        assert x.read().sum(1).tolist() == [20, 0, 20, 20, 20, 20]
        assert model.run(feeds | {"row": 2})[0].sum(1).tolist() == [20, 0, 0, 20, 20, 20]
        assert x.read().sum() == 100

    require("nvrtc")
    Standin(tw.build(tw.auto_schedule(*row_writer((6, 20)), "cuda -arch=sm_80"))).execute(script)
