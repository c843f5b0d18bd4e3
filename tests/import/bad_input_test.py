"""A bad model or a bad value gets an error that names it, and the process goes on."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import tilewright as tw
from onnx_models import floats, make_model, parse

WEIGHTS = np.arange(6, dtype=np.float32)


def save_with_external_data(path, location="weights.bin"):
    """Adds `WEIGHTS`, which the caller puts at `location`, to its input."""
    model = make_model([helper.make_node("Add", "xw", "y")], {"x": WEIGHTS}, "y", {"w": WEIGHTS})
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, location, 0, WEIGHTS.nbytes)
    tensor.ClearField("raw_data")
    Path(path).write_bytes(model.SerializeToString())


def test_external_data_is_found_beside_the_model(workdir):
    Path("папка 1").mkdir()
    save_with_external_data("папка 1/model.onnx", "веса.bin")
    WEIGHTS.tofile("папка 1/веса.bin")
    assert (tw.compile("папка 1/model.onnx").run({"x": WEIGHTS})[0] == 2 * WEIGHTS).all()


def test_a_model_in_a_hugging_face_cache_finds_its_data(workdir):
    snapshot = Path("snapshots/abc/onnx")
    snapshot.mkdir(parents=True)
    Path("blobs").mkdir()
    save_with_external_data("blobs/1f")
    WEIGHTS.tofile("blobs/2e")
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "weights.bin").symlink_to("../../../blobs/2e")
    assert (tw.compile(snapshot / "model.onnx").run({"x": WEIGHTS})[0] == 2 * WEIGHTS).all()


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("gone.bin", "is missing"),
        ("short.bin", "is truncated"),
        ("pointer.bin", "git lfs pull"),
        ("../weights.bin", "outside the model's folder"),
        ("{workdir}/weights.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
    ],
)
def test_external_data_that_cannot_be_used_is_named(workdir, location, message):
    Path("inner").mkdir()
    WEIGHTS.tofile("weights.bin")
    WEIGHTS[:5].tofile("inner/short.bin")
    Path("inner/pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    Path("inner/link.bin").symlink_to("../weights.bin")
    save_with_external_data("inner/model.onnx", location.format(workdir=workdir))
    with pytest.raises(tw.InvalidModel, match=f'model.onnx.*"w".*{message}'):
        tw.compile("inner/model.onnx")


def test_a_model_that_is_cut_anywhere_is_refused():
    whole = make_model(
        [helper.make_node("Add", "xw", "y")], {"x": WEIGHTS}, "y", {"w": WEIGHTS}
    ).SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(tw.InvalidModel, match="truncated"):
            tw.compile(whole[:length])


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ("[n] y = Add(x, z) [m] z = Relu(y)", tw.InvalidModel, 'cycle.*"[nm]"'),
        ("[n] y = Add(x, z)", tw.InvalidModel, '"n".*"z" is not defined'),
        ("y = Relu(x) [n] y = Neg(x)", tw.InvalidModel, '"n".*already defined'),
        ("[n] y = Relu<leak = 0.5>(x)", tw.Unsupported, '"n".*"leak"'),
        ("[n] y = Relu(x, x)", tw.InvalidModel, '"n".*no input 1'),
        ("[n] y = Softmax<axis = 2>(x)", tw.InvalidModel, '"n".*no axis 2'),
        ("[n] y = MatMul(x, x)", tw.InvalidModel, '"n".*3 columns'),
        ("[n] y = Transpose<perm = [0, 0]>(x)", tw.InvalidModel, '"n".*not an order'),
        ("[n] y = Cast<to = 8>(x)", tw.Unsupported, '"n".*string'),
        (
            "s = Constant<value_ints = [1000000000, 1000000000]>() [n] y = ConstantOfShape(s)",
            tw.InvalidModel,
            '"n".*too large to allocate',
        ),
    ],
)
def test_a_malformed_graph_names_its_node(nodes, error, message):
    with pytest.raises(error, match=message):
        tw.compile(parse(f"g (float[2, 3] x) => (float[?, ?] y) {{ {nodes} }}"))


def test_unsorted_nodes_and_an_unused_opset_are_fine():
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(z) z = Abs(x) }")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 99))
    model.ir_version = 99
    x = floats(3)
    assert (tw.compile(model).run({"x": x})[0] == -abs(x)).all()


def test_a_function_that_calls_itself_is_a_cycle():
    model = parse("""
        g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]> F (p) => (q) { [again] q = local.F(p) }""")
    with pytest.raises(tw.InvalidModel, match=r'cycle.*"again"'):
        tw.compile(model)


def test_functions_that_expand_without_bound_are_refused():
    header = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    functions = [
        f"{header} F{i} (p) => (q) {{ r = local.F{i + 1}(p) q = local.F{i + 1}(r) }}"
        for i in range(60)
    ]
    last = f"{header} F60 (p) => (q) {{ q = Neg(p) }}"
    text = "g (float[2] x) => (float[2] y) { y = local.F0(x) }" + "".join(functions) + last
    with pytest.raises(tw.Unsupported, match="expands to more than"):
        tw.compile(parse(text))


@pytest.mark.parametrize("optimize", ["speed", "none"])
@pytest.mark.parametrize(
    "node",
    [
        "Gather(x, i)",
        "GatherElements(x, i)",
        "GatherND(x, i)",
        "ScatterElements(x, i, u)",
        "ScatterND(x, i, v)",
    ],
)
def test_an_index_out_of_range_names_its_node(node, optimize):
    text = f"""g (float[4, 1] x, int64[n, 1] i) => (float[] y) {{
        u = Cast<to = 1>(i) v = Neg(u) [look] z = {node} y = Relu(z) }}"""
    model = tw.compile(parse(text), optimize=optimize)
    x, good = floats(4, 1), np.arange(-4, 4).repeat(5)[:, None]
    (before,) = model.run({"x": x, "i": good})
    for bad in (4, -5, 2**62, -(2**63)):
        with pytest.raises(tw.InvalidInput, match=r'"look".*out of range'):
            model.run({"x": x, "i": np.insert(good, 21, bad, axis=0)})
    assert (model.run({"x": x, "i": good})[0] == before).all()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
@pytest.mark.parametrize(("op", "result"), [("Div", 3), ("Mod", 1), ("Mod<fmod = 1>", 1)])
def test_an_integer_division_by_zero_names_its_node(op, result, dtype):
    text = f"g ({dtype}[50] x, {dtype}[50] z) => ({dtype}[50] y) {{ [share] y = {op}(x, z) }}"
    model = tw.compile(parse(text))
    x, z = np.full(50, 7, dtype), np.full(50, 2, dtype)
    with pytest.raises(tw.InvalidInput, match=r'"share".*division by zero'):
        model.run({"x": x, "z": np.where(np.arange(50) == 49, 0, z).astype(dtype)})
    with pytest.raises(tw.Error, match=r'"share".*division by zero'):
        tw.compile(parse(text), constants={"x": x, "z": 0 * z}).run({})
    assert (model.run({"x": x, "z": z})[0] == result).all()


def test_the_lowest_integer_over_minus_one_wraps():
    model = parse(
        "g (int64[1] x, int64[1] z) => (int64[1] y, int64[1] r) { y = Div(x, z) r = Mod(x, z) }"
    )
    y, r = tw.compile(model).run({"x": np.array([-(2**63)]), "z": np.array([-1])})
    assert (y[0], r[0]) == (-(2**63), 0)


@pytest.mark.parametrize("shape", [[2**23, 2**23], [2**40, 2**40], [2**62, 4], [-1, 3]])
@pytest.mark.parametrize("tail", ["", "total = CumSum(y, zero)"])
def test_a_size_that_cannot_be_allocated_names_its_node(shape, tail):
    output = "total" if tail else "y"
    text = f"""g (int64[2] shape) => (float[?, ?] {output}) <int64 zero = {{0}}> {{
        [fill] y = ConstantOfShape(shape) {tail} }}"""
    model = tw.compile(parse(text))
    with pytest.raises(tw.InvalidInput, match=r'"fill".*(cannot allocate|negative)'):
        model.run({"shape": np.array(shape)})
    assert model.run({"shape": np.array([2, 3])})[0].tolist() == [[0] * 3] * 2
