"""Pretrained models on real photos, from the command line."""

import numpy as np
import onnxruntime
import pytest

from photos import assert_finds_the_astronaut, astronaut, read_photo
from programs import ROOT, call, tilewright


def test_ultraface_finds_the_astronaut(models, workdir):
    np.save("photo.npy", astronaut(models))
    tilewright("compile", models / "ultraface_rfb_320.onnx", "-o", "face.so")
    tilewright("run", "face.so", "--input", "input=photo.npy", "--output", "found.npz")
    assert_finds_the_astronaut(np.load("found.npz"))


@pytest.mark.slow
def test_pretrained_resnet50_sees_the_cat_as_onnxruntime_does(models, workdir):
    call(ROOT / "dev", "export", workdir, "microsoft/resnet-50")
    mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    photo = (read_photo(models / "chelsea.png", (224, 224)) / 255 - mean) / deviation
    np.save("photo.npy", photo)
    tilewright("compile", "resnet-50.onnx", "-o", "resnet.so")
    lines = tilewright("run", "resnet.so", "--input", "x=photo.npy", "--top", 5).splitlines()
    classes = [int(line.split()[0]) for line in lines[1:]]
    (logits,) = onnxruntime.InferenceSession("resnet-50.onnx").run(None, {"x": photo})
    assert classes == np.argsort(-logits[0])[:5].tolist()
    assert 281 <= classes[0] <= 285  # ImageNet's house cats.
