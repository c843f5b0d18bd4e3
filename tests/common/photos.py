"""Real photos as inputs, and what pretrained models should see in them."""

import numpy as np
from PIL import Image


def read_photo(path, size):
    """As float32 [1, 3, height, width], from 0 to 255."""
    image = Image.open(path).convert("RGB").resize(size, Image.Resampling.BILINEAR)
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None]


def astronaut(models):
    """As UltraFace takes her."""
    return (read_photo(models / "astronaut.png", (320, 240)) - 127) / 128


def assert_finds_the_astronaut(outputs):
    scores = outputs["scores"][0, :, 1]
    assert scores.max() > 0.99
    box = 512 * outputs["boxes"][0, scores.argmax()]
    np.testing.assert_allclose(box, [180, 61, 269, 174], atol=4)
