"""`tw.InferenceSession` beside ONNX Runtime's, plain lists as inputs, and pickling."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session
from programs import call

ARGUMENT = ("name", "type", "shape")
METADATA = [
    *("producer_name", "graph_name", "domain", "description", "graph_description", "version"),
    "custom_metadata_map",
]


def look_up():
    model = parse("""
        named (float[rows, 3] x, int64[?] at, double[] scale)
            => (float[?, 3] picked, double[count, 3] scaled, bool[?, ?] positive) {
          picked = Gather(x, at)
          wide = Cast<to = 11>(x)
          scaled = Mul(wide, scale)
          positive = Cast<to = 9>(x)
        }""")
    model.graph.input[2].type.tensor_type.shape.SetInParent()
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "Größe"
    model.model_version, model.graph.doc_string = 7, "inner"
    helper.set_model_props(model, {"labels": "a,b", "empty": ""})
    return model


def feeds():
    return {"x": floats(4, 3), "at": np.array([3, -4]), "scale": np.array(2.0)}


def fields(record, names):
    return [getattr(record, name) for name in names]


def assert_described_alike(ours, theirs):
    for method in ("get_inputs", "get_outputs"):
        found, expected = (getattr(session, method)() for session in (ours, theirs))
        assert [fields(x, ARGUMENT) for x in found] == [fields(x, ARGUMENT) for x in expected]


@pytest.mark.parametrize("kind", [str, Path, Path.read_bytes])
def test_it_answers_as_onnxruntime_does(kind, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(look_up(), path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours = tw.InferenceSession(kind(path), options, providers=[("CPUExecutionProvider", {})])
    theirs, given = reference_session(path), feeds()
    assert_described_alike(ours, theirs)
    assert fields(ours.get_modelmeta(), METADATA) == fields(theirs.get_modelmeta(), METADATA)
    assert ours.get_providers() == ["CPUExecutionProvider"]
    for names in (None, [], ["positive", "picked"]):
        assert_agree(ours.run(names, given), theirs.run(names, given))
    with pytest.raises(tw.InvalidInput, match="no output 'pick'"):
        ours.run(["pick"], given)


def test_a_provider_that_is_missing_is_passed_over():
    providers = ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"]
    session, given = tw.InferenceSession(look_up(), providers=providers), feeds()
    assert_agree(session.run(None, given), reference_session(look_up()).run(None, given))


@pytest.mark.parametrize(
    ("key", "labels"), [("int64", "int64s = [7, -2]"), ("string", 'strings = ["no", "yes"]')]
)
def test_a_zip_map_gives_dictionaries(key, labels):
    model = parse(f"""
        g (float[n, 2] x) => (seq(map({key}, float[])) y) {{
          y = ai.onnx.ml.ZipMap<classlabels_{labels}>(x)
        }}""")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    ours, theirs, given = tw.InferenceSession(model), reference_session(model), {"x": floats(3, 2)}
    assert_described_alike(ours, theirs)
    assert pickle.loads(pickle.dumps(ours)).run(None, given) == theirs.run(None, given)


def test_lists_take_the_type_of_their_input():
    model, given = tw.compile(look_up()), feeds()
    expected = reference_session(look_up()).run(None, given)
    lists = {name: array.tolist() for name, array in given.items()}
    for runner in (model, model.session()):
        assert_agree(runner.run(lists), expected)
    assert model.run(lists | {"at": ()})[0].shape == (0, 3)
    for wrong, message in [
        ({"x": [[1, 2, 3], [4]]}, '"x".*differ in length'),
        ({"x": [["a", "b", "c"]]}, '"x".*other than numbers'),
        ({"at": [0.5]}, '"at".*int64 cannot'),
        ({"at": [2**63]}, '"at".*int64 cannot'),
        ({"att": [0]}, 'no input "att"'),
    ]:
        with pytest.raises(tw.InvalidInput, match=message):
            model.run(lists | wrong)


def test_a_library_loads_from_its_bytes(tmp_path):
    model, given, path = tw.compile(look_up()), feeds(), tmp_path / "model.so"
    model.save(path)
    library = path.read_bytes()
    for source in (library, bytearray(library), memoryview(library), bytes(path)):
        assert_agree(tw.load(source).run(given), model.run(given), 0)
    for damaged in (b"", library[:3000], library[1:]):
        with pytest.raises(tw.InvalidModel):
            tw.load(damaged)


def test_a_pickled_model_runs_in_another_process(tmp_path):
    model, given = tw.compile(look_up(), threads=1), feeds()
    expected = reference_session(look_up()).run(None, given)
    assert_agree(copy.deepcopy(model).run(given), expected)
    path = tmp_path / "job.pickle"
    path.write_bytes(pickle.dumps((model, given)))
    program = """if True:
        import pathlib, pickle, sys
        path = pathlib.Path(sys.argv[1])
        model, feeds = pickle.loads(path.read_bytes())
        path.write_bytes(pickle.dumps(model.run(feeds)))"""
    call(sys.executable, "-c", program, path)
    assert_agree(pickle.loads(path.read_bytes()), expected)


def test_a_model_for_another_machine_survives_pickling(tmp_path):
    model = tw.compile(look_up(), target="llvm -mtriple=aarch64-linux-android")
    model.save(tmp_path / "before.so")
    pickle.loads(pickle.dumps(model)).save(tmp_path / "after.so")
    assert (tmp_path / "after.so").read_bytes() == (tmp_path / "before.so").read_bytes()
