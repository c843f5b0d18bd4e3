"""State in any model: sessions, the pairs that `state=` names, and the commands."""

import copy
import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

import tilewright as tw
from onnx_models import assert_agree, floats, parse, reference_session
from programs import BUILD, ROOT, call, tilewright
from samples import X, dense, dense_of, save
from streams import CASES, STATE, check_streams, frame, history, running_sum, step


@pytest.fixture(scope="module")
def compiled():
    return tw.compile(running_sum(), state=STATE)


@pytest.fixture
def model(compiled):
    compiled.reset()
    return compiled


@pytest.mark.parametrize("case", CASES)
def test_streams_are_apart_and_survive_failures_also_after_loading(case, workdir):
    source, combine = CASES[case]
    model = tw.compile(source(), state=STATE)
    check_streams(model, combine)
    model.save("model.so")
    check_streams(tw.load("model.so"), combine)


def test_the_state_leaves_the_inputs_and_outputs(model):
    assert [tensor.name for tensor in model.inputs] == ["x", "index"]
    assert [tensor.name for tensor in model.outputs] == ["y"]
    assert [(tensor.name, tensor.shape) for tensor in model.state] == [("h_in", ("batch", 2))]
    with pytest.raises(tw.InvalidInput, match='no input "h_in"'):
        model.run(frame(1) | {"h_in": floats(1, 2)})


def test_the_first_run_that_succeeds_sets_the_batch(model):
    with pytest.raises(tw.InvalidInput):
        model.run(frame(1, 2, 3, index=5))
    assert step(model, 1, 2) == [1, 2]
    message = '"batch" is 1 in this run, but 2 in the state "h_in"; reset'
    with pytest.raises(tw.InvalidInput, match=message):
        step(model, 1)
    assert step(model, 1, 2) == [2, 4]
    model.reset()
    assert step(model, 7) == [7]


def test_a_session_writes_into_given_arrays(model):
    session, out = model.session(), [np.zeros(1, np.float32)]
    assert session.run(frame(2), out=out)[0] is out[0]
    with pytest.raises(tw.InvalidInput, match="has shape"):
        session.run(frame(50), out=[np.zeros(3, np.float32)])
    copy.deepcopy(session).run(frame(3), out=out)
    assert out[0] == 5


def test_a_session_outlives_its_model_and_needs_no_state():
    session = tw.compile(dense()).session()
    gc.collect()
    session.reset()
    np.testing.assert_array_equal(copy.copy(session).run({"x": X})[0], dense_of(X))


@pytest.mark.parametrize("own", [True, False])
def test_callers_take_turns(model, own):
    stream = model if own else model.session()
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: step(stream, *[1] * 1000)[-1], range(200)))
    assert sorted(totals) == list(range(1, 201))


def test_measuring_leaves_the_state_alone():
    model = tw.compile(history(), state=STATE)
    step(model, 1)
    assert model.benchmark().runs >= 5
    assert [kernel.calls for kernel in model.profile(frame(8, 9))] == [1] * len(model.kernels)
    assert step(model, 2) == [1, 2]


def test_patterns_pair_the_caches_of_a_decoder():
    source = parse("""m (float[b, n, 4] x, float[b, past, 4] past_0_key,
                         float[b, past, 4] past_0_value)
                      => (float present_0_value, float y, float present_0_key) {
        k = Sin(x)
        present_0_key = Concat<axis = 1>(past_0_key, k)
        present_0_value = Concat<axis = 1>(past_0_value, x)
        t = Transpose<perm = [0, 2, 1]>(present_0_key)
        s = MatMul(x, t)
        p = Softmax(s)
        y = MatMul(p, present_0_value) }""")
    model, oracle = tw.compile(source, state={"past_*_*": "present_*_*"}), reference_session(source)
    key = value = floats(2, 0, 4)
    for length in (5, 1, 1, 30, 1):
        x = floats(2, length, 4)
        value, y, key = oracle.run(None, {"x": x, "past_0_key": key, "past_0_value": value})
        assert_agree(model.run({"x": x}), [y])


CACHE = """m (float[b, 2, n, 4] x, float[b, 2, past, 4] h_in)
       => (float h_out, float y, float all, float old) {
    k = Sin(x)
    h_out = Concat<axis = 2>(h_in, k, x)
    t = Transpose<perm = [0, 1, 3, 2]>(h_out)
    y = MatMul(x, t)
    all = Identity(h_out)
    old = Neg(h_in) }"""


@pytest.mark.parametrize("optimize", ["speed", "none"])
def test_a_cache_is_appended_to_cut_back_and_branched(optimize):
    source = parse(CACHE)
    model, oracle = tw.compile(source, state=STATE, optimize=optimize), reference_session(source)
    assert list(model.state[0].shape) == ["b", 2, "past", 4]
    session, cache = model.session(), floats(3, 2, 0, 4)
    for length, kept in [(5, 10), (1, 7), (40, 60), (0, 60), (1, 0), (2, 4)]:
        x = floats(3, 2, length, 4)
        cache, *wanted = oracle.run(None, {"x": x, "h_in": cache})
        assert_agree(copy.copy(session).run({"x": x}), wanted)
        assert_agree(session.run({"x": x}), wanted)
        session.truncate(kept)
        cache = cache[:, :, :kept]
    with pytest.raises(tw.InvalidInput, match='"h_in" back to 5 positions; it holds 4'):
        session.truncate(5)


@pytest.mark.parametrize(("ports", "outer", "inner"), [("float", 1, 10), ("float16", 10, 1)])
@pytest.mark.parametrize("new", ["Identity(a)", "Sin(a)"])
def test_a_cache_between_casts_is_appended_to(ports, outer, inner, new):
    source = parse(f"""m (float[2, n, 4] x, {ports}[2, past, 4] h_in) => ({ports} h_out, float y) {{
        a = Cast<to = {inner}>(x)
        k = {new}
        old = Cast<to = {inner}>(h_in)
        all = Concat<axis = 1>(old, k)
        h_out = Cast<to = {outer}>(all)
        squares = Mul(all, all)
        y = Cast<to = 1>(squares) }}""")
    session, oracle = tw.compile(source, state=STATE).session(), reference_session(source)
    cache = np.zeros((2, 0, 4), np.float32 if outer == 1 else np.float16)
    for length, kept in [(5, 3), (20, 23), (1, 0), (2, 2)]:
        x = floats(2, length, 4)
        cache, y = oracle.run(None, {"x": x, "h_in": cache})
        np.testing.assert_allclose(session.run({"x": x})[0], y, rtol=4e-3, atol=1e-3)
        session.truncate(kept)
        cache = cache[:, :kept]


def test_appending_to_a_cache_takes_no_kernel():
    source = parse("""m (float[n, 4] x, float[past, 4] h_in) => (float h_out, float y) {
        h_out = Concat<axis = 0>(h_in, x)
        y = Neg(x) }""")
    assert [kernel.ops for kernel in tw.compile(source, state=STATE).kernels] == [["negative"]]


def test_only_a_cache_can_be_cut_back(model):
    with pytest.raises(tw.InvalidInput, match="does more than append"):
        model.session().truncate(0)


@pytest.mark.parametrize(
    "body",
    [
        "h_out = Add(h_in, x)  y = Neg(h_out)",
        "h_out = Identity(x)  y = Concat<axis = 1>(h_in, x)",
        "h_out = Neg(h_in)  y = Concat<axis = 1>(h_in, x)",
    ],
)
def test_a_batch_without_a_shared_name_follows_the_inputs(body):
    source = parse(f"m (float[?, 2] h_in, float[?, 2] x) => (float h_out, float y) {{ {body} }}")
    model, oracle, h = tw.compile(source, state=STATE), reference_session(source), floats(3, 2) * 0
    for _ in range(3):
        x = floats(3, 2)
        h, y = oracle.run(None, {"x": x, "h_in": h})
        assert_agree(model.run({"x": x}), [y])


def test_an_initializer_is_the_initial_value():
    source = history()
    source.graph.initializer.append(numpy_helper.from_array(np.float32([[0, 7], [0, 8]]), "h_in"))
    check_streams(tw.compile(source, state=STATE), lambda values: [7, 8, *values])


def test_state_survives_the_passes_on_a_graph_and_can_be_given_to_one():
    graph = tw.convert_layout(tw.import_model(running_sum(), state=STATE), {})
    for model in (
        tw.compile(graph, dims={"batch": 1}),
        tw.compile(tw.import_model(running_sum()), state=STATE),
    ):
        assert [step(model, 2), step(model, 3)] == [[2], [5]]


def test_state_may_be_in_half_precision():
    source = parse("""m (float16[2] h_in, float16[2] x) => (float16 h_out, float16 y) {
        h_out = Add(h_in, x)  y = Neg(h_out) }""")
    model = tw.compile(source, state=STATE)
    for count in (1, 2, 3):
        assert model.run({"x": np.float16([1, 2])})[0].tolist() == [-count, -2 * count]


def test_a_next_value_that_does_not_fit_fails_the_run():
    source = parse("""m (float[2] h_in, float[n] x) => (float h_out, float y) {
        h_out = Neg(x)  y = Identity(h_in) }""")
    model = tw.compile(source, state=STATE)
    model.run({"x": np.float32([1, 2])})
    message = 'the next value of the state "h_in" has shape [3], but the model expects [2]'
    with pytest.raises(tw.InvalidInput, match=re.escape(message)):
        model.run({"x": floats(3)})
    assert model.run({"x": floats(2)})[0].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a_inn": "a_out"}, 'no input "a_inn"; did you mean "a_in"'),
        ({"a_in": "a_ou"}, 'no output "a_ou"; did you mean "a_out"'),
        ({"c*": "d*"}, 'no input "c*"'),
        ({"*_in": "*_out"}, 'state "*_in"="*_out": the model has no output "b_out"'),
        ({"*_in": "a_out"}, "the same number of *"),
        ({"a_in": "a_out", "b_in": "a_out"}, '"a_in" is paired with "a_out" already'),
        ({"a_in": "whole"}, '"a_in" is float32[2], but the output "whole" is int64[2]'),
        ({"a_in": "long"}, 'but the output "long" is float32[4]'),
        ({"open": "same"}, 'no input decides the size "n" of the state "open"'),
        ({"a_in": 3}, "must be"),
        (["a_in"], "`state`"),
    ],
)
def test_bad_pairs(state, message):
    source = parse("""m (float[2] a_in, float[2] b_in, float[n] open)
                      => (float a_out, int64 whole, float long, float same) {
        a_out = Add(a_in, b_in)
        whole = Cast<to = 7>(a_in)
        long = Concat<axis = 0>(a_in, b_in)
        same = Neg(open) }""")
    with pytest.raises(tw.InvalidInput, match=re.escape(message)):
        tw.compile(source, state=state)


def test_state_cannot_be_a_constant():
    with pytest.raises(tw.InvalidInput, match='"h_in" cannot be both a constant and state'):
        tw.compile(running_sum(), state=STATE, constants={"h_in": floats(1, 2)})


def test_only_a_library_with_state_needs_the_newer_format(model, workdir):
    for version, library in enumerate([tw.compile(dense()), model], 1):
        library.save("model.so")
        assert b'"format_version":%d' % version in Path("model.so").read_bytes()


def test_a_library_for_another_machine_has_the_state_too(workdir):
    model = tw.compile(history(), state=STATE, target="llvm -mtriple=aarch64-linux-android")
    model.reset()
    with pytest.raises(tw.Unsupported):
        model.session()
    model.save("model.so")
    (state,) = json.loads(tilewright("inspect", "model.so", "--json"))["state"]
    assert state == {"name": "h_in", "dtype": "float32", "shape": ["past", 2]}


def test_the_commands(workdir):
    path = save(running_sum())
    np.savez("in.npz", **frame(3))
    tilewright("run", path, "--state", "*_in=*_out", "--inputs=in.npz", "--output=y.npy")
    assert np.load("y.npy").tolist() == [3]
    assert re.search(r"state +h_in +float32", tilewright("inspect", path, "--state=h_in=h_out"))
    assert "2 tensors agree" in tilewright("verify", path, "--state=h_in=h_out")
    assert "such as h_in=h_out" in tilewright("inspect", path, "--state=h_in", status=2)
    assert "twice" in tilewright("inspect", path, "--state=a=b", "--state=a=c", status=2)


def test_a_c_program_streams_through_the_generated_header(workdir):
    tilewright("compile", save(history()), "--state=h_in=h_out", "-olog.so", "--header=log.h")
    Path("main.c").write_text(r"""
#include <stdio.h>
#include "log.h"

static void step(tw_session* session, float value, int64_t index) {
  const float x[] = {0, value};
  DLTensor y;
  if (log_run(session, 1, x, &index) != TW_OK || tw_session_output(session, 0, &y) != TW_OK) {
    puts("failed");
    return;
  }
  for (int i = 0; i < y.shape[0]; ++i) printf("%g", ((const float*)y.data)[i]);
  puts("");
}

int main(void) {
  tw_model* model;
  tw_session *session, *branch;
  if (tw_model_open("log.so", &model) || tw_session_create(model, 1, &session)) return 1;
  step(session, 1, 1);
  if (tw_session_copy(session, &branch)) return 1;
  step(session, 9, 2);
  step(session, 2, 1);
  if (tw_session_reset(session) || tw_session_reset(NULL) != TW_INVALID_INPUT) return 1;
  step(session, 3, 1);
  tw_session_destroy(session);
  tw_model_close(model);
  step(branch, 4, 1);
  tw_session_destroy(branch);
  return 0;
}
""")
    call("cc", "-c", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "main.c")
    call("c++", "main.o", BUILD / "libtilewright_runtime.a", "-o", "main")
    assert call("./main").split() == ["1", "failed", "12", "3", "14"]
