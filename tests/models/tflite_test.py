"""Pretrained TFLite models on real photos, against LiteRT's reference kernels."""

import numpy as np
import pytest
from PIL import Image

import tilewright as tw
from tflite_models import assert_agree, assert_follows_litert, run_litert

PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png")


def read_photo(path, height, width):
    image = Image.open(path).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image)[None]


@pytest.mark.parametrize(
    ("name", "prepare", "steps"),
    [
        ("resnet8_cifar_float", lambda photo: photo.astype(np.float32), 0),
        ("ultraface_rfb_320_float", lambda photo: (photo.astype(np.float32) - 127) / 128, 0),
        # Only the softmax at the end is not exact.
        ("resnet8_cifar_int8", lambda photo: (photo ^ 128).view(np.int8), 1),
        ("mobilenet_v2_224_int8", lambda photo: photo, 1),
    ],
)
def test_outputs_agree(models, name, prepare, steps):
    path = models / f"{name}.tflite"
    model = tw.compile(path)
    (image,) = model.inputs
    photos = [prepare(read_photo(models / photo, *image.shape[1:3])) for photo in PHOTOS]
    if image.shape[0] == "batch":
        photos = [photos[0], np.concatenate(photos[1:])]
    for photo in photos:
        feeds = {image.name: photo}
        assert_agree(model.run(feeds), run_litert(path.read_bytes(), feeds), steps, 1e-4)


def test_the_detector_finds_the_same_boxes(models):
    path = models / "ssd_traffic_uint8.tflite"
    model = tw.compile(path)
    image, *state = model.inputs
    for photo in PHOTOS:
        feeds = {tensor.name: np.zeros(tensor.shape, np.uint8) for tensor in state}
        feeds[image.name] = read_photo(models / photo, 256, 256)
        expected = run_litert(path.read_bytes(), feeds)
        assert expected[3][0] == 40
        assert_agree(model.run(feeds), expected)


@pytest.mark.parametrize(
    "name",
    [
        "tflm_dtln.tflite",
        "../cases/tflite/fused_lstm_one_step.tflite",
        "../cases/tflite/keras_stateful_lstm.tflite",
    ],
)
def test_a_streaming_model_follows_litert(models, name):
    if not (models / name).exists():
        pytest.skip(f"{name} is missing")
    # Only the sigmoid at the end of DTLN is not exact.
    assert_follows_litert((models / name).read_bytes(), count=40, steps=1)
