"""What Android's loader and calling convention ask of a library. No test runs one."""

import platform
import re

import pytest

from programs import call, tilewright
from samples import dense, parse, save

TARGET = ("--target", "llvm -mtriple=arm64-linux-android")

# Bionic's libm has had all of C99's functions since API level 21, and needs its libc.
C99_MATH = "acos acosh asin asinh atan atan2 atanh cos cosh erf exp expm1 fmod log log1p pow sin"
C99_MATH += " sinh tan tanh"
BIONIC = {name + suffix for name in C99_MATH.split() for suffix in ("", "f")}
BIONIC |= {"memcpy", "memmove", "memset"}

# It has what compilers leave to a support library, which Android does not offer to apps: narrow
# floats, wide divisions and copies. The product has enough rows to use every address register.
DEMANDING = """
    demanding (float[n, 64] x, float[64, 64] w, double[n] d, int64[n] i, float16[n] h)
        => (float[n, 64] y, float[n, 64] same, double[n] e, int64[n] q, float16[n] g,
            bfloat16[n] b, float16[n] m, int64[n] p) {
        product = MatMul(x, w)
        wave = Sin(product)
        y = Pow(wave, x)
        same = Identity(x)
        t = Atanh(d)
        e = Mod<fmod = 1>(t, d)
        q = Div(i, i)
        g = Cast<to = 10>(d)
        b = Cast<to = 16>(d)
        r = Mod<fmod = 1>(h, h)
        m = Exp(r)
        p = Pow(i, i)
    }"""


@pytest.fixture
def library(workdir):
    tilewright("compile", save(parse(DEMANDING)), "-o", "model.so", *TARGET)
    return "model.so"


@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_segments_suit_pages_of_16_kb_and_none_is_writable_code(workdir, machine):
    target = f"llvm -mtriple={machine}-linux-android"
    tilewright("compile", save(dense()), "-o", "model.so", "--target", target)
    lines = call("readelf", "--wide", "--segments", "model.so").splitlines()
    segments = [line.split() for line in lines if line.lstrip().startswith("LOAD")]
    assert segments
    for _, offset, address, _, _, _, *flags, alignment in segments:
        assert int(alignment, 16) % 16384 == 0
        assert (int(offset, 16) - int(address, 16)) % 16384 == 0
        assert not {"W", "E"} <= set("".join(flags))


def test_it_needs_only_what_bionic_has(library):
    dynamic = call("readelf", "--dynamic", library)
    assert re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic) == ["libm.so"]
    assert not re.search("TEXTREL|VERNEED", dynamic)
    needed = set(re.findall(r" UND (\S+)", call("readelf", "--wide", "--dyn-syms", library)))
    assert needed
    assert needed <= BIONIC


def test_another_system_refuses_it_by_name(workdir):
    target = f"llvm -mtriple={platform.machine()}-linux-android"
    tilewright("compile", save(parse(DEMANDING)), "-o", "model.so", "--target", target)
    assert "this system is not Android" in tilewright("bench", "model.so", status=1)


def test_the_register_of_the_shadow_call_stack_is_left_alone(library):
    def uses_it(*target):
        return re.search(
            r"\b[xw]18\b", tilewright("compile", "model.onnx", "--emit", "asm", *target)
        )

    assert uses_it("--target", "llvm -mtriple=aarch64-linux-gnu")
    assert not uses_it(*TARGET)
