"""Sorting and detection on the CPU and on a GPU, against plain numpy."""

import sys

import numpy as np
import pytest
from PIL import Image

import detectors
import tilewright as tw
from onnx_models import assert_agree, floats
from programs import ROOT, call

pytestmark = pytest.mark.parametrize("target", ["host", "opencl"])


def apply(op, *arrays, target, symbolic=False, **attrs):
    graph = tw.Graph()
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    operands = [
        graph.input(name, [f"{name}_{i}" for i in range(x.ndim)] if symbolic else x.shape, x.dtype)
        for name, x in feeds.items()
    ]
    results = getattr(tw.ops, op)(*operands, **attrs)
    for i, result in enumerate(results if isinstance(results, tuple) else [results]):
        graph.output(f"y{i}", result)
    model = tw.compile(graph, target=target)
    assert {kernel.device for kernel in model.kernels} == {target.replace("host", "cpu")}
    return model.run(feeds)


def findings(batch=2, classes=4):
    anchors = detectors.priors(9, 11, [0.2, 0.3], [1, 2, 0.5])
    # Rounding makes ties, between classes and between anchors.
    scores = np.random.random((batch, classes, anchors.shape[1])).round(2).astype(np.float32)
    return scores, floats(batch, anchors.size), anchors


def test_priors_follow_the_formula(target):
    feature_map = floats(1, 2, 3, 5)
    shapes = {"sizes": [0.5, 0.25], "ratios": [1, 2, 0.5]}
    (boxes,) = apply("multibox_prior", feature_map, target=target, **shapes)
    np.testing.assert_allclose(boxes[0, 0], [-0.05, -1 / 12, 0.25, 5 / 12], atol=1e-6)
    assert_agree([boxes], [detectors.priors(3, 5, **shapes)], 1e-6)

    shapes |= {"steps": [0.2, 0.1], "offsets": [0.25, 1]}
    boxes = apply("multibox_prior", feature_map, target=target, symbolic=True, clip=True, **shapes)
    assert_agree(boxes, [detectors.priors(3, 5, **shapes).clip(0, 1)], 1e-6)


def test_decoding_keeps_the_anchors_that_reach_the_threshold(target):
    scores, offsets, anchors = findings()
    options = {"threshold": 0.8, "clip": False, "variances": [0.1, 0.2, 0.3, 0.4]}
    rows, counts = apply(
        "multibox_transform_loc", scores, offsets, anchors, target=target, **options
    )
    expected = [detectors.decode(scores[i], offsets[i], anchors, **options) for i in range(2)]
    assert counts.tolist() == [len(found) for found in expected]
    assert_agree(rows, [detectors.padded(found, anchors.shape[1]) for found in expected], 1e-6)


@pytest.mark.parametrize(
    ("symbolic", "options"),
    [
        (False, {}),
        (True, {"threshold": 0.6, "nms_threshold": 0.3, "force_suppress": True, "nms_topk": 100}),
        (False, {"threshold": 2.0}),
    ],
)
def test_detection_suppresses_overlaps(target, symbolic, options):
    operands = findings()
    found = apply("multibox_detection", *operands, target=target, symbolic=symbolic, **options)
    assert_agree(found, [detectors.detect(*operands, **options)], 1e-6)


def test_suppression_treats_each_class_alone(target):
    scores, _, boxes = findings(batch=1)
    options = {"iou_threshold": 0.2, "score_threshold": 0.9, "limit": 25}
    (chosen,) = apply("non_max_suppression", boxes, scores, target=target, **options)
    for found, row in zip(chosen[0], scores[0], strict=True):
        kept = detectors.suppress(boxes[0], row, 0.2, considered=(row > np.float32(0.9)).sum())
        np.testing.assert_array_equal(found, detectors.padded(np.array(kept[:25]), 25))


@pytest.mark.parametrize("limit", [1, 16, 17, 900])
def test_suppression_goes_through_many_candidates_up_to_the_limit(target, limit):
    corners = np.random.randint(0, 60, (900, 2))
    boxes = np.hstack([corners, corners + np.random.randint(4, 12, (900, 2))]).astype(np.float32)
    scores = floats(900).round(1)
    options = {"iou_threshold": 0.25, "limit": limit}
    operands = boxes[None, :, [2, 1, 0, 3]], scores[None, None]  # Any two opposite corners serve.
    (chosen,) = apply("non_max_suppression", *operands, target=target, symbolic=True, **options)
    kept = np.array(detectors.suppress(boxes, scores, 0.25)[:limit])
    np.testing.assert_array_equal(chosen[0, 0], detectors.padded(kept, limit))


def test_sorting_is_stable_and_puts_nan_last(target):
    x = floats(3, 777).round(1)
    x[1, ::50] = np.nan
    order = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(apply("argsort", x, target=target, symbolic=True), [order])
    np.testing.assert_array_equal(apply("sort", x, target=target, axis=0), [np.sort(x, 0)])


def test_top_k_gives_values_and_indices(target):
    x = np.random.randint(-99, 99, (20_000, 2)).astype(np.int16)
    order = np.argsort(-x, 0, kind="stable")[:7]
    found = apply("top_k", x, target=target, k=7, axis=0)
    assert_agree(found, [np.take_along_axis(x, order, 0), order])


def test_operands_that_do_not_match_are_refused(target):
    scores, offsets, anchors = findings()
    with pytest.raises(tw.InvalidModel, match=r"offsets of the shape \[2, 1584\]"):
        apply("multibox_detection", scores, offsets[:, 4:], anchors, target=target)
    with pytest.raises(tw.InvalidModel, match="the ratio -1 is not positive"):
        apply("multibox_prior", floats(1, 1, 2, 2), target=target, ratios=[1, -1])


def test_an_ssd_network_runs_wholly_on_one_device(target):
    graph, feeds, expected = detectors.ssd()
    model = tw.compile(graph, target=target)
    assert len({kernel.device for kernel in model.kernels}) == 1
    assert (expected[0, :, 0] >= 0).sum() > 10
    assert_agree(model.run(feeds), [expected])


@pytest.mark.slow
def test_the_example_boxes_the_astronauts_face(target, models, workdir):
    files = (models / "ultraface_rfb_320.onnx", models / "astronaut.png", "faces.png")
    printed = call(sys.executable, ROOT / "examples/detect_faces.py", *files, "--target", target)
    score, *box = map(float, printed.splitlines()[0].split())
    assert score > 0.99
    np.testing.assert_allclose(box, [180, 61, 269, 174], atol=4)
    assert Image.open("faces.png").getpixel((box[0], box[1] + 20)) == (0, 255, 0)
