"""Libraries for other CPUs, run under QEMU, which shows their results but not their speed."""

import json
import platform
import re

import numpy as np
import onnxruntime
import pytest

import tilewright as tw
from block_products import block_product, exact_rows
from checkpoints import error_of, gguf_of, their_logits, tiny
from encoded_weights import weight_bytes
from examples.mobilenet_v2 import IMAGE, mobilenet_v2
from kernels import blur, blurred, whole_numbers
from onnx_models import reference_session
from photos import assert_finds_the_astronaut, astronaut, read_photo
from programs import BUILD, ROOT, call
from quantized_models import random_product
from rounded_products import PRODUCTS, assert_agrees, rounded_product
from samples import X, dense, dense_of
from small_networks import minilm, resnet
from tflite_models import Tensor, assert_agree, run_litert, single

pytestmark = [
    pytest.mark.slow,
    pytest.mark.deploy,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="cross-compiles from x86-64"),
    pytest.mark.usefixtures("workdir"),
]

ARM = "llvm -mtriple=aarch64-linux-gnu -mcpu="

# The target, and the CPU that QEMU imitates. It has no Cortex-A77, but the A76 has its features.
MACHINES = {
    "cortex-a72": (ARM + "cortex-a72", "cortex-a72"),
    "cortex-a77": (ARM + "cortex-a77", "cortex-a76"),
    "x86-64": ("llvm -mcpu=x86-64", "Opteron_G1"),
    "x86-64-v2": ("llvm -mcpu=x86-64-v2", "Nehalem"),
}
MATRIX_MACHINE = {"neoverse-n2": (ARM + "neoverse-n2", "max")}


@pytest.fixture(scope="module")
def arm_prefix():
    folder = BUILD / "aarch64"
    compilers = ("-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",)
    compilers += ("-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",)
    options = ("-DCMAKE_SYSTEM_NAME=Linux", "-DTILEWRIGHT_RUNTIME_ONLY=ON", *compilers)
    call("cmake", "-GNinja", "-S", ROOT, "-B", folder, *options)
    call("cmake", "--build", folder)
    call("cmake", "--install", folder, "--strip", "--prefix", folder / "prefix")
    return folder / "prefix"


class Machine:
    def __init__(self, name, arm_prefix):
        self.target, cpu = (MACHINES | MATRIX_MACHINE)[name]
        if self.target.startswith(ARM):
            self.command = ("qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu")
            self.command += (arm_prefix / "bin/tilewright-run",)
        else:
            self.command = ("qemu-x86_64", "-cpu", cpu, BUILD / "bin/tilewright-run")

    def run(self, model, feeds, status=0):
        """Gives the outputs by name, or the message of an expected failure."""
        model.save("model.so")
        np.savez("in.npz", **feeds)
        arguments = ("run", "model.so", "--inputs=in.npz", "--output=out.npz", "--threads=2")
        message = call(*self.command, *arguments, status=status, timeout=900)
        return message if status else dict(np.load("out.npz"))

    def takes(self):
        """The target whose code it runs, of the last library that it ran."""
        arguments = ("bench", "model.so", "--inputs=in.npz", "--json")
        return json.loads(call(*self.command, *arguments, timeout=900))["target"]


@pytest.fixture(params=MACHINES)
def machine(request, arm_prefix):
    return Machine(request.param, arm_prefix)


def test_the_stripped_runtime_is_under_500_kb(arm_prefix):
    assert next(arm_prefix.rglob("libtilewright_runtime.so")).stat().st_size < 500_000


def test_the_target_that_doctor_prints_runs_there(machine):
    (target,) = re.findall(r"^target +(.*)", call(*machine.command, "doctor"), re.MULTILINE)
    outputs = machine.run(tw.compile(dense(), target=target), {"x": X})
    np.testing.assert_array_equal(outputs["y"], dense_of(X))


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("cortex-a72", ARM + "cortex-a77", "lacks .*dotprod"),
        ("cortex-a72", "host", "holds x86_64 code, but this machine is aarch64"),
        ("x86-64-v2", "llvm -mcpu=haswell", "lacks .*avx2"),
    ],
)
def test_a_library_for_another_cpu_is_refused(arm_prefix, name, target, message):
    model = tw.compile(dense(), target=target)
    assert re.search(message, Machine(name, arm_prefix).run(model, {"x": X}, status=1))


def test_mobilenet_agrees_with_onnxruntime(machine):
    source = mobilenet_v2().SerializeToString()
    feeds = {"image": np.random.default_rng(1).standard_normal(IMAGE, np.float32)}
    (logits,) = machine.run(tw.compile(source, target=machine.target), feeds).values()
    (expected,) = onnxruntime.InferenceSession(source).run(None, feeds)
    np.testing.assert_allclose(logits, expected, atol=1e-4 * np.abs(expected).max())


def test_ultraface_finds_the_astronaut(machine, models):
    model = tw.compile(models / "ultraface_rfb_320.onnx", target=machine.target)
    assert_finds_the_astronaut(machine.run(model, {"input": astronaut(models)}))


def test_the_blur_is_exact(machine):
    A, _, C = blur(2560, 1920)
    model = tw.build(tw.auto_schedule([A], [C], target=machine.target), target=machine.target)
    image = whole_numbers((2568, 1922), "uint16", limit=7000)
    np.testing.assert_array_equal(machine.run(model, {"A": image})["C"], blurred(image))


def test_a_table_agrees_with_litert(machine):
    source = single("LOGISTIC", [Tensor("int8", (300,), 0.05)], Tensor("int8", None, 2**-8, -128))
    feeds = {"t0": np.arange(300).astype(np.int8)}
    outputs = machine.run(tw.compile(source, target=machine.target), feeds)
    assert_agree(list(outputs.values()), run_litert(source, feeds))


def test_an_int8_network_agrees_with_litert(machine, models):
    path = models / "mobilenet_v2_224_int8.tflite"
    model = tw.compile(path, target=machine.target)
    assert ("sdot" in model.source("asm")) == machine.target.endswith("cortex-a77")
    photo = read_photo(models / "chelsea.png", (224, 224)).transpose(0, 2, 3, 1)
    feeds = {model.inputs[0].name: photo.astype(np.uint8)}
    outputs = list(machine.run(model, feeds).values())
    assert_agree(outputs, run_litert(path.read_bytes(), feeds), steps=1)


@pytest.mark.parametrize("seed", range(28))
def test_products_by_smmla_are_exact(arm_prefix, seed):
    machine = Machine("neoverse-n2", arm_prefix)
    source, feeds, expected = random_product(seed, off_centre=seed >= 24)
    model = tw.compile(source, target=machine.target)
    assert ("smmla(" in model.source("loops")) == ("\tsmmla" in model.source("asm"))
    np.testing.assert_array_equal(machine.run(model, feeds)["y"], expected, strict=True)


def test_an_int8_network_by_smmla_agrees_with_litert(arm_prefix, models):
    machine = Machine("neoverse-n2", arm_prefix)
    path = models / "mobilenet_v2_224_int8.tflite"
    model = tw.compile(path, target=machine.target)
    assert "\tsmmla" in model.source("asm")
    photo = read_photo(models / "chelsea.png", (224, 224)).transpose(0, 2, 3, 1)
    feeds = {model.inputs[0].name: photo.astype(np.uint8)}
    outputs = list(machine.run(model, feeds).values())
    assert_agree(outputs, run_litert(path.read_bytes(), feeds), steps=1)


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_in_bfloat16_round_only_their_operands(arm_prefix, name):
    machine = Machine("neoverse-n2", arm_prefix)
    source, feeds, rounded, _ = rounded_product(name)
    model = tw.compile(source, target=machine.target, precision="bfloat16")
    assert ("\tbfdot" if name in ("one row", "grouped") else "\tbfmmla") in model.source("asm")
    assert_agrees(machine.run(model, feeds)["y"], rounded)


@pytest.mark.parametrize("name", ["4 bits", "8 bits"])
def test_products_of_blocks_round_only_their_rows(machine, name):
    source, weights = block_product(name)
    model = tw.compile(source, target=machine.target)
    for count in (1, 9):
        x = exact_rows(count, len(weights))
        assert_agrees(machine.run(model, {"x": x})["y"], x @ weights)


@pytest.mark.parametrize("name", ["cortex-a72", "cortex-a77"])
def test_the_runtime_alone_turns_tokens_into_logits(arm_prefix, workdir, name):
    machine, network, tokens = Machine(name, arm_prefix), tiny("llama"), [5, 0, 17, 60, 33, 8, 71]
    model = tw.compile(gguf_of(network, workdir / "m.gguf"), target=machine.target)
    feeds = {"tokens": np.int32(tokens), "wanted": np.arange(len(tokens), dtype=np.int32)}
    assert error_of(machine.run(model, feeds)["logits"], their_logits(network, tokens)) < 1e-2


@pytest.mark.parametrize(
    ("architecture", "endings"),
    [
        ("x86-64", {"x86-64": "=x86-64", "x86-64-v2": "-v2"}),
        ("aarch64", {"cortex-a72": "=generic", "cortex-a77": "+dotprod", "neoverse-n2": "+bf16"}),
    ],
)
@pytest.mark.parametrize("network", [minilm, resnet])
def test_each_cpu_runs_its_own_part_of_one_library(arm_prefix, architecture, endings, network):
    source, feeds = network(np.float32)
    (expected,) = reference_session(source).run(None, feeds)
    model = tw.compile(source, target=architecture)
    for name, ending in endings.items():
        machine = Machine(name, arm_prefix)
        (found,) = machine.run(model, feeds).values()
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
        assert machine.takes().endswith(ending)


ARM_CPUS = ("cortex-a72", "cortex-a77", "neoverse-n2")


@pytest.mark.parametrize("seed", range(18))
def test_integer_products_are_exact_on_every_arm_cpu_of_a_list(arm_prefix, seed):
    source, feeds, expected = random_product(seed, off_centre=seed >= 16)
    target = "aarch64" if seed % 16 < 12 else [MACHINES[name][0] for name in ARM_CPUS[:2]]
    model = tw.compile(source, target=target)
    for name in ARM_CPUS:
        found = Machine(name, arm_prefix).run(model, feeds)["y"]
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", ["4 bits", "8 bits"])
def test_an_arm_cpu_without_sdot_reads_the_blocks_of_one_with_it(arm_prefix, name):
    source, weights = block_product(name)
    model = tw.compile(source, target="aarch64")
    assert weight_bytes(model) == weight_bytes(tw.compile(source, target=ARM + "cortex-a77"))
    for cpu in ARM_CPUS[:2]:
        for count in (1, 9):
            x = exact_rows(count, len(weights))
            assert_agrees(Machine(cpu, arm_prefix).run(model, {"x": x})["y"], x @ weights)


def test_arm_cpus_without_bfloat16_read_the_rounded_weights(arm_prefix):
    source, feeds, _, exact = rounded_product("matmul")
    model = tw.compile(source, target="aarch64", precision="bfloat16")
    for name in ARM_CPUS:
        found = Machine(name, arm_prefix).run(model, feeds)["y"]
        assert 1e-4 < np.abs(found - exact).max() / np.abs(exact).max() < 1e-2
