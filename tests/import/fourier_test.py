"""Fourier transforms against numpy."""

import numpy as np
import pytest

import tilewright as tw
from onnx_models import assert_agree, floats, parse


def in_parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [521, 1042, 1200, 2**19])
def test_a_real_signal_is_padded_transformed_and_restored(length):
    text = f"""g (float[2, k, 1] x) => (y, z) <int64 n = {{{length}}}> {{
        y = DFT<onesided = 1>(x, n) z = DFT<onesided = 1, inverse = 1>(y, n) }}"""
    x = floats(2, length - 7, 1)
    expected = [in_parts(np.fft.rfft(x[..., 0], length)), np.pad(x, [(0, 0), (0, 7), (0, 0)])]
    assert_agree(tw.compile(parse(text)).run({"x": x}), expected, tolerance=1e-5)


def test_a_complex_signal_is_transformed_along_any_axis():
    text = "g (float[1000, n, 2] x) => (y) <int64 a = {0}> { y = DFT<inverse = 1>(x, , a) }"
    x = floats(1000, 3, 2)
    expected = in_parts(np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=0))
    assert_agree(tw.compile(parse(text)).run({"x": x}), [expected], tolerance=1e-5)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize(("samples", "length"), [(2, 2), (9, 6), (7, 7), (50, 64), (512, 512)])
def test_a_short_complex_signal_is_cut_or_padded_to_the_length(samples, length, inverse):
    text = f"""g (float[3, k, 2] x) => (y) <int64 n = {{{length}}}> {{
        y = DFT<inverse = {inverse}>(x, n) }}"""
    x = floats(3, samples, 2)
    transform = np.fft.ifft if inverse else np.fft.fft
    expected = in_parts(transform(x[..., 0] + 1j * x[..., 1], length))
    assert_agree(tw.compile(parse(text)).run({"x": x}), [expected], tolerance=1e-5)


@pytest.mark.parametrize(
    ("element", "dtype", "tolerance"), [("float", "float32", 2e-6), ("double", "float64", 1e-13)]
)
def test_one_library_transforms_every_length(element, dtype, tolerance):
    model = tw.compile(parse(f"g ({element}[2, n, 2] x) => (y) {{ y = DFT(x) }}"))
    for length in [*range(1, 20), 31, 32, 33, 64, 400, 1024, 4099, 10007]:
        x = floats(2, length, 2).astype(dtype)
        z = np.fft.fft(x.astype(np.float64) @ [1, 1j])
        assert_agree(model.run({"x": x}), [np.stack([z.real, z.imag], -1).astype(dtype)], tolerance)


@pytest.mark.parametrize(
    ("length", "lengths"), [(256, [256]), (601, [601]), ("n", [1, 2, 3, 64, 700])]
)
def test_a_gpu_runs_the_fast_transform(length, lengths):
    model = tw.compile(
        parse(f"g (float[2, {length}, 2] x) => (y) {{ y = DFT(x) }}"), target="opencl"
    )
    for n in lengths:
        x = floats(2, n, 2)
        assert_agree(model.run({"x": x}), [in_parts(np.fft.fft(x @ [1, 1j]))], tolerance=1e-5)


def test_frames_may_have_a_length_that_the_run_decides():
    text = "g (float[1, n, 1] x, float[m] w) => (y) <int64 s = {50}> { y = STFT(x, s, w) }"
    model = tw.compile(parse(text))
    for length in [128, 211]:
        x, window = floats(1, 700, 1), floats(length)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::50]
        expected = in_parts(np.fft.rfft(frames * window))
        assert_agree(model.run({"x": x, "w": window}), [expected], tolerance=1e-5)
