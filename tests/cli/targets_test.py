"""Target strings, as the library's own header and metadata show their meaning."""

import json

import pytest

import tilewright as tw
from programs import call, tilewright
from samples import dense, parse, save

ARM = "llvm -mtriple=aarch64-linux-gnu"
X86 = "llvm -mtriple=x86_64-linux-gnu"


@pytest.fixture(autouse=True)
def model(workdir):
    save(dense())


def compiled(target):
    tilewright("compile", "model.onnx", "--target", target, "-o", "model.so")
    return json.loads(tilewright("inspect", "model.so", "--json"))


@pytest.mark.parametrize(
    ("target", "system"),
    [
        (ARM, "gnu"),
        ("llvm -mtriple=arm64-linux-gnu", "gnu"),
        ("llvm -device=arm_cpu -mtriple=aarch64-unknown-linux-gnu -mattr=+neon,", "gnu"),
        ("llvm -keys=arm_cpu,cpu -mtriple aarch64-linux-gnu -num-cores 4", "gnu"),
        ("llvm -mtriple=arm64-linux-android", "android"),
        ("llvm -mtriple=aarch64-linux-android24", "android"),
    ],
)
def test_each_spelling_of_aarch64_gives_neon_code(target, system):
    library = compiled(target)
    assert library["target"].startswith(f"llvm -mtriple=aarch64-linux-{system} ")
    assert library["features"] == ["neon"]
    assert "AArch64" in call("readelf", "--file-header", "model.so")


@pytest.mark.parametrize(
    ("target", "needed", "not_needed"),
    [
        (X86, set(), {"sse3"}),
        (f"{X86} -mcpu=x86-64-v2", {"sse4.2", "popcnt"}, {"avx"}),
        (f"{X86} -mcpu=x86-64-v3", {"avx2", "fma", "bmi2"}, {"avx512f"}),
        (f"{X86} -mcpu=x86-64-v4", {"avx512f", "avx512bw"}, {"avx512vnni"}),
        (f"{X86} -mcpu=skylake-avx512 -mattr=-avx512f", {"avx2"}, {"avx512f", "avx512bw"}),
        (f"{X86} -mcpu=sierraforest", {"avxvnni", "avxvnniint8", "avxneconvert"}, {"avx512f"}),
        (f"{ARM} -mcpu=cortex-a72", {"neon"}, {"dotprod"}),
        (f"{ARM} -mcpu=cortex-a77", {"dotprod", "fullfp16"}, {"i8mm"}),
        (f"{ARM} -mcpu=apple-m1", {"dotprod"}, {"i8mm"}),
        (f"{ARM} -mcpu=grace", {"dotprod", "i8mm"}, set()),
        (f"{ARM} -mattr=+v8.9a", {"complxnum", "mops", "cssc"}, {"sve"}),
    ],
)
def test_a_library_lists_the_features_that_it_needs(target, needed, not_needed):
    features = set(compiled(target)["features"])
    assert needed <= features
    assert not not_needed & features


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("lvm", 'did you mean "llvm"'),
        ("llvm -mcp=haswell", 'did you mean "-mcpu"'),
        ("llvm -keys=cpu,arm_cp", 'did you mean "arm_cpu"'),
        ("llvm -num-cores=many", "must be a positive number"),
        ("llvm -mcpu=haswell avx2", 'unknown target option "avx2"'),
        (f"{ARM} -mcpu=cortex-a722", 'did you mean "cortex-a72"'),
        (f"{ARM} -mattr=+dotprd", 'did you mean "dotprod"'),
        (f"{ARM} -mcpu=haswell", "needs -mtriple=x86_64-linux-gnu"),
        (f"{X86} -mcpu=cortex-a72", "needs -mtriple=aarch64-linux-gnu"),
        ("llvm -mtriple=armv7l-linux-gnueabihf", "is not supported"),
        ("llvm -mtriple=arm64-apple-ios", "is not supported"),
        (f"{X86} -mcpu=i686", "is not a 64-bit CPU"),
        (f"{X86} -mattr=-64bit-mode", "is not a 64-bit CPU"),
        (f"{X86} -mattr=+soft-float", "is not a 64-bit CPU with vectors"),
        (f"{X86} -mcpu=x86-64-v4 -mattr=-evex512", "AVX-512 without 512-bit registers"),
    ],
)
def test_a_wrong_target_is_explained(target, message):
    assert message in tilewright("inspect", "model.onnx", "--target", target, status=1)


def test_avx512_added_to_an_older_cpu_brings_its_registers():
    save(
        parse("g (uint8[8, 64] x, int8[64, 64] w) => (int32[8, 64] y) { y = MatMulInteger(x, w) }")
    )
    target = f"{X86} -mcpu=x86-64-v3 -mattr=+avx512f,+avx512bw,+avx512vl,+avx512vnni"
    assert "zmm" in tilewright("compile", "model.onnx", "--target", target, "--emit", "asm")


def test_what_llvm_cannot_compile_is_an_error_that_names_the_node():
    model = parse("g (float[n] x) => (float[n] y) { [wave] y = Sin(x) }")
    with pytest.raises(tw.Unsupported, match=r'"wave".*LLVM cannot generate code'):
        tw.compile(model, target=f"{ARM} -mattr=+reserve-x1")  # Calls need that register.
    assert tw.compile(model, target=ARM).kernels


def test_no_target_of_a_list_is_hidden_by_one_with_fewer_features():
    lesser, greater = f"{ARM} -mattr=+dotprod,+i8mm,+bf16", f"{ARM} -mcpu=apple-m4"
    for listed in ([lesser, greater], [greater, lesser]):
        assert tw.compile("model.onnx", target=listed).targets[0] == greater
