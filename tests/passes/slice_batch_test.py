"""A batch runs in slices only where its items are independent, and gives the same results."""

import numpy as np
import pytest
from onnx import numpy_helper

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session
from tuning import NEVER_FASTER, kernel_of, scripted

# An item of this shape is a slice by itself. With a batch of 4, channels can be mistaken for items.
ITEM = (4, 256, 256)
WEIGHTS = {"w": (4, 4, 3, 3), "half": (2, 4, 1, 1), "m": (256, 256), "c": (4, 1, 1)}

# Each makes Y from X and perhaps an earlier value E, all of one shape. T and U are its own.
INDEPENDENT = [
    "{Y} = Conv<pads=[1,1,1,1]>({X}, w)",
    "{Y} = MatMul({X}, m)",
    "{T} = Tanh({X}) {Y} = Add({T}, {E})",
    "{T} = Flatten<axis=3>({X}) {U} = MatMul({T}, m) {Y} = Reshape({U}, shape)",
    "{Y} = Transpose<perm=[0,1,3,2]>({X})",
    "{Y} = Mul({X}, c)",
    "{Y} = Softmax<axis=1>({X})",
    "{Y} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({X})",
    "{T} = GlobalAveragePool({X}) {Y} = Sub({X}, {T})",
    "{T} = Conv({X}, half) {U} = Conv({E}, half) {Y} = Concat<axis=1>({T}, {U})",
]
MIXING = [
    "{Y} = Softmax<axis=0>({X})",
    "{T} = ReduceMax<axes=[0]>({X}) {Y} = Sub({E}, {T})",
    "{Y} = Slice({X}, last, lowest, zero, last)",
    "{T} = Gather({X}, zero) {Y} = Add({E}, {T})",
    "{T} = Transpose<perm=[1,0,2,3]>({X}) {Y} = Reshape({T}, shape)",
    "{T} = Shape<end=1>({X}) {U} = Cast<to=1>({T}) {Y} = Div({X}, {U})",
    "{T} = Pad({X}, shift) {Y} = Add({T}, {E})",
    "{Y} = CumSum({X}, zero)",
]
INTEGERS = {
    "shape": [-1, *ITEM],
    "zero": [0],
    "last": [-1],
    "lowest": [-100],
    "shift": [1, 0, 0, 0, -1, 0, 0, 0],
}


def chain(steps, batch, earlier=None, outputs=()):
    nodes = []
    for i, step in enumerate(steps):
        names = {"X": f"v{i}", "Y": f"v{i + 1}", "T": f"t{i}", "U": f"u{i}"}
        nodes.append(step.format(**names, E=f"v{earlier[i] if earlier else 0}"))
    results = ", ".join(f"v{i}" for i in sorted({*outputs, len(steps)}))
    sizes = ", ".join(map(str, (batch, *ITEM)))
    model = parse(f"g (float[{sizes}] v0) => ({results}) {{ {' '.join(nodes)} }}", opset=17)
    arrays = {name: floats(*shape) / shape[-1] for name, shape in WEIGHTS.items()}
    arrays |= {name: np.array(values) for name, values in INTEGERS.items()}
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


def checked(model, batch, threads=1):
    feeds = {"v0": floats(batch, *ITEM)}
    compiled = tw.compile(model, threads=threads)
    assert_agree(compiled.run(feeds), reference_session(model).run(None, feeds))
    return compiled


def calls(model, batch, threads=1):
    """How often kernels run, once the results are known to be right."""
    rows = checked(model, batch, threads).profile({"v0": floats(batch, *ITEM)})
    return {row.calls for row in rows}


@pytest.mark.parametrize("batch", [4, "n"])
def test_independent_items_run_one_at_a_time(batch):
    assert calls(chain(INDEPENDENT, batch), 4) == {4}


@pytest.mark.parametrize("batch", [4, "n"])
@pytest.mark.parametrize("step", MIXING)
def test_what_mixes_items_is_given_them_all(step, batch):
    compiled = checked(chain([*INDEPENDENT[:2], step, *INDEPENDENT[:2]], batch), 4)
    assert "items" in compiled.source("loops")


def test_slices_have_an_item_for_each_thread_and_the_last_may_be_short():
    assert calls(chain(INDEPENDENT[:2], "n"), 5, threads=2) == {3}


def test_results_do_not_depend_on_the_slices():
    model = chain(INDEPENDENT, "n")
    feeds = {"v0": floats(5, *ITEM)}
    (one,), (three,) = (tw.compile(model, threads=n).run(feeds) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("weights", [None, "float16", "int8", "int4"])
def test_a_deep_product_of_one_row_an_item_rounds_alike_in_any_slice(weights, tmp_path):
    model = parse(
        """g (float[n, 32, 16384] x) => (y) {
            t = Softmax(x) p = ReduceMax<axes=[1]>(t) q = MatMul(p, a) r = Tanh(q)
            gate = MatMul(r, b) y = Mul(t, gate)
        }""",
        opset=17,
    )
    for name, shape in (("a", (16384, 32)), ("b", (32, 16384))):
        model.graph.initializer.append(numpy_helper.from_array(floats(*shape), name))
    tw.compile(model, weights=weights).save(tmp_path / "model.so")
    alone, *others = (tw.load(tmp_path / "model.so", threads=n) for n in (1, 2, 16))
    feeds = {"x": floats(16, 32, 16384)}
    assert max(row.calls for row in alone.profile(feeds)) > 1
    for other in others:
        np.testing.assert_array_equal(other.run(feeds)[0], alone.run(feeds)[0])


def test_an_empty_batch_gives_an_empty_result():
    (y,) = tw.compile(chain(INDEPENDENT[:2], "n")).run({"v0": floats(0, *ITEM)})
    assert y.shape == (0, *ITEM)


def test_weights_that_outweigh_the_items_are_read_once():
    model = parse("g (float[n, 512] x) => (y) { h = MatMul(x, w) y = MatMul(h, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(512, 512), "w"))
    rows = tw.compile(model, threads=1).profile({"x": floats(2000, 512)})
    assert [row.calls for row in rows] == [1, 1]


def test_weights_for_each_item_are_still_packed():
    model = parse("g (float[4, 512, 256] x) => (y) { h = MatMul(x, w) y = MatMul(h, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(4, 256, 256), "w"))
    rows = tw.compile(model, threads=1).profile({"x": floats(4, 512, 256)})
    assert [row.calls for row in rows] == [1, 1]


def test_chains_share_their_weights(tmp_path):
    def library_bytes(chains):
        model = chain([INDEPENDENT[1], INDEPENDENT[1], MIXING[0]] * chains, 4)
        checked(model, 4).save(tmp_path / "model.so")
        return (tmp_path / "model.so").stat().st_size

    assert library_bytes(3) - library_bytes(1) < floats(*WEIGHTS["m"]).nbytes


def test_a_small_first_input_does_not_hide_the_batch():
    model = parse(
        "g (float[1, 256] b, float[4, 1024, 256] x) => (y)"
        "{ h = Add(x, b) s = Softmax(h) y = MatMul(s, m) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(floats(256, 256), "m"))
    feeds = {"b": floats(1, 256), "x": floats(4, 1024, 256)}
    assert {row.calls for row in tw.compile(model, threads=1).profile(feeds)} == {4}


@pytest.mark.parametrize("speedup", [0.5, 30])
def test_records_of_slices_choose_between_a_library_and_generated_code(speedup, tmp_path):
    model = chain(INDEPENDENT[:2], 4)
    options = {"records": tmp_path / "records.jsonl", "libs": "dnnl", "threads": 1}
    runner = scripted(f"{speedup} if library else 2")
    tw.tune(model, runner=runner, trials=2, only="conv2d", **options)
    assert kernel_of(tw.compile(model, **options), "conv").device == (
        "dnnl" if speedup > 2 else "cpu"
    )


@pytest.mark.parametrize("name", ["n", "items"])
def test_each_chain_is_tuned_at_the_size_of_its_own_slices(name, tmp_path):
    model = parse(
        f"g (float[{name}, 4, 256, 256] x) => (y) {{ a = Conv(x, w) b = Conv(a, w)"
        "c = Softmax<axis=0>(b) d = Conv<strides=[4, 4]>(c, w) e = Softmax<axis=0>(d)"
        "f = Conv(e, w) y = Conv(f, w) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(floats(*WEIGHTS["w"]), "w"))
    options = {"records": tmp_path / "records.jsonl", "runner": NEVER_FASTER, "threads": 1}
    report = tw.tune(model, trials=1, only="conv2d", sizes={name: 64}, **options)
    rows = tw.compile(model, threads=1).profile({"x": floats(64, *ITEM)})
    calls = {row.calls for row in rows if "conv2d" in row.ops}
    assert len(calls) == 3 and {kernel.uses for kernel in report.kernels} == calls


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_agree_with_onnx_runtime(seed):
    random = np.random.default_rng(seed)
    steps = random.choice(3 * INDEPENDENT + MIXING, 7)
    earlier = [random.integers(i + 1) for i in range(7)]
    model = chain(steps, [4, "n"][seed % 2], earlier, random.integers(1, 7, 2))
    checked(model, 4, threads=1 + seed // 2 % 3)
