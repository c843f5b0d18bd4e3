"""One library for several CPUs: which the loader takes, and that each reads the same weights."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from gguf import GGMLQuantizationType, quants
from onnx.helper import make_node

import tilewright as tw
from block_products import block_product, exact_rows
from encoded_weights import model_of, stored, weight_bytes
from gguf_files import write_gguf
from kernels import matmul, run, whole_numbers
from onnx_models import assert_agree, floats, make_model, reference_session
from programs import tilewright
from quantized_models import convolve, random_product
from rounded_products import assert_agrees, rounded_product
from samples import X, dense, dense_of, save
from small_networks import Layers, minilm
from streams import CASES, STATE, check_streams
from targets import IS_X86
from text_models import weights_of
from tuning import EVER_FASTER, NEVER_FASTER, classifier

pytestmark = [
    pytest.mark.skipif(not IS_X86, reason="its targets are x86's"),
    pytest.mark.usefixtures("workdir"),
]

X86 = "llvm -mtriple=x86_64-linux-gnu -mcpu="
ARM = "llvm -mtriple=aarch64-linux-gnu"
BASE, V2, V3, V4 = (f"{X86}x86-64{level}" for level in ("", "-v2", "-v3", "-v4"))
FLAGS = Path("/proc/cpuinfo").read_text().split()
USUAL = V3 if "avx2" in FLAGS else V2

# No CPU has both AVX-512 and TBM, so these pack the weights and another target runs.
WIDE = f"{V4} -mattr=+tbm"
WIDEST = f"{V4} -mattr=+tbm,+avx512vnni,+avx512bf16"


def behind(leader, source, target=USUAL, slack=0, **options):
    """The model as `target` runs it, which adds no more than `slack` bytes to the weights."""
    model = tw.compile(source, target=[target, leader], **options)
    assert (model.target, model.targets) == (target, [leader, target])
    alone = tw.compile(source, target=leader, **options)
    assert weight_bytes(model) <= weight_bytes(alone) + slack
    return model


def test_the_loader_takes_the_best_that_can_run():
    best = V4 if "avx512vl" in FLAGS else USUAL
    model = tw.compile(dense(), target=(V3, WIDEST, V2, V4, V3))
    model.save("model.so")
    for each in (model, tw.load("model.so"), pickle.loads(pickle.dumps(model))):
        assert (each.target, each.targets) == (best, [WIDEST, V4, V3, V2])
        np.testing.assert_array_equal(each.run({"x": X})[0], dense_of(X))
    assert all(f"// target {target}\n" in model.source("asm") for target in model.targets)


def test_the_command_takes_several_and_inspect_lists_them():
    flags = ("--target", V2, "--target", WIDE)
    tilewright("compile", save(dense()), *flags, "-o", "model.so")
    report = json.loads(tilewright("inspect", "model.so", "--json"))
    assert (report["target"], report["targets"]) == (V2, [WIDE, V2])
    assert "avx" not in report["features"]
    assert tilewright("inspect", "model.so").startswith(f"target  {V2}\nalso    {WIDE}\n")
    assert "agree" in tilewright("verify", "model.onnx", *flags)


def test_an_architecture_stands_for_a_list_but_a_cpu_of_that_name_does_not():
    def targets(target):
        return tw.compile(dense(), target=target).targets

    assert targets("x86-64") == [f"{V4} -mattr=+avx512vnni", V4, V3, V2, BASE]
    assert targets("llvm -mcpu=x86-64") == [BASE]
    phones = targets("aarch64 -mtriple=arm64-linux-android")
    assert [target.partition("-mattr=")[2] for target in phones] == [
        "+dotprod,+i8mm,+bf16",
        "+dotprod",
        "",
    ]
    assert all("-mtriple=aarch64-linux-android " in target for target in phones)


def test_llvm_alone_is_this_cpu():
    assert tw.compile(dense(), target="llvm").target == tw.compile(dense(), target="host").target


def test_where_none_can_run_the_error_names_the_least():
    model = tw.compile(dense(), target=[WIDEST, WIDE])
    model.save("model.so")
    assert model.target == WIDE
    with pytest.raises(tw.Unsupported, match=r'\+tbm" and better CPUs, but this CPU lacks'):
        tw.load("model.so")


def test_a_runtime_that_knows_no_lists_runs_the_least():
    tw.compile(dense(), target=[BASE, V2]).save("model.so")
    library = Path("model.so").read_bytes()
    assert b'"format_version":1' in library
    model = tw.load(library.replace(b'"better":', b'"unread":'))
    assert model.targets == [BASE]
    np.testing.assert_array_equal(model.run({"x": X})[0], dense_of(X))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ([], "the target is empty"),
        ([V2, ""], "one of `target` is empty"),
        ([V2, 3], "each of `target` must be"),
        ([V2, ARM], "cannot serve both x86_64-linux-gnu and aarch64-linux-gnu"),
        ([ARM, "llvm -mtriple=aarch64-linux-android"], "cannot serve both"),
        (["host", "opencl"], 'is for CPUs, but it has "opencl"'),
        ("x86-64 -mcpu=haswell", "takes no -mcpu"),
        ("x86-46", 'did you mean "x86-64"'),
    ],
)
def test_a_wrong_list_is_explained(target, message):
    with pytest.raises(tw.InvalidInput, match=message):
        tw.compile(dense(), target=target)


def convolutions():
    """With a Winograd convolution, an expansion, and a last panel that is not full."""
    net = Layers(np.float32)
    x = net.op("Relu", net.convolve("x", 3, 16, 3))
    x = net.op("Relu", net.convolve(x, 16, 96, 1))
    x = net.op("Conv", x, net.normal(96, 1, 3, 3), group=96, pads=[1] * 4, strides=[2, 2])
    x = net.op("Relu", net.convolve(x, 96, 40, 3))
    x = net.convolve(net.convolve(x, 40, 64, 3, stride=4), 64, 72, 3)
    return net.finish(x, {"x": floats(1, 3, 56, 56)}, [])


@pytest.mark.parametrize("target", [USUAL, BASE])
def test_convolutions_share_their_weights(target):
    source, feeds = convolutions()
    model = behind(WIDE, source, target)
    assert any(kernel.implementation.startswith("winograd") for kernel in model.kernels)
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))


def test_a_transformer_shares_its_weights():
    source, feeds = minilm(np.float32, is_open=True)
    assert_agree(behind(WIDE, source).run(feeds), reference_session(source).run(None, feeds))


@pytest.mark.parametrize("kind", ["float32", "float16", "int8", "uint4"])
def test_any_number_of_rows_reads_the_shared_panels(kind):
    weights = stored(kind, "w", (64, 2050))
    nodes = [make_node("MatMul", ["x", "w"], ["y"])]
    model = behind(WIDE, model_of([weights], nodes, {"x": floats(1, 64)}, open_rows=True))
    for rows in (1, 3, 50):
        x = floats(rows, 64)
        assert_agree(model.run({"x": x}), [x @ weights.floats])


def test_weights_that_the_compiler_computes_are_stored_once():
    x, a, b = floats(5, 64), floats(64, 32), floats(32, 96)
    nodes = [make_node("MatMul", ["a", "b"], ["w"]), make_node("MatMul", ["x", "w"], ["y"])]
    model = behind(WIDE, make_model(nodes, {"x": x}, ["y"], {"a": a, "b": b}))
    assert_agree(model.run({"x": x}), [x @ (a @ b)])


@pytest.mark.parametrize("target", [USUAL, BASE])
@pytest.mark.parametrize(("filters", "side"), [(3, 3), (8, 3), (8, 1)])
def test_filters_that_are_few_only_for_wide_vectors_are_shared(target, filters, side):
    feeds, w = {"x": floats(1, 512, 9, 9)}, floats(filters, 512, side, side)
    source = make_model([make_node("Conv", ["x", "w"], ["y"])], feeds, ["y"], {"w": w})
    expected = reference_session(source).run(None, feeds)
    assert_agree(behind(WIDE, source, target).run(feeds), expected)


def test_a_lesser_target_does_not_chain_what_the_best_packs_otherwise():
    nodes = [make_node("Conv", ["x", "w"], ["h"]), make_node("Conv", ["h", "d"], ["y"], group=8)]
    feeds = {"x": floats(1, 128, 112, 112)}
    source = make_model(nodes, feeds, ["y"], {"w": floats(8, 128, 1, 1), "d": floats(8, 1, 3, 3)})
    assert tw.compile(source, target=V2).kernels[0].implementation == "expanding depthwise"
    assert_agree(behind(WIDE, source, V2).run(feeds), reference_session(source).run(None, feeds))


@pytest.mark.parametrize("channels", [3, 6, 12])
@pytest.mark.parametrize("targets", ["x86-64", "aarch64"])
def test_integer_filters_are_shared_whichever_words_their_channels_fill(channels, targets):
    x, w = whole_numbers((1, channels, 9, 9), "uint8"), whole_numbers((64, channels, 5, 5), "int8")
    source = make_model([make_node("ConvInteger", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    model = tw.compile(source, target=targets)
    assert weight_bytes(model) <= weight_bytes(tw.compile(source, target=model.targets[0]))
    if targets == "x86-64":
        expected = convolve(x.astype(int), w, [1, 1], [1, 1], [0] * 4, 1)
        np.testing.assert_array_equal(behind(WIDEST, source).run({"x": x})[0], expected)


@pytest.mark.parametrize("wins", [False, True])
def test_only_a_faster_record_costs_a_second_copy_which_is_reported(wins, capfd):
    x, w = floats(20, 1000), floats(1000, 512)
    source = make_model([make_node("MatMul", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    runner = EVER_FASTER if wins else NEVER_FASTER
    tw.tune(source, target=V2, records="records.jsonl", trials=3, runner=runner)
    model = tw.compile(source, target=[V2, WIDE], records="records.jsonl")
    assert ("the library holds 2 MB a second time" in capfd.readouterr().err) == wins
    assert weight_bytes(model) // w.nbytes == 1 + wins
    assert_agree(model.run({"x": x}), [x @ w])


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))]
)
def test_integer_products_are_exact_in_another_multipliers_layout(seed):
    source, feeds, expected = random_product(seed)
    leader, target = (WIDEST, WIDE)[seed // 4 % 2], (USUAL, USUAL, BASE)[seed % 3]
    model = tw.compile(source, target=[leader, target])
    np.testing.assert_array_equal(model.run(feeds)[0], expected, strict=True)


@pytest.mark.parametrize(
    ("leader", "target", "limit"),
    [(WIDEST, USUAL, 128), (WIDE, USUAL, 128), (WIDEST, USUAL, 64), (WIDE, BASE, 64)],
)
def test_integer_weights_take_a_byte_each(leader, target, limit):
    x, w = whole_numbers((20, 256), "uint8", 256), whole_numbers((256, 192), "int8", limit)
    source = make_model([make_node("MatMulInteger", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    model = tw.compile(source, target=[leader, target])
    assert ("pmaddubsw" in model.source("loops")) == (
        limit == 64 and (leader == WIDE or USUAL == V3)
    )
    assert weight_bytes(model) < 1.05 * w.size
    np.testing.assert_array_equal(model.run({"x": x})[0], x.astype(int) @ w)


@pytest.mark.parametrize(("name", "target"), [("8 bits", USUAL), ("4 bits and zeros", BASE)])
def test_products_of_blocks_read_another_multipliers_words(name, target):
    source, weights = block_product(name)
    model = behind(WIDEST, source, target)
    for count in (1, 9):
        x = exact_rows(count, len(weights))
        assert_agrees(model.run({"x": x})[0], x @ weights)


def test_weights_that_the_best_target_rounds_are_rounded_for_all():
    source, feeds, _, exact = rounded_product("odd depth")
    (y,) = behind(WIDEST, source, precision="bfloat16").run(feeds)
    assert 1e-4 < np.abs(y - exact).max() / np.abs(exact).max() < 1e-2


def test_a_language_model_shares_its_blocks_and_its_embedding():
    tensors = {f"{role}.weight": array for role, array in weights_of(200).items()}
    del tensors["output.weight"]
    keys = {"block_count": 1, "context_length": 64, "embedding_length": 32, "vocab_size": 200}
    keys |= {"feed_forward_length": 32, "attention.head_count": 2}
    keys["attention.layer_norm_rms_epsilon"] = 1e-5
    kind = GGMLQuantizationType.Q8_0
    blocks = {
        name: (quants.quantize(array, kind), kind) if array.ndim > 1 else array
        for name, array in tensors.items()
    }
    path = write_gguf("model.gguf", "llama", keys, blocks)
    models = behind(WIDEST, path, cache=False), tw.compile(path, optimize="none", cache=False)
    for tokens in ([5, 199, 17, 60], [3]):
        feeds = {"tokens": np.int32(tokens), "wanted": np.int32([len(tokens) - 1])}
        ours, plain = (model.run(feeds)[0] for model in models)
        np.testing.assert_allclose(ours, plain, atol=0.03 * np.abs(plain).max())


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("targets", [[BASE, V2], [V2, WIDE]], ids=["the best", "the least"])
def test_state_is_kept(name, targets):
    make, combine = CASES[name]
    check_streams(tw.compile(make(), target=targets, state=STATE), combine)


def test_a_record_serves_its_own_target(capfd):
    source, feeds = classifier()
    tw.tune(source, target=V2, records="records.jsonl", trials=12, runner=EVER_FASTER)
    model = tw.compile(source, target=[V2, WIDE], records="records.jsonl")
    assert "record" in {kernel.schedule for kernel in model.kernels}
    assert f"{WIDE}: records.jsonl: 0 of" in capfd.readouterr().err
    assert_agree(model.run(feeds), reference_session(source).run(None, feeds))
    with pytest.raises(tw.InvalidInput, match="takes one at a time"):
        tw.tune(source, target="x86-64", records="records.jsonl", trials=1)


def test_each_target_gets_its_own_default_schedule_and_the_users_steps():
    A, B, C = matmul(20, 30, 64)
    a, b = whole_numbers((20, 30)), whole_numbers((30, 64))
    schedule = tw.auto_schedule([A, B], [C], target=[V2, WIDE])
    model = tw.build(schedule)
    assert model.targets == [WIDE, V2]
    alone = tw.build(tw.auto_schedule([A, B], [C], target=V2))
    assert model.source("loops").partition(f"// target {V2}\n")[2] == alone.source("loops") + "\n"
    np.testing.assert_array_equal(run(model, a, b), a @ b)

    own = tw.Schedule([A, B], [C])
    own.vectorize(own.split(own.get_loops(C)[1], [None, 16])[1])
    np.testing.assert_array_equal(run(tw.build(own, [V2, WIDE]), a, b), a @ b)
