"""Pretrained ONNX models beside ONNX Runtime, each from one library."""

from functools import partial

import numpy as np
import pytest
from PIL import Image

import tilewright as tw
from onnx_models import assert_agree, reference_session


def read_photo(path, height, width):
    """As float32 [3, height, width], from 0 to 255."""
    image = Image.open(path).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32).transpose(2, 0, 1)


def test_mnist_reads_a_stroke_as_one(models):
    feeds = {"Input3": np.zeros((1, 1, 28, 28), np.float32)}
    feeds["Input3"][..., 4:24, 13:16] = 255
    outputs = tw.compile(models / "mnist.onnx").run(feeds)
    assert_agree(outputs, reference_session(models / "mnist.onnx").run(None, feeds))
    assert outputs[0].argmax() == 1


def test_ultraface_agrees(models):
    path = models / "ultraface_rfb_320.onnx"
    feeds = {"input": (read_photo(models / "astronaut.png", 240, 320)[None] - 127) / 128}
    assert_agree(tw.compile(path).run(feeds), reference_session(path).run(None, feeds))


def test_yunet_takes_any_batch_height_and_width(models):
    path = models / "yunet_n_dynamic.onnx"
    model, reference = tw.compile(path), reference_session(path)
    for batch, *size in [(1, 320, 320), (3, 96, 160), (1, 480, 640), (2, 32, 32)]:
        names = ["astronaut.png", "chelsea.png", "coffee.png"][:batch]
        feeds = {"input": np.stack([read_photo(models / name, *size) for name in names])}
        assert_agree(model.run(feeds), reference.run(None, feeds))
    # Its pyramid of features does not line up unless each side is a multiple of 32.
    with pytest.raises(tw.InvalidInput, match="node"):
        model.run({"input": np.zeros((1, 3, 112, 112), np.float32)})


def vowel_between_silences(rate):
    """Two seconds of faint noise, with a sung "ah" in the middle."""
    time = np.arange(2 * rate) / rate
    phase = 2 * np.pi * np.cumsum(120 + 25 * np.sin(9 * time)) / rate
    formants = ((700, 1), (1200, 0.6), (2600, 0.2))
    voice = sum(
        gain / (1 + ((120 * k - centre) / 110) ** 2) * np.sin(k * phase)
        for k in range(1, 30)
        for centre, gain in formants
    )
    noise = np.random.default_rng(0).normal(0, 0.002, time.size)
    return (0.1 * voice * (abs(time - 1) < 0.4) + noise).astype(np.float32)


def test_silero_follows_a_stream_at_both_rates(models):
    path = models / "silero_vad.onnx"
    runs = [tw.compile(path).run, partial(reference_session(path).run, None)]
    for rate, batch in ((16000, 1), (8000, 1), (16000, 3)):
        sound = np.stack([np.roll(vowel_between_silences(rate), 900 * i) for i in range(batch)])
        step = 512 * rate // 16000
        states = [np.zeros((2, batch, 128), np.float32)] * 2
        speech = []
        for start in range(0, sound.shape[1] - 2 * step, step):
            feeds = {"input": sound[:, start : start + step * 9 // 8], "sr": np.array(rate)}
            ours, theirs = (run(feeds | {"state": s}) for run, s in zip(runs, states, strict=True))
            assert_agree(ours, theirs, tolerance=1e-3)
            states = [ours[1], theirs[1]]
            speech.append(ours[0][0, 0])
        assert speech[5] < 0.1
        assert max(speech) > 0.5


def test_silero_keeps_its_state_in_a_session(models):
    path = models / "silero_vad.onnx"
    session, oracle = tw.compile(path, state={"state": "stateN"}).session(), reference_session(path)
    sound = np.stack([np.roll(vowel_between_silences(16000), 900 * i) for i in range(2)])
    state = np.zeros((2, 2, 128), np.float32)
    for start in range(0, 40 * 512, 512):
        feeds = {"input": sound[:, start : start + 576], "sr": np.array(16000)}
        speech, state = oracle.run(None, feeds | {"state": state})
        np.testing.assert_allclose(session.run(feeds)[0], speech, atol=1e-4)
