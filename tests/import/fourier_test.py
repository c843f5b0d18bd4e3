"""Fourier transforms, which are split into shorter ones, against numpy."""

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
